"""Real CLIs on another machine."""

import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import psutil
import pytest

from activecli import Client, Command, NoticeEvent, PlaceError, Sandbox, WorkingDirError
from activecli.testing import run, say, tool
from tests.support.agents import approve, of_type
from tests.support.clis import CONFORMANCE
from tests.support.hosts import host
from tests.support.leaks import is_running
from tests.support.sshd import HOME, until

PROJECT = "~/project"
DAEMONS = "(nohup sleep 301 >/dev/null 2>&1 &); (setsid env -i sleep 302 >/dev/null 2>&1 &); sleep 303"
SLEEPERS = {"sleep 301", "sleep 302", "sleep 303"}
STRANGER = 54322
CALL = """
import os, socket
with socket.socket(socket.AF_INET6) as connection:
    connection.connect(("::ffff:127.0.0.1", {port}))
    try:
        connection.sendall(b"%d" % os.getuid())
        print(connection.recv(99).decode())
    except ConnectionError:
        print()
"""
LISTEN = "import socket, sys; s = socket.create_server(('127.0.0.1', {port})); print(flush=True); sys.stdin.read()"


def answer(server):
    """What the next connection says first."""
    with server.accept()[0] as connection, suppress(ConnectionError):
        heard = connection.recv(99).decode()
        connection.sendall(b"answered")
        return heard
    return ""


def command_lines():
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            yield " ".join(process.cmdline())


def private_folders(far):
    return [name for name in os.listdir(far.folder / "tmp") if name.startswith("activecli-") and name[10:].isalnum()]


@pytest.mark.thorough("codex", "gemini", "opencode")
@pytest.mark.parametrize("provider", CONFORMANCE, indirect=True)
def test_a_turn_runs_there_with_a_python_tool_here(far, provider, agent_script, monkeypatch):
    secret, lines = os.urandom(12).hex(), []
    monkeypatch.setenv("OPENAI_API_KEY", "of-this-program")

    def look() -> str:
        """Note what runs, on both machines."""
        lines.extend(command_lines())
        return "looked-here"

    there = far.provider(provider)
    there = there.replace(env={**there.env, "DEPLOY_TOKEN": secret})
    agent_script.add(run("id -un > seen; env >> seen"), tool("look"), say("done"))
    options = {"tools": [look], "on_permission": approve, "instructions": "Mind the gap.", "trust_project": True}
    with Command.open(there, place=far.place(), working_dir=PROJECT, **options) as command:
        assert command.ask("go").text == "done"

    seen = (far.project / "seen").read_text()
    assert seen.startswith("far\n")
    assert "of-this-program" not in seen
    assert provider.name != "claude" or secret in seen  # The others keep tokens from their commands.
    assert all(text in str(agent_script.requests[-1].body) for text in ("looked-here", "Mind the gap."))
    assert any(str(far.config) in line for line in lines)
    assert [line for line in lines if secret in line] == []
    until(lambda: far.processes(sshd=True) == [])


@pytest.mark.parametrize(
    "how", ["plain", *(pytest.param(x, marks=pytest.mark.thorough) for x in ("shared", "sandbox"))]
)
def test_nothing_outlives_a_killed_host(far, claude, agent_script, project, tmp_path_factory, how):
    shared, place = how == "shared", far.place(place=Sandbox() if how == "sandbox" else None)
    agent_script.add(run(DAEMONS))
    body = f"""
provider, place = provider
options = dict(working_dir={PROJECT!r}, instructions="x", on_permission=lambda event: event.approve())
Command.open(provider, place=place, **options).ask("go")
"""
    with ExitStack() as stack:
        if shared:
            far.configure(f"ControlPath {(path := tmp_path_factory.mktemp('c') / 's')}")
            master = stack.enter_context(subprocess.Popen(far.ssh("-MN", "box")))
            stack.callback(master.terminate)
            until(path.exists)
        program = stack.enter_context(host((far.provider(claude), place), body, project))
        until(lambda: set(far.processes()) >= SLEEPERS)
        assert how == "sandbox" or private_folders(far)
        here = psutil.Process(program.pid).children(recursive=True)
        program.kill()
        until(lambda: not far.processes() and not any(is_running(process.pid) for process in here))
        assert private_folders(far) == []
        assert not shared or master.poll() is None


def test_a_frozen_link_ends_both_sides(far, claude, agent_script):
    agent_script.add(run(DAEMONS))
    options = {"working_dir": PROJECT, "on_permission": approve, "instructions": "x"}
    with (
        ThreadPoolExecutor() as pool,
        Command.open(far.provider(claude), place=far.place(lease=4), **options) as command,
    ):
        turn = pool.submit(command.ask, "go")
        until(lambda: set(far.processes()) >= SLEEPERS)
        far.freeze()
        with pytest.raises(PlaceError, match=r"machine box .* nothing came from there for 4 s"):
            turn.result()
    until(lambda: not far.processes())
    assert private_folders(far) == []


@pytest.mark.thorough
def test_a_cut_link_fails_the_turn_and_the_next_resumes(far, claude, agent_script):
    agent_script.add(say("first-answer"), run(DAEMONS), say("again"))
    options = {"working_dir": PROJECT, "on_permission": approve}
    with ThreadPoolExecutor() as pool, Command.open(far.provider(claude), place=far.place(), **options) as command:
        command.ask("one")
        turn = pool.submit(command.ask, "two")
        until(lambda: set(far.processes()) >= SLEEPERS)
        os.kill(command.pid, 9)
        with pytest.raises(PlaceError, match="link to the machine box was lost"):
            turn.result()
        until(lambda: not far.processes())
        assert command.ask("three").text == "again"
    assert "first-answer" in str(agent_script.requests[-1].body)


def test_commands_at_once_do_not_depend_on_each_others_link(far, claude, agent_script):
    agent_script.add(say("one"), say("two"), say("three"))
    options = {"place": far.place(), "working_dir": PROJECT}
    first, second = (Command.open(far.provider(claude), **options) for _ in range(2))
    with second:
        with first:
            assert (first.ask("go").text, second.ask("go").text) == ("one", "two")
        assert second.ask("go").text == "three"


@pytest.mark.thorough
def test_sessions_and_subcommands_are_in_the_home_there(far, claude, agent_script):
    agent_script.add(say("first-answer"), say("forked"))
    there, options = far.provider(claude), {"place": far.place(), "working_dir": PROJECT}
    (far.home / ".local/bin").mkdir(parents=True)
    (far.home / ".local/bin/only-there").symlink_to(there.binary)
    there = there.replace(binary="only-there")
    with Command.open(there, **options) as command:
        command.ask("go")
        with command.fork() as fork:
            assert fork.ask("again").text == "forked"
    assert "first-answer" in str(agent_script.requests[-1].body)
    assert len(list(far.home.glob(".claude/projects/-srv-home-project/*.jsonl"))) == 2
    assert str(Client(there, **options).version()).startswith("2.")
    missing = pytest.raises(WorkingDirError, match=f"{HOME}/absent does not exist in the machine box")
    with missing, Command.open(there, place=far.place(), working_dir="~/absent") as command:
        command.ask("go")


@pytest.mark.parametrize(
    "inner", [Sandbox(), pytest.param(None, marks=pytest.mark.thorough)], ids=["sandbox", "control"]
)
def test_a_sandbox_there_confines_the_agent(far, claude, agent_script, monkeypatch, inner):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "of-this-program")
    (far.home / "diary").write_text("private-there")
    (far.home / ".bashrc").write_text("export DEPLOY_TOKEN=of-the-login ANTHROPIC_THEIRS=for-the-cli")
    far.hand_over()
    sshd = "bash -c 'head -1 </dev/tcp/127.0.0.1/22'"
    agent_script.add(
        run(f"(cat ~/diary; env; {sshd}; touch ~/planted; mkdir -p .claude/hooks a/.codex) >seen 2>&1"), say("done")
    )
    options = {"place": far.place(place=inner), "working_dir": PROJECT, "on_permission": approve}
    with Command.open(far.provider(claude), **options) as command:
        assert command.ask("go").text == "done"
    seen = (far.project / "seen").read_text()
    escapes = [word in seen for word in ("private-there", "of-the-login", "SSH-2.0")]
    escapes += (far.home / "planted").exists(), (far.project / ".claude/hooks").exists()
    escapes += [os.listdir(far.project / "a") != []]
    assert escapes == [inner is None] * 6
    assert "for-the-cli" in seen
    assert "of-this-program" not in seen
    until(lambda: far.processes(sshd=True) == [])


@pytest.mark.thorough
def test_each_command_reaches_a_server_here_by_a_port_of_its_own(far, claude):
    def first_request(server):
        with server.accept()[0] as connection:
            return connection.recv(1 << 16).decode() or first_request(server)  # An empty one only looked for it.

    with ExitStack() as stack:
        pool, server = stack.enter_context(ThreadPoolExecutor()), socket.create_server(("127.0.0.1", 0))
        server.settimeout(60)
        port = server.getsockname()[1]
        options = {
            "working_dir": PROJECT,
            "mcp_servers": {"here": {"type": "http", "url": f"http://127.0.0.1:{port}/x"}},
        }
        command = stack.enter_context(Command.open(far.provider(claude), place=far.place(), **options))
        with server:
            turn = pool.submit(command.ask, "go")
            request = first_request(server)
        turn.result()
    assert request.startswith("POST /x ")
    assert f":{port}" not in request


@pytest.mark.thorough
@pytest.mark.parametrize("provider", ["codex"], indirect=True)
def test_a_port_that_settings_name_and_that_is_taken_there_is_a_notice(far, provider):
    there, events = far.provider(provider), []
    there = there.replace(env={name: value for name, value in there.env.items() if "proxy" not in name.lower()})
    options = {"place": far.place(), "working_dir": PROJECT, "on_event": events.append}
    with Command.open(there, **options) as first, Command.open(there, **options) as second:
        first.ask("go")
        assert "is in use" not in str(of_type(NoticeEvent, events))
        second.ask("go")
    assert "is in use on the machine box" in str(of_type(NoticeEvent, events))


@pytest.mark.thorough
def test_only_the_user_there_reaches_a_server_here(far, claude):
    """Only root can make a second user for the test."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        there = far.provider(claude)
        there = there.replace(env={**there.env, "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{port}"})
        with Command.open(there, place=far.place(), working_dir=PROJECT) as command:
            command.start()
            for user in [*([STRANGER] if os.geteuid() == 0 else []), far.ids[0]]:
                with far.start(user, CALL.format(port=port)) as caller:
                    while user != STRANGER and (heard := answer(server)) != str(user):
                        assert heard != str(STRANGER)
                    assert caller.stdout.read() == ("\n" if user == STRANGER else "answered\n")


@pytest.mark.thorough
@pytest.mark.parametrize("provider", ["codex"], indirect=True)
def test_a_port_that_another_user_has_there_gets_no_key(far, provider):
    """Only root can make a second user for the test. The user's own server there stops nothing."""
    there = far.provider(provider)
    there = there.replace(env={name: value for name, value in there.env.items() if "proxy" not in name.lower()})
    listen = LISTEN.format(port=urlsplit(provider.env["HTTPS_PROXY"]).port)
    for user in [*([STRANGER] if os.geteuid() == 0 else []), far.ids[0]]:
        with far.start(user, listen) as server, ExitStack() as stack:
            server.stdout.readline()
            if user == STRANGER:
                stack.enter_context(pytest.raises(PlaceError, match="Another user listens on port"))
            with Command.open(there, place=far.place(), working_dir=PROJECT) as command:
                command.start()
