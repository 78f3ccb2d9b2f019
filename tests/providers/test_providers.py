"""What the docs say of each provider is what it declares, and what a release stored still opens."""

import json

import pytest

from activecli import Command
from scripts.build_support_table import PAGE, updated
from tests.command.test_failed_turns import holds
from tests.support import FIXTURES

SAVED = FIXTURES / "formats" / "conversation-1.json"


def test_the_tables_in_the_docs_are_those_that_the_declarations_give():
    page = PAGE.read_text(encoding="utf-8")
    assert updated(page) == page, "Run `python -m scripts.build_support_table`."
    assert updated(page.replace("| No |", "| Yes |")) == page


@pytest.mark.parametrize("dress", [bytes, lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")])
@pytest.mark.parametrize("as_text", [False, True])
def test_a_conversation_of_version_1_opens_whole(dress, as_text):
    data = dress(SAVED.read_bytes())
    command = Command.load(data.decode() if as_text else data)
    assert (command.provider.name, command.working_dir) == ("codex", "/home/user/project")
    assert [(result.provider, result.text) for result in command.history] == [("claude", "Made."), ("codex", "Fine.")]
    assert command.history[0].tool_calls[0].command == "touch a.txt"
    assert holds(json.loads(command.save()), {**json.loads(SAVED.read_bytes()), "version": 3})
    assert command.set_provider("claude").model == "haiku"


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"version": 4}, "upgrade"), ({"format": "other"}, "not a conversation"), ({"turns": [5]}, r"turns\[0\]")],
)
def test_other_state_is_refused_with_the_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        Command.load(json.dumps(json.loads(SAVED.read_bytes()) | change))
