"""Settings files with comments, as the providers read them."""

import pytest

from activecli._files import DISK
from activecli._providers.acp.copilot.settings import Settings as CopilotSettings
from activecli._providers.acp.gemini.settings import Settings as GeminiSettings
from activecli._providers.acp.qwen.settings import Settings as QwenSettings


@pytest.fixture(params=["copilot", "gemini", "qwen"])
def read(request, tmp_path):
    given = DISK, str(tmp_path), {"HOME": str(tmp_path), "USERPROFILE": str(tmp_path)}
    if request.param == "gemini":
        settings = GeminiSettings(*given, ())
    else:
        settings = {"copilot": CopilotSettings, "qwen": QwenSettings}[request.param](*given)

    def read(text):
        (tmp_path / "settings.json").write_bytes(text.encode())
        return settings.read(tmp_path / "settings.json")

    return read


def test_comments_go_and_text_that_looks_like_one_stays(read):
    text = '\ufeff// "one\r\n{"url": "https://a/*b*/", /* two\r\n */ "said": "\\"// ,]"}'
    assert read(text) == {"url": "https://a/*b*/", "said": '"// ,]'}


@pytest.mark.parametrize("read", ["copilot"], indirect=True)
def test_copilots_settings_may_have_trailing_commas(read):
    assert read('{"urls": ["a,]", /* last */ ],\n}') == {"urls": ["a,]"]}


@pytest.mark.parametrize("opening", ["/* ", '\\"'], ids=["comment", "string"])
def test_a_file_full_of_what_is_never_closed_does_not_hang_the_start(read, opening):
    """A search for the end of each would take hours."""
    assert read("{" + opening * 1_000_000) == {}
