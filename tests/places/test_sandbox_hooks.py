"""A hook of the user's runs in a sandbox, or the user is told."""

import json
import os

import pytest

from activecli import Command, NoticeEvent, PlaceError, Sandbox
from activecli._files import DISK
from activecli._places.sandbox import hooks
from activecli.testing import run, say
from tests.support.agents import approve, of_type


def settings(event, command):
    return {"hooks": {event: [{"matcher": "Bash", "hooks": [{"type": "command", "command": command}]}]}}


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("~/guard --strict", ["~/guard"]),
        ('A=1 tool "$HOME"/a.py --key-file ~/key', ["tool", "~/a.py"]),
        ("absent tool | tool '${HOME}/a b.sh' 2>> ~/a.py >~/guard", ["tool", "~/a b.sh"]),
        ("if tool; then . ~/absent.sh; $(~/guard); fi", ["tool", "~/guard"]),
        ("echo 'a; tool' \"$OTHER/a.py\" it's", []),
    ],
)
def test_what_a_hook_runs(tmp_path, line, wanted):
    for name, mode in {"guard": 0o755, "tool": 0o755, "a.py": 0o644, "a b.sh": 0o644, "key": 0o644}.items():
        (tmp_path / name).touch(mode)
    found = hooks.needs(DISK, dict.fromkeys(("HOME", "PATH"), str(tmp_path)), "file", settings("PreToolUse", line))

    assert [need.program.replace(str(tmp_path), "~") for need in found] == wanted


@pytest.mark.parametrize("whose", ["the user's", pytest.param("the project's", marks=pytest.mark.thorough)])
def test_a_guard_that_the_sandbox_lacks_stops_the_start(bubblewrap, claude, agent_script, project, whose):
    (guard := agent_script.home / "guard").write_text("#!/bin/sh\nexit 2\n")
    guard.chmod(0o755)
    (folder := (agent_script.home if whose == "the user's" else project) / ".claude").mkdir(exist_ok=True)
    (folder / "settings.json").write_text(json.dumps(settings("PreToolUse", "~/guard")))
    agent_script.add(run("touch made"), say("done"))
    options = {"working_dir": project, "on_permission": approve, "trust_project": True}

    refused = pytest.raises(PlaceError, match=f"{folder}/settings.json runs {guard}.*read=")
    with refused, Command.open(claude, place=Sandbox(), **options) as command:
        command.ask("go")
    assert agent_script.requests == []

    with Command.open(claude, place=Sandbox(read="~/guard"), **options) as command:
        assert command.ask("go").text == "done"
    assert "made" not in os.listdir(project)


@pytest.mark.thorough
def test_another_hook_that_the_sandbox_lacks_is_a_notice(bubblewrap, claude, agent_script, project):
    (agent_script.home / "tell.sh").touch()
    (folder := agent_script.home / ".claude").mkdir(exist_ok=True)
    (folder / "settings.json").write_text(json.dumps(settings("PostToolUse", "sh ~/tell.sh")))
    events = []
    with Command.open(claude, place=Sandbox(), working_dir=project, on_event=events.append) as command:
        command.ask("go")

    assert ["tell.sh, which is not in the place" in event.text for event in of_type(NoticeEvent, events)] == [True]
