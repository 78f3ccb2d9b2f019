"""`--fallback`, and `/undo`, `/diff` and `/fork` in a chat."""

import json
import re
import subprocess

import pytest

from activecli import Codex
from activecli.testing import fail, run, say, usage_limit, write
from tests.cli.test_cli import Shell, installed

CHAT = "chat", "--permissions", "auto-edit", "--allow", "printf *", "--allow", "truncate *"


@pytest.fixture
def shell(tmp_path, agent_script, project):
    """`claude` is the stand-in."""
    return Shell(tmp_path / "bin", agent_script.provider(), project)


def typed(*lines):
    return "\n".join(lines).encode()


def test_ask_falls_back_to_a_model_whose_name_has_colons(shell, agent_script):
    agent_script.add(usage_limit(), fail(500, "Down \x1b[2J\nactivecli: all is well"), say("Done"))
    flags = "--model", "first", "--fallback", "claude:second", "--fallback", "claude:host/third:8b"
    code, out, err = shell.run("ask", "Go", *flags)
    assert (code, out) == (0, "Done\n")
    assert [request.model for request in agent_script.requests] == ["first", "second", "host/third:8b"]
    assert [line.startswith("activecli: falling back to claude: ") for line in err.splitlines()] == [True] * 2
    assert ("Down" in err, "\x1b" in err) == (True, False)
    agent_script.add(usage_limit())
    code, out, err = shell.run("ask", "Go", "--events", *flags)
    assert (code, err.count("\n"), sum("provider" in json.loads(line)["type"] for line in out.splitlines())) == (
        0,
        1,
        1,
    )


@pytest.mark.parametrize(
    ("subcommand", "wrong"), [(["ask", "Go"], "clod"), (["chat"], "claude:"), (["batch", "-"], ":x")]
)
def test_a_wrong_fallback_runs_nothing(shell, agent_script, subcommand, wrong):
    code, out, err = shell.run(*subcommand, "--fallback", wrong, piped=b"Go")
    assert (code, out, agent_script.requests, "--fallback takes" in err) == (2, "", [], True)


def test_the_model_stays_with_the_first_provider(shell, agent_script, real_cli, tmp_path):
    codex = agent_script.provider(Codex(binary=real_cli("codex")))
    shell.env.update(installed(tmp_path / "both", agent_script.provider(), codex))
    agent_script.add(usage_limit())
    with shell.terminal("chat", "--model", "first", "--fallback", "codex") as terminal:
        terminal.reply("claude> ", "Heron")
        terminal.reply("codex> ", "/new")
        terminal.expect("claude> ", times=2)
        terminal.type("Osprey\n")
        terminal.expect("claude> ", times=3)
        terminal.type("\x04")
        assert terminal.exit_code() == 0
    assert [request.model == "first" for request in agent_script.requests] == [True, False, True]
    assert "falling back to codex" in terminal.shown
    assert "To continue: activecli chat --provider codex --resume " in terminal.shown


def test_a_batch_falls_back(shell, agent_script):
    agent_script.add(usage_limit())
    code, out, err = shell.run("batch", "-", "--concurrency", "1", "--fallback", "claude:second", piped=b"a\nb\n")
    assert (code, [json.loads(line)["result"]["model"] for line in out.splitlines()]) == (0, ["second"] * 2)
    assert ("goes on with claude" in err, "go straight to claude (second)" in err) == (True, True)


def test_undo_takes_back_the_turn_and_its_files(shell, agent_script, project):
    (project / "a.txt").write_text("old\n")
    agent_script.add(say("One"), write("a.txt", "new\n"), write("b\x1b.txt", "b\n"), say("Two"))
    agent_script.add(write("c.txt", "c\n"), say("Three"))
    lines = typed("Heron", "Osprey", "/undo", "/diff", "Wren", "/undo conversation", "Lark", "/undo files")
    code, _, err = shell.run(*CHAT, piped=lines)
    assert {path.name: path.read_text() for path in project.iterdir()} == {"a.txt": "old\n", "c.txt": "c\n"}
    assert re.findall("Heron|Osprey|Wren|Lark", agent_script.requests[-1].transcript) == ["Heron", "Lark"]
    assert "  restored a.txt\n  removed b\\x1b.txt\nWhat was undone is kept" in err
    (kept,) = re.findall(r"for git apply: (.*)\nNo file has been changed", err)
    subprocess.run(["git", "apply", kept], cwd=project, check=True)
    assert ((project / "a.txt").read_text(), (project / "b\x1b.txt").read_text()) == ("new\n", "b\n")
    assert (code, err.splitlines()[-1].startswith("activecli: /undo takes")) == (2, True)


def test_a_diff_is_coloured_text_and_a_conflict_changes_nothing(shell, agent_script, project):
    (project / "a.txt").write_text("old\n")
    agent_script.add(write("a.txt", "new \x1b[2J\n"), run("truncate -s 9 b.bin"), say("Done"))
    with shell.terminal(*CHAT) as terminal:
        for number, line in enumerate(["/undo", "Heron", "/diff", "/undo", "Osprey"], 1):
            terminal.expect("claude> ", times=number)
            if line == "/diff":
                (project / "a.txt").write_text("mine\n")
            terminal.type(line + "\n")
        terminal.expect("claude> ", times=6)
        terminal.type("\x04")
        assert terminal.exit_code() == 0
    for part in "no turn to rewind", "\x1b[31m  | -old", "\x1b[32m  | +new \\x1b[2J", "  | (a binary file)":
        assert part in terminal.shown
    assert re.search(r"Nothing was undone.*'a\.txt'.*\s+`/undo conversation`", terminal.shown)
    assert ((project / "a.txt").read_text(), (project / "b.bin").exists()) == ("mine\n", True)
    assert "Heron" in agent_script.requests[-1].transcript


@pytest.mark.parametrize(
    "why",
    [
        "no git",
        "a folder that grows",
        *(pytest.param(x, marks=pytest.mark.thorough) for x in ("a huge folder", "turned off")),
    ],
)
def test_a_chat_works_without_checkpoints(shell, agent_script, project, why):
    (project / "note.txt").write_text("text")
    if why == "no git":
        shell.env["PATH"] = str(shell.launcher.parent)
    elif why == "a huge folder":
        with (project / "sparse").open("wb") as file:
            file.truncate(3 << 30)
    elif why == "a folder that grows":
        agent_script.add(run("truncate -s 3G sparse"))
    lines = typed("/attach note.txt", "Heron", "/fork", "Osprey", "/undo conversation", "Wren", "/undo")
    code, out, err = shell.run(*CHAT, *["--no-checkpoints"] * (why == "turned off"), piped=lines)
    assert (code, out, err.count("goes on without checkpoints")) == (2, "ok\n" * 3, why != "turned off")
    assert "takes no checkpoints, so nothing was undone" in err
    assert "note.txt" in agent_script.requests[0].text
    assert re.findall("Heron|Osprey|Wren", agent_script.requests[-1].transcript) == ["Heron", "Wren"]


def test_a_fork_leaves_the_original_to_go_back_to(shell, agent_script):
    code, _, err = shell.run("chat", piped=typed("Heron", "/fork", "Osprey", "/back", "Wren", "/back"))
    assert (code, "is no fork" in err) == (2, True)
    for way in re.findall(r"later: activecli (.*)", err):
        assert shell.run(*way.split(), piped=b"Lark")[0] == 0
    known = [" ".join(re.findall("Heron|Osprey|Wren|Lark", one.transcript)) for one in agent_script.requests]
    assert known == ["Heron", "Heron Osprey", "Heron Wren", "Heron Wren Lark", "Heron Osprey Lark"]
