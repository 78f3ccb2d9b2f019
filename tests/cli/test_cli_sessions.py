"""`activecli sessions`. Every CLI has a launcher on PATH, so that none is looked for in the usual install folders."""

import json
import re

import pytest

from activecli import Client, Codex, Command
from activecli._providers import BUILT_IN, resolve
from activecli.testing import run, say
from tests.cli.test_cli import Shell, installed


@pytest.fixture
def codex(agent_script, real_cli):
    return agent_script.provider(Codex(binary=real_cli("codex")))


@pytest.fixture
def shell(tmp_path, agent_script, project, codex):
    """`claude` is the stand-in, and Gemini CLI and OpenCode are broken."""
    shell = Shell(tmp_path / "bin", agent_script.provider(), project)
    broken = [resolve(name).replace(binary="false") for name in BUILT_IN if name not in ("claude", "codex")]
    shell.env.update(installed(tmp_path / "all", agent_script.provider(), codex, *broken))
    return shell


def stored(provider, project, *messages):
    with Command.open(provider, working_dir=project) as command:
        return [command.ask(message) for message in messages][-1].session_id


def test_sessions_are_listed_and_shown_as_text(shell, codex, agent_script, project):
    agent_script.add(say("One"), run("ls"), say("Two \x1b[2J\u202e\n> Not a message"))
    old = stored(codex, project, "Heron\nflies", "Osprey")
    new = stored(codex, project, "Wren")
    Client(codex, working_dir=project).rename_session(new, "Title \x1b]0;x\x07\u202e")

    code, out, _ = shell.run("sessions", "--provider", "codex")
    rows = [re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d  codex +(\S+)  (.*)", line).groups() for line in out.splitlines()]
    assert (code, rows) == (0, [(new, r"Title \x1b]0;x\x07\u202e"), (old, "Heron flies")])
    [newest] = json.loads(shell.run("sessions", "--json", "--limit", "1")[1])
    assert (newest["id"], set(newest)) == (new, {"id", "provider", "title", "preview", "modified"})

    code, out, err = shell.run("sessions", old)
    lines = out.splitlines()
    assert (code, err, lines[:5]) == (0, "", ["> Heron", "> flies", "  One", "", "> Osprey"])
    assert (" ls" in lines[5], lines[6:]) == (True, [r"  Two \x1b[2J\u202e", "  > Not a message"])
    shown = json.loads(shell.run("sessions", old, "--json", "--limit", "1", "--provider", "codex")[1])
    [turn] = shown["turns"]
    assert (shown["provider"], turn["message"], len(turn["tool_calls"])) == ("codex", "Osprey", 1)


def test_what_is_not_there_is_said(shell):
    assert shell.run("sessions", "--provider", "codex", "--json") == (0, "[]\n", "")
    assert shell.run("sessions", "--provider", "codex", "0" * 8 + "-0000-4000-8000-" + "0" * 12)[:2] == (6, "")
    for wrong in ["--limit", "0"], ["--provider", "clod"], ["--provider", "codex", "--dir", "absent"], [""]:
        assert shell.run("sessions", *wrong)[:2] == (2, "")


def test_a_broken_cli_is_named_and_hides_no_other(shell, agent_script, project, tmp_path):
    session = stored(agent_script.provider(), project, "Heron")
    (tmp_path / "all" / "codex").write_text("#!/bin/sh\nexit 9\n")
    code, out, err = shell.run("sessions")
    assert (code, "activecli: codex: " in err, session in out) == (1, True, True)


@pytest.mark.thorough
@pytest.mark.parametrize("name", BUILT_IN)
def test_each_cli_lists_and_shows_its_session(name, agent_script, real_cli, project, tmp_path):
    provider = agent_script.provider(resolve(name).replace(binary=real_cli(name), kill_grace=10))
    session, shell = stored(provider, project, "Heron"), Shell(tmp_path / "bin", provider, project)
    assert f"{session}  " in shell.run("sessions", "--provider", provider.name)[1]
    assert shell.run("sessions", session, "--provider", provider.name)[:2] == (0, "> Heron\n  ok\n")
