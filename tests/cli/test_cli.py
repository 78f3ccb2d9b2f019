"""The `activecli` program, run as a user runs it: a real process, on pipes or on a terminal."""

import contextlib
import os
import re
import select
import shlex
import signal
import subprocess
import sys
import time

import psutil
import pytest

from activecli.testing import call, fail, hang, say, write
from tests.cli.emulator import rows_shown
from tests.support import ROOT
from tests.support.hosts import argv_of
from tests.support.leaks import is_running

PROGRAM = [sys.executable, "-W", "error", "-m", "activecli"]
PATIENCE = 30
COLOURS = {"question": "Which colour?", "header": "Colour", "multiSelect": False}
COLOURS["options"] = [{"label": name, "description": name} for name in ("Red", "Green", "Blue")]


def installed(folder, *providers):
    """The whole environment of a shell in which these providers are the installed CLIs, first on PATH."""
    folder.mkdir()
    env = {}
    for provider in providers:
        binary = provider.binary if isinstance(provider.binary, list | tuple) else [provider.binary]
        launcher = folder / provider.executable
        launcher.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, [*binary, *provider.args]))} "$@"\n')
        launcher.chmod(0o700)
        env |= {name: value for name, value in provider.env.items() if value is not None}
    return env | {"PATH": f"{folder}:{env.get('PATH', os.defpath)}", "TERM": "xterm", "LC_ALL": "C.UTF-8"}


class Shell:
    def __init__(self, folder, provider, cwd):
        self.env = installed(folder, provider)
        self.launcher = folder / provider.executable
        self._options = {"cwd": cwd, "env": self.env, "start_new_session": True}

    def run(self, *args, piped=b""):
        """Run the program with no terminal at all."""
        done = subprocess.run([*PROGRAM, *args], input=piped, capture_output=True, timeout=PATIENCE, **self._options)
        assert b"Traceback" not in done.stderr
        return done.returncode, done.stdout.decode(), done.stderr.decode()

    @contextlib.contextmanager
    def terminal(self, *args, size=(24, 80), **streams):
        import termios

        master, slave = os.openpty()
        termios.tcsetwinsize(slave, size)
        # A session leader adopts the first terminal that it opens.
        argv = ["/bin/sh", "-c", ': <>"$0"; exec "$@"', os.ttyname(slave), *PROGRAM, *args]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave) | streams
        try:
            with subprocess.Popen(argv, **streams, **self._options) as process:
                try:
                    yield Terminal(process, master, size)
                finally:
                    process.kill()
        finally:
            os.close(master)
            os.close(slave)


class Terminal:
    def __init__(self, process, master, size):
        self.process = process
        self._size = size
        self._master = master
        self._bytes = b""

    @property
    def shown(self):
        return self._bytes.decode(errors="replace").replace("\r\n", "\n")

    @property
    def rows(self):
        """What the terminal holds now, once the program's redrawing is carried out."""
        height, columns = self._size
        return rows_shown(self.shown, columns, height)

    def type(self, keys):
        os.write(self._master, keys.encode())

    def expect(self, text, times=1):
        self.read_until(lambda: self.shown.count(text) >= times)

    def reply(self, prompt, line):
        self.expect(prompt)
        self.type(line + "\n")

    def exit_code(self):
        self.read_until(lambda: self.process.poll() is not None and not select.select([self._master], [], [], 0)[0])
        assert "Traceback" not in self.shown
        return self.process.returncode

    def read_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, self.shown
            if select.select([self._master], [], [], 0.01)[0]:
                self._bytes += os.read(self._master, 65536)


@pytest.fixture
def shell(tmp_path, agent_script, project):
    """`claude` is the stand-in."""
    return Shell(tmp_path / "bin", agent_script.provider(), project)


@pytest.fixture
def real_shell(tmp_path, claude, project):
    return Shell(tmp_path / "bin", claude, project)


def test_piped_output_is_the_answer_alone(real_shell, agent_script, project):
    (project / "sub").mkdir()
    agent_script.add(write(str(project / "sub/a.txt"), "text"), say("Héllo there"))
    options = ["--provider", "claude", "--model", "haiku", "--permissions", "auto-edit", "--dir", "sub"]
    assert real_shell.run("ask", "Greet", "me", *options) == (0, "Héllo there\n", "")
    assert (project / "sub/a.txt").read_text() == "text"
    first = agent_script.requests[0]
    assert "Greet me" in first.text
    assert "haiku" in first.model
    assert str(project / "sub") in first.system + first.transcript


@pytest.mark.parametrize(
    ("words", "piped", "sent"),
    [(["Explain"], b"\xef\xbb\xbfone\r\ntw\xc3\xb6\r\n", "Explain\n\none\ntwö"), ([], b"only this", "only this")],
)
def test_piped_input_joins_the_message(shell, agent_script, words, piped, sent):
    assert shell.run("ask", *words, piped=piped)[0] == 0
    assert sent in agent_script.requests[0].text


@pytest.mark.parametrize(
    ("args", "piped", "cause"),
    [
        pytest.param([], b" \n", "nothing to ask", id="no message"),
        pytest.param([], b"", "nothing to ask", id="empty pipe"),
        pytest.param(["-"], b"", "nothing to ask", id="empty pipe and a dash"),
        pytest.param(["hi"], "text".encode("utf-16"), "not UTF-8", id="utf-16"),
        pytest.param(["hi"], b"x" * 10_000_001, "over 10,000,000 characters", id="too long"),
        pytest.param(["hi", "--provider", "clod"], b"", "clod", id="provider"),
        pytest.param(["hi", "--permissions", "yolo"], b"", "yolo", id="mode"),
        pytest.param(["hi", "--permissions", "bypass"], b"", "ACTIVECLI_ALLOW_DANGEROUS", id="bypass"),
        pytest.param(["hi", "--dir", "nowhere"], b"", "nowhere", id="dir"),
        pytest.param(["hi", "--timeout", "-1"], b"", "timeout", id="timeout"),
    ],
)
def test_bad_input_is_named_and_nothing_is_sent(shell, agent_script, args, piped, cause):
    code, out, err = shell.run("ask", *args, piped=piped)
    assert (code, out, len(agent_script.requests)) == (2, "", 0)
    assert cause in err


@pytest.mark.parametrize(("status", "code"), [(500, 1), (401, 3), (429, 4)])
def test_an_api_error_has_its_exit_code_and_is_not_an_answer(real_shell, agent_script, status, code):
    agent_script.add(fail(status))
    exit_code, out, err = real_shell.run("ask", "hi")
    assert (exit_code, out) == (code, "")
    assert err.startswith("activecli: ")


def test_a_timeout_exits_with_124(shell, agent_script):
    agent_script.add(hang())
    assert shell.run("ask", "hi", "--timeout", "0.2")[0] == 124


def test_a_cli_that_cannot_be_run_exits_with_127(shell):
    # An empty PATH would not do: the usual install folders are searched too, and might hold this machine's CLI.
    shell.launcher.write_text("#!/no/such/interpreter\n")
    code, _, err = shell.run("ask", "hi")
    assert code == 127
    assert "claude" in err


def test_a_crash_shows_the_stderr_without_its_escapes(shell):
    shell.launcher.write_text("#!/bin/sh\nprintf 'out of \\033[2Jcheese' >&2; exit 9\n")
    code, _, err = shell.run("ask", "hi")
    assert code == 1
    assert "cheese" in err
    assert "\x1b" not in err


def test_without_a_terminal_an_edit_is_denied_and_a_piped_yes_is_no_answer(real_shell, agent_script, project):
    agent_script.add(write(str(project / "a.txt"), "text"), say("I could not"))
    code, out, err = real_shell.run("ask", "Write it", piped=b"y\ny\n")
    assert (code, out) == (0, "I could not\n")
    assert "no terminal to ask at, so denied: Write" in err
    assert not (project / "a.txt").exists()


def test_an_edit_is_asked_at_the_terminal_though_both_streams_are_piped(real_shell, agent_script, project):
    agent_script.add(write(str(project / "a.txt"), "first\nsecond\n"), say("Written"))
    with real_shell.terminal("ask", "Write it", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as terminal:
        terminal.process.stdin.close()
        terminal.expect("Allow?")
        assert "  | +first\n  | +second\n" in "\n".join(terminal.rows)
        assert not (project / "a.txt").exists()
        terminal.type("Y\n")
        assert terminal.exit_code() == 0
        assert terminal.process.stdout.read() == b"Written\n"
    assert (project / "a.txt").read_text() == "first\nsecond\n"


def test_only_a_yes_typed_after_the_request_approves_it(shell, agent_script, project):
    replies = ["\n", "n\n", "yesterday\n", "\x04"]
    agent_script.add(*(write(str(project / f"{number}.txt"), "text") for number in range(len(replies))))
    with shell.terminal("ask", "Write them") as terminal:
        terminal.type("y\n")
        for number, keys in enumerate(replies, 1):
            terminal.expect("Allow?", times=number)
            terminal.type(keys)
        assert terminal.exit_code() == 0
    assert not list(project.iterdir())


def test_always_is_not_asked_again(shell, agent_script, project):
    agent_script.add(write(str(project / "a.txt"), "first"), write(str(project / "a.txt"), "second"))
    with shell.terminal("ask", "Write twice") as terminal:
        terminal.reply("Allow?", "a")
        assert terminal.exit_code() == 0
    assert (project / "a.txt").read_text() == "second"


@pytest.mark.parametrize(
    ("multiple", "typed", "answer"), [(False, "2", "Green"), (True, "1, 3", "Red, Blue"), (False, "Mauve", "Mauve")]
)
def test_a_question_is_answered_by_number_or_in_words(real_shell, agent_script, multiple, typed, answer):
    agent_script.add(call("AskUserQuestion", questions=[COLOURS | {"multiSelect": multiple}]))
    with real_shell.terminal("ask", "Paint it") as terminal:
        terminal.reply("your own answer", typed)
        assert terminal.exit_code() == 0
    assert "2. Green" in terminal.shown
    assert f'"{answer}"' in agent_script.requests[-1].tool_results[0]


@pytest.mark.parametrize(("typed", "outcome"), [("y", "approved"), ("n", "declined")])
def test_a_plan_is_shown_and_decided(real_shell, agent_script, typed, outcome):
    def write_plan(request):
        return write(re.search(r"/\S+/plans/\S+\.md", request.transcript + request.system)[0], "Paint the shed")

    agent_script.add(write_plan, call("ExitPlanMode"))
    with real_shell.terminal("ask", "Plan it", "--permissions", "plan") as terminal:
        terminal.reply("Go ahead", typed)
        assert terminal.exit_code() == 0
    assert "  | Paint the shed" in terminal.shown
    assert outcome in agent_script.requests[-1].tool_results[0]


def test_the_agent_cannot_control_the_terminal(shell, agent_script, project):
    hostile = "a\x1b]0;title\x07b\x9b2Jc\rd\x08e"
    agent_script.add([say(hostile), write(str(project / "x\x1b[2K.txt"), hostile + "\u202e\nAllow nothing")])
    shell.env["NO_COLOR"] = "1"
    with shell.terminal("ask", "hi") as terminal:
        terminal.reply("Allow?", "n")
        assert terminal.exit_code() == 0
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", terminal.shown)
    assert "a\\x1b]0;title\\x07b\\x9b2Jcd\\x08e\n" in terminal.shown
    assert "\\u202e\n  | +Allow nothing" in terminal.shown


def test_text_that_the_output_cannot_encode_is_spelled_out(shell, agent_script):
    agent_script.add(say("café"))
    shell.env["PYTHONIOENCODING"] = "ascii"
    assert shell.run("ask", "hi") == (0, "caf\\xe9\n", "")


@pytest.mark.parametrize("moment", ["Thinking aloud", "Allow?"])
def test_ctrl_c_ends_the_agent_without_a_traceback(real_shell, agent_script, project, moment):
    agent_script.add(write(str(project / "a.txt"), "text") if moment == "Allow?" else hang(moment))
    with real_shell.terminal("ask", "hi") as terminal:
        terminal.expect(moment)
        agents = [child for child in psutil.Process(terminal.process.pid).children() if "-p" in argv_of(child)]
        terminal.type("\x03")
        assert terminal.exit_code() == 128 + signal.SIGINT
    assert [is_running(agent.pid) for agent in agents] == [False]
    assert not (project / "a.txt").exists()


def test_a_closed_pipe_ends_it_quietly(shell):
    with shell.terminal("ask", "hi", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as terminal:
        terminal.process.stdout.close()
        terminal.process.stdin.close()
        assert terminal.exit_code() == 128 + signal.SIGPIPE
    assert terminal.shown == ""


def test_the_demo_holds_a_conversation_in_one_process_and_needs_no_cli(shell, project):
    shell.launcher.write_text(f"#!/bin/sh\ntouch {shlex.quote(str(project))}/cli-was-run\n")
    with shell.terminal("demo") as terminal:
        assert terminal.exit_code() == 0
    assert "\x1b[2mThe agent in this demo is scripted" in terminal.shown
    assert 'hello.py now holds: print("Hello, world")' in terminal.shown
    statuses, pids = zip(*re.findall(r"Turn (\w+), in process (\d+)", terminal.shown), strict=True)
    assert statuses == ("completed", "interrupted", "completed")
    assert [is_running(int(pid)) for pid in set(pids)] == [False]
    assert not list(project.iterdir())


def test_every_exit_code_is_documented():
    from activecli.cli._exit import Exit

    page = (ROOT / "docs/terminal.md").read_text()
    assert [int(code) for code in re.findall(r"^\| (\d+) \|", page, re.MULTILINE)] == sorted(Exit)
