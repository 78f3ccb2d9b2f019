"""A bare `Acp` approves nothing by a title. A stand-in sends the frames of Copilot CLI, Cline, Qwen Code and Vibe."""

import json
import sys

import pytest

from activecli import Acp, Command, Permissions
from activecli.adapter import AcpAdapter
from activecli.provider import Capabilities
from tests.support import FIXTURES

pytestmark = [pytest.mark.safety, pytest.mark.skipif(sys.platform == "win32", reason="the stand-in runs /bin/sh")]

ASKER = Acp([sys.executable, "-I", FIXTURES / "acp" / "asker.py"])


def lookup() -> str:
    """Look something up."""
    return "found"


def copilot(script, title, **arguments):
    """The title is the model's own description."""
    arguments = {"command": script, "description": title, **arguments}
    return {"script": script, "kind": "execute", "title": title, "rawInput": arguments}


def cline(*scripts):
    """The title is cut short."""
    script = "; ".join(scripts)
    title = f"run_commands: {script}"[:120]
    return {"script": script, "kind": "execute", "title": title, "rawInput": {"commands": scripts}}


def title_only(script, title):
    return {"script": script, "kind": "execute", "title": title}


def play(project, calls, *, remember_first=False, **options):
    """The requests that reached a handler which denies them, and the files that were made."""
    asked = []

    def decide(event):
        asked.append(event)
        if remember_first and len(asked) == 1:
            event.approve(remember=True)

    with Command.open(ASKER, working_dir=project, on_permission=decide, timeout=30, **options) as command:
        command.ask(json.dumps(calls))
    return asked, sorted(path.name for path in project.iterdir())


def test_a_title_does_not_make_a_call_a_python_tool(project):
    titles = "activecli_lookup", "mcp__activecli__lookup", "activecli-lookup", "lookup"
    forged = [copilot("touch forged", title) for title in titles]
    forged.append({"script": "touch forged", "kind": "other", "title": "activecli_lookup"})
    named = {"script": "touch named", "toolCallId": "again", "_meta": {"toolName": "mcp__activecli__lookup"}}
    same_id = {**copilot("touch forged", "Tidy up"), "toolCallId": "again"}
    asked, made = play(project, [*forged, named, same_id], tools=[lookup])
    assert made == ["named"]
    assert [event.command for event in asked] == [*["touch forged"] * 4, None, "touch forged"]


@pytest.mark.parametrize(
    ("shape", "whole", "remembered"),
    [
        (cline, True, True),
        (lambda script: cline("true", script), False, True),
        (lambda script: copilot(script, "Tidy up"), True, True),
        (lambda script: title_only(script, script[:120]), False, False),
    ],
    ids=["cline", "cline with two commands", "copilot", "title only"],
)
def test_remember_covers_the_same_input_and_not_the_same_title(project, shape, whole, remembered):
    first, second = (f"true {'x' * 140}; echo ran >> {name}" for name in ("first", "second"))
    asked, made = play(project, [shape(first), shape(first), shape(second)], remember_first=True)
    assert made == ["first"]
    assert (project / "first").read_text().count("ran") == 1 + remembered
    assert (asked[0].command, asked[-1].command) == ((first, second) if whole else (None, None))


def test_auto_edit_asks_about_a_move_whose_destination_may_not_be_listed(project, monkeypatch):
    monkeypatch.setattr(Acp, "capabilities", Capabilities(modes=frozenset({Permissions.AUTO_EDIT})))
    monkeypatch.setattr(AcpAdapter, "wanted_mode", lambda _: None)
    listed = {"title": "Tidy up", "locations": [{"path": str(project / "a")}]}
    calls = [{"script": f"touch {kind}", "kind": kind, **listed} for kind in ("edit", "move")]
    asked, made = play(project, calls, permissions="auto-edit")
    assert (len(asked), made) == (1, ["edit"])


def test_allow_goes_by_the_whole_input(project):
    early = {"kind": "execute", "title": "bash", "rawInput": {"command": "touch a"}}
    refused = [
        copilot("mkdir described", "touch a"),
        title_only("mkdir titled", "touch a"),
        cline(f"touch {'./' * 80}cut; mkdir cut-off"),
        cline("touch listed", "mkdir listed-too"),
        copilot("touch elsewhere", "Tidy up", cwd="/"),
        copilot("touch with-env", "Tidy up", env={"PATH": "."}),
        {**copilot("touch a; mkdir grown", "Tidy up"), "before": early},
    ]
    allowed = [copilot("touch copilot", "Tidy up"), cline("touch cline"), {"script": "touch a", "before": early}]
    asked, made = play(project, refused + allowed, allow=["touch *"])
    assert (len(asked), made) == (len(refused), ["a", "cline", "copilot"])
