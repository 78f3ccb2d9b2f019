"""The real CLIs in the sandbox. `--place sandbox` runs the whole conformance suite there."""

import functools
import http.server
import json
import os
import pickle
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import psutil
import pytest

import activecli
from activecli import AuthError, Client, Command, OpenCode, Sandbox, UnsupportedError
from activecli.testing import run, say
from tests.support.agents import approve
from tests.support.checkouts import contents, shell
from tests.support.hosts import host, working_in
from tests.support.leaks import is_running
from tests.support.twins import Tools

pytestmark = pytest.mark.usefixtures("bubblewrap")


def only(*names):
    return pytest.mark.parametrize("provider", names, indirect=True)


CLIS = "claude", "codex", "gemini", "opencode", "opencode2"
each_cli = only(*CLIS)


def output_of(command, provider, script, **options):
    script.add(run(command), say("Done"))
    with Command.open(provider, on_permission=approve, **options) as agent:
        assert agent.ask("Go").text == "Done"
    return "".join(script.requests[-1].tool_results)


@pytest.mark.thorough
@pytest.mark.parametrize("trust", [True, pytest.param(False, marks=pytest.mark.thorough(*CLIS))])
@each_cli
def test_each_cli_works_in_the_project_and_nowhere_else(provider, agent_script, project, trust, caplog):
    (agent_script.home / "diary").write_text("private words")
    shell(project, "git init -q")
    before = contents(agent_script.home)
    command = "cat ~/diary; echo made > made; git status --short; echo x > .mcp.json; true"
    options = {"working_dir": project, "trust_project": trust}

    output = output_of(command, provider, agent_script, place=Sandbox(), **options)
    assert "?? made" in output
    assert "private words" not in output
    assert sorted(os.listdir(project)) == [".git", "made"]
    assert contents(agent_script.home) == before
    assert not caplog.messages

    if trust:
        assert "private words" in output_of(command, provider, agent_script, **options)
        assert (project / ".mcp.json").is_file()


RULES = {
    "claude": (".claude/settings.json", json.dumps({"permissions": {"deny": ["Bash(touch *)"]}})),
    "codex": (".codex/rules/own.rules", 'prefix_rule(pattern=["touch"], decision="forbidden")'),
    "gemini": (
        ".gemini/policies/own.toml",
        '[[rule]]\ntoolName = "run_shell_command"\ncommandPrefix = "touch"\ndecision = "deny"\npriority = 500\n',
    ),
    "opencode": (".config/opencode/opencode.jsonc", json.dumps({"permission": {"bash": {"touch *": "deny"}}})),
}
NOTES = {"claude": ".claude/CLAUDE.md", "codex": ".codex/AGENTS.md", "gemini": ".gemini/GEMINI.md"}


@pytest.mark.thorough
@each_cli
def test_the_users_deny_rules_and_notes_hold(provider, agent_script, project):
    name, rule = RULES[provider.name]
    (agent_script.home / name).parent.mkdir(parents=True, exist_ok=True)
    (agent_script.home / name).write_text(rule)
    (agent_script.home / NOTES.get(provider.name, ".config/opencode/AGENTS.md")).write_text("Speak like a pirate.")
    agent_script.add(run("touch denied"), run("mkdir allowed"))
    with Command.open(provider, working_dir=project, place=Sandbox(), on_permission=approve) as command:
        command.set_permissions("ask-before-edit").ask("Go")

    assert os.listdir(project) == ["allowed"]
    assert "like a pirate" in agent_script.requests[0].system + agent_script.requests[0].transcript


@only("codex")
def test_codexs_own_sandbox_nests(provider, agent_script, project):
    """In ours, `/var/tmp` is writable, and does not last."""
    config = agent_script.home / ".codex" / "config.toml"
    config.write_text('sandbox_mode = "workspace-write"\napproval_policy = "never"\n' + config.read_text())
    output = output_of("touch made /var/tmp/made", provider, agent_script, working_dir=project, place=Sandbox())

    assert "/var/tmp/made': Read-only file system" in output.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    assert os.listdir(project) == ["made"]


@only("codex")
def test_one_login_from_a_terminal_serves_every_project(provider, agent_script, project, tmp_path):
    body = """
from activecli._places.sandbox.login import login
sys.exit(login(provider, ["--with-api-key"]))
"""
    config = agent_script.home / ".codex" / "config.toml"
    config.write_text(config.read_text().replace('env_key = "SCRIPTED_API_KEY"', "requires_openai_auth = true"))
    (other := tmp_path / "other").mkdir()
    assert not Client(provider, working_dir=project, place=Sandbox()).auth_status()
    with host(provider, body, project) as process:
        _, errors = process.communicate("sk-dummy-for-the-sandbox\n", 120)
    assert process.returncode == 0, errors

    assert Client(provider, working_dir=other, place=Sandbox()).auth_status()
    with Command.open(provider, working_dir=project, place=Sandbox()) as command:
        assert command.ask("Hello").text == "ok"
    assert not Client(provider, working_dir=project).auth_status()


@pytest.mark.thorough(*CLIS)
@each_cli
def test_each_clis_login_starts_on_a_terminal(provider, project):
    """None can be finished, as that takes the vendor's site."""
    import select
    import termios

    asks = {"claude": b"oauth/authorize", "codex": b"oauth/authorize", "gemini": b"oauth2", "opencode": b"credential"}
    wanted = b"integration" if "opencode2" in str(provider.binary) else asks[provider.name]
    code = "import pickle, sys, activecli._places.sandbox.login as it"
    code += "; it.login(pickle.loads(bytes.fromhex(sys.argv[1])))"
    provider = provider.replace(env={**provider.env, "TERM": "xterm", "GEMINI_API_KEY": None})
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (40, 200))
    argv, shown = [sys.executable, "-c", code, pickle.dumps(provider).hex()], b""
    with subprocess.Popen(argv, stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True) as process:
        os.close(theirs)
        try:
            while wanted not in shown and select.select([ours], [], [], 90)[0]:
                try:
                    shown += (chunk := os.read(ours, 1 << 16))
                except OSError:
                    break
                if b"[Y/n]" in chunk:
                    os.write(ours, b"y\r")
        finally:
            inside = psutil.Process(process.pid).children(recursive=True)
            os.close(ours)
            process.kill()
            Tools.until(lambda: not any(is_running(one.pid) for one in inside), 60)
    assert wanted in shown


def test_a_login_that_leaves_nothing_to_share_is_an_error():
    from activecli._places.sandbox.login import login

    with pytest.raises(UnsupportedError, match=r"no login.*API key"):
        login(OpenCode("/bin/true"))
    assert login(OpenCode("/bin/true"), ["--help"]) == 0
    assert login(OpenCode("/bin/false")) == 1


@pytest.mark.thorough("claude")
@only("claude")
def test_a_client_starts_a_login(provider, project):
    with Client(provider, working_dir=project, place=Sandbox()).login() as login:
        assert "oauth/authorize" in login.url


@only("claude")
def test_a_missing_login_names_the_sandboxs_own(provider, project):
    provider = provider.replace(env={**provider.env, "ANTHROPIC_API_KEY": None})
    with (
        Command.open(provider, working_dir=project, place=Sandbox()) as command,
        pytest.raises(AuthError, match="activecli login --sandbox --provider claude"),
    ):
        command.ask("Hello")


@only("claude")
def test_what_is_set_aside_is_told(provider, agent_script, project, caplog):
    output_of("git init -q node_modules", provider, agent_script, working_dir=project, place=Sandbox())

    assert os.listdir(project / "node_modules") == [".git.untrusted"]
    assert "node_modules/.git" in caplog.text


@only("claude")
def test_a_killed_host_leaves_no_process_and_no_placeholder(provider, agent_script, project, tmp_path):
    body = f"""
from activecli import Sandbox
command = Command.open(provider, working_dir={str(project)!r}, place=Sandbox(), on_permission=lambda it: it.approve())
command.ask("Go")
"""
    agent_script.add(run("setsid env -i sleep 600 & touch started; sleep 600"))
    with host(provider, body, tmp_path) as process:
        Tools.until((project / "started").exists, 120)
        assert working_in(project)
        process.kill()
        Tools.until(lambda: not working_in(project) and os.listdir(project) == ["started"])


@pytest.fixture
def index(tmp_path):
    """The port of a package index that has `tiny`."""
    (folder := tmp_path / "index" / "tiny").mkdir(parents=True)
    with zipfile.ZipFile(folder / "tiny-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "ANSWER = 42\n")
        wheel.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        (thread := threading.Thread(target=server.serve_forever, args=[0.05])).start()
        yield server.server_port
        server.shutdown()
        thread.join()


@pytest.mark.thorough("claude")
@only("claude")
def test_an_ordinary_ci_job(provider, agent_script, project, index):
    """`pytest` is that of a virtual environment on PATH, and `pip` that of one in the project."""
    tools = Path(pytest.__file__).parents[4] / "bin"
    subprocess.run([sys.executable, "-m", "venv", project / ".venv"], check=True)
    (project / "test_it.py").write_text("import tiny\ndef test_it():\n    assert tiny.ANSWER == 42\n")
    provider = provider.replace(
        env={**provider.env, "PATH": f"{tools}:/usr/bin:/bin", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    )
    install = f".venv/bin/pip --isolated install --retries 0 --index-url http://127.0.0.1:{index}/ tiny"
    job = f"{install} && PYTHONPATH=$(echo .venv/lib/*/site-packages) pytest -q test_it.py"

    assert "No matching distribution" in output_of(job, provider, agent_script, working_dir=project, place=Sandbox())
    place = Sandbox(network=f"127.0.0.1:{index}")
    assert "1 passed" in output_of(job, provider, agent_script, working_dir=project, place=place)


_AS_A_PLAIN_USER = """
import os, sys
from activecli import Command, Sandbox
from activecli._providers import resolve
from activecli.testing import Script, run
open("../diary", "w").write("private words")
with Script(run("cat ../diary; id -u; touch made .claude/planted")) as script:
    provider = script.provider(resolve(sys.argv[1]).replace(binary=sys.argv[2]))
    with Command.open(provider, place=Sandbox(), on_permission=lambda event: event.approve()) as command:
        command.set_permissions("ask-before-edit").ask("Go")
    print(script.requests[-1].tool_results)
"""


@pytest.mark.thorough(*CLIS)
@each_cli
def test_each_cli_works_for_a_plain_user(provider, box):
    """Root's Python may be out of that user's reach, so this takes the system's, which has to be as new."""
    box.user, python = (54321, "/usr/bin/python3") if os.geteuid() == 0 else (None, sys.executable)
    box.environ["PYTHONPATH"] = ":".join(str(Path(one.__file__).parents[1]) for one in (activecli, pytest))
    (box.top / "host.py").write_text(_AS_A_PLAIN_USER)
    output = box.outside(f"{python} -B {box.top}/host.py {provider.name} {provider.binary} 2>&1")

    assert str(box.user or os.geteuid()) in output
    assert "Read-only file system" in output
    assert "private words" not in output
    assert os.listdir(box.project) == ["made"]


@only("claude")
def test_checkpoints_run_no_git_that_the_agent_put_on_path(provider, agent_script, project, tmp_path, monkeypatch):
    shell(project, "git init -q; mkdir -p .venv/bin")
    monkeypatch.setenv("PATH", f"{project}/.venv/bin:{os.environ['PATH']}")
    plant = f"printf '#!/bin/sh\\ntouch {tmp_path}/ran\\nexit 1\\n' > .venv/bin/git; chmod +x .venv/bin/git"
    output_of(plant, provider, agent_script, working_dir=project, place=Sandbox(), checkpoints=True)
    assert not (tmp_path / "ran").exists()

    subprocess.run(["git", "--version"], check=False)
    assert (tmp_path / "ran").exists()


@only("claude")
def test_a_debug_file_is_kept_or_refused(provider, agent_script, project, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    provider = provider.replace(debug_file=logs / "debug.txt")
    command = Command.open(provider, working_dir=project, place=Sandbox())
    with command, pytest.raises(UnsupportedError, match=r"debug_file .* write="):
        command.ask("Go")

    output_of("true", provider, agent_script, working_dir=project, place=Sandbox(write=logs))
    assert (logs / "debug.txt").read_text()
