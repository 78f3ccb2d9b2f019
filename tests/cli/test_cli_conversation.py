"""`activecli chat`, `activecli doctor`, and the options of `ask` that are for scripts."""

import json
from importlib.metadata import version

import pytest

from activecli.testing import answer, fail, hang, say, write
from tests.cli.test_cli import Shell, installed
from tests.support.gemini import put

SCHEMA = '{"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}'


@pytest.fixture
def shell(tmp_path, agent_script, project):
    """`claude` is the stand-in."""
    return Shell(tmp_path / "bin", agent_script.provider(), project)


def test_json_gives_a_session_that_can_be_resumed_with_an_attachment(shell, agent_script, project):
    agent_script.add(say("Noted \x9b2J"), fail(429))
    code, out, err = shell.run("ask", "--json", "Heron")
    result = json.loads(out)
    assert (code, err, result["text"], out.isascii()) == (0, "", "Noted \x9b2J", True)
    (project / "a.txt").write_text("text")
    code, out, _ = shell.run("ask", "--json", "--resume", result["session_id"], "--attach", "a.txt")
    assert (code, json.loads(out)["status"], json.loads(out)["error"]["type"]) == (4, "failed", "RateLimitError")
    assert "Heron" in agent_script.requests[-1].transcript
    assert "a.txt" in agent_script.requests[-1].text
    code, out, _ = shell.run("ask", "hi", "--events")
    assert (code, json.loads(out.splitlines()[-1])["type"]) == (0, "result")
    assert shell.run("ask", "hi", "--resume", "0" * 8 + "-0000-4000-8000-" + "0" * 12)[:2] == (6, "")


def test_a_schema_gives_json_alone_or_exits_with_5(shell, agent_script, project):
    (project / "schema.json").write_text(SCHEMA)
    agent_script.add([say("Let me count"), answer({"n": 3})])
    assert shell.run("ask", "Count", "--schema", "schema.json") == (0, '{"n": 3}\n', "")
    assert shell.run("ask", "Count", "--schema", SCHEMA)[:2] == (5, "")


def test_a_dry_run_and_bad_options_run_nothing(shell, project):
    shell.launcher.write_text("#!/bin/sh\ntouch cli-was-run\n")
    code, out, _ = shell.run("ask", "Count", "--dry-run", "--permissions", "plan", "--schema", SCHEMA)
    assert code == 0
    assert all(part in out for part in ("--permission-mode plan", "Count"))
    assert json.loads(out.partition("schema:")[2]) == json.loads(SCHEMA)
    assert json.loads(shell.run("ask", "hi", "--dry-run", "--json")[1])["working_dir"] == str(project)
    for wrong in ["--schema", "absent.json"], ["--schema", '{"type": 3}'], ["--attach", "absent.png"]:
        assert shell.run("ask", "hi", *wrong)[:2] == (2, "")
    assert not list(project.iterdir())


def test_a_chat_outlives_ctrl_c_and_errors(shell, agent_script, project):
    agent_script.add(hang("Once upon"), fail(500), write("a.txt", "text"), say("Written"))
    with shell.terminal("chat") as terminal:
        terminal.reply("claude> ", "Heron")
        terminal.expect("Once upon")
        terminal.type("\x03")
        for number, line in enumerate(
            ["Fail", "/permissions yolo", "/wat", "/permissions auto-edit", "/model haiku", "Write"], 2
        ):
            terminal.expect("claude> ", times=number)
            terminal.type(line + "\n")
        terminal.expect("claude> ", times=8)
        terminal.type("\x04")
        assert terminal.exit_code() == 0
    assert terminal.shown.count("activecli: ") == 3
    assert "To continue: activecli chat --resume " in terminal.shown
    assert (project / "a.txt").exists()
    assert "haiku" in agent_script.requests[-1].model
    assert "Heron" in agent_script.requests[-1].transcript


def test_a_piped_chat_switches_provider(shell, agent_script, real_cli, tmp_path):
    from activecli import Codex

    codex = agent_script.provider(Codex(binary=real_cli("codex")))
    shell.env.update(installed(tmp_path / "both", agent_script.provider(), codex))
    agent_script.add(say("One"), say("Two"), say("Three"))
    lines = b"//Heron\\\nflies\n/provider codex\n/etc/hosts?\n/provider claude\n/new\nAfresh\n/wat\nNot sent\n"
    assert shell.run("chat", piped=lines)[:2] == (2, "One\nTwo\nThree\n")
    first, second, third = agent_script.requests
    assert "/Heron\nflies" in first.text
    assert "input" in second.body
    assert "Heron" in second.transcript
    assert "Heron" not in third.transcript


def test_a_chat_attaches_paths_as_they_are_typed_or_dropped(shell, agent_script, project):
    names = "it's here.txt", "escaped one.txt", "quoted one.txt"
    for name in *names, "unwanted.txt":
        (project / name).write_text("text")
    lines = ["/attach unwanted.txt", "/attach", "/attach it's here.txt", r"/attach escaped\ one.txt 'quoted one.txt' "]
    code, _, err = shell.run("chat", piped="\n".join([*lines, "One", "Two", "/attach no such.txt"]).encode())
    first, second = (request.text for request in agent_script.requests)
    assert (first.splitlines()[:4], second) == ([*(str(project / name) for name in names), ""], "Two")
    assert code == 2
    assert "Cannot attach 'no such.txt'" in err


def test_the_version_is_shown(shell):
    assert shell.run("--version") == (0, f"activecli {version('activecli')}\n", "")


def test_doctor_reports_each_cli(shell, agent_script):
    # All four are here, so that none is looked for in the usual install folders.
    def install(name, body):
        shell.launcher.with_name(name).write_text(f"#!/bin/sh\n{body}\n")
        shell.launcher.with_name(name).chmod(0o700)

    install("claude", """[ "$1" = --version ] && echo 2.1.340 && exit; echo '{"loggedIn": false}'; exit 1""")
    install("codex", "printf 'broken \\033[2J' >&2; exit 9")
    install("gemini", "echo 99.0.0")
    install("opencode", "exit 1")
    put(agent_script.home / ".gemini" / "settings.json", {"security": {"auth": {"selectedType": "oauth-personal"}}})
    assert [shell.run("doctor", *names)[0] for names in ((), ("gemini",))] == [1, 3]
    put(agent_script.home / ".gemini" / "oauth_creds.json", {"refresh_token": "dummy"})
    code, out, err = shell.run("doctor")
    assert (code, err, "\x1b" in out) == (0, "", False)
    tested = "2.1.340 (tested: 2.1.326 to 2.1.x)"
    for part in str(shell.launcher), tested, "logged out", "broken", "99.0.0 (newer than", "logged in (oauth-personal)":
        assert part in out
    assert [shell.run("doctor", name)[0] for name in ("claude", "codex", "clod")] == [3, 1, 2]


@pytest.mark.thorough
@pytest.mark.parametrize(("key", "expected"), [("dummy", (0, True)), ("", (3, False))])
def test_doctor_finds_out_whether_gemini_has_a_key(tmp_path, gemini, agent_script, project, key, expected):
    shell = Shell(tmp_path / "bin", gemini.replace(env={**gemini.env, "GEMINI_API_KEY": key}), project)
    code, out, _ = shell.run("doctor", "gemini", "--json")
    assert (code, json.loads(out)[0]["logged_in"], agent_script.requests) == (*expected, [])


def test_doctor_reads_a_real_cli(tmp_path, claude, project):
    code, out, _ = Shell(tmp_path / "bin", claude, project).run("doctor", "claude", "--json")
    [report] = json.loads(out)
    assert (code, report["version_status"], report["logged_in"]) == (0, "tested", True)
