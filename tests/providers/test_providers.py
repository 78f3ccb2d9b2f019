"""What the docs say of each provider is what it declares, and what a release stored still opens."""

import json
import re

import pytest

from activecli import Capabilities, Command, Permissions
from activecli._providers import BUILT_IN, resolve
from tests.command.test_failed_turns import holds
from tests.support import FIXTURES, ROOT

SAVED = FIXTURES / "formats" / "conversation-1.json"


def table_rows():
    page = (ROOT / "docs" / "providers.md").read_text(encoding="utf-8")
    section = page.split("## What each supports")[1].split("\n## ")[0]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in section.splitlines() if line.startswith("|")]
    return rows[0], rows[2:]


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_table_in_the_docs_matches_the_declarations(name):
    provider = resolve(name)
    header, rows = table_rows()
    column = header.index(f"`{type(provider).__name__}`")
    stated = {row[0].strip("`"): row[column] for row in rows}
    assert list(stated) == list(Capabilities.__struct_fields__)
    modes = stated.pop("modes")
    left_out = set(re.findall("`(.*?)`", modes))
    assert modes.startswith("All")
    assert set(Permissions) - left_out == provider.capabilities.modes
    assert stated == {field: "Yes" if getattr(provider.capabilities, field) else "No" for field in stated}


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
