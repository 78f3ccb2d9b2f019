# Generated from tests/_async/test_client.py by build_sync.py. Do not edit.
"""The one-shot runner, with Python itself as the CLI."""

import json
import logging
import signal
import sys
import time

import psutil
import pytest

from activecli import (
    Acp,
    AuthError,
    CancelToken,
    Claude,
    Client,
    CliNotFoundError,
    ClosedError,
    CommandFailedError,
    DeadlineError,
    OutputLimitError,
    RateLimitError,
    RawCommand,
    RetryPolicy,
    RunCancelledError,
    TurnFailedError,
    UnsupportedError,
    Version,
    VersionMismatchError,
    WorkingDirError,
)
from activecli._providers.claude.subcommands.mcp import McpAddCommand, McpListCommand
from activecli.claude import QueryCommand, RespawnCommand
from tests.support.leaks import is_running
from tests.support.twins import Tools

PRELUDE = "import json, os, signal, subprocess, sys, time\n"
COUNT = "open('runs', 'a').write('x'); runs = os.path.getsize('runs')\n"
SLEEP = "time.sleep(300)"
URL = "https://claude.example/oauth/authorize?state=abc"
QUICKLY = {"initial_backoff": 0.01}
posix_only = [] if sys.platform == "win32" else [signal.SIGTERM, signal.SIGINT]


def python(code, **options):
    return RawCommand("-Sc", PRELUDE + code, **options)


def runs(project):
    return len((project / "runs").read_text())


@pytest.fixture
def pids():
    return []


@pytest.fixture
def client(project, pids):
    return Client(Acp(sys.executable, on_spawn=lambda pid, _: pids.append(pid)), working_dir=project)


@pytest.fixture
def posing(project, pids):
    """Makes a client whose Claude Code is this code."""

    def make(code, **options):
        source = PRELUDE + "if '--help' in sys.argv: sys.exit()\n" + code
        provider = Claude([sys.executable, "-Sc", source], on_spawn=lambda pid, _: pids.append(pid))
        return Client(provider, working_dir=project, **options)

    return make


def test_both_streams_and_stdin_can_be_larger_than_a_pipe(client):
    code = "sys.stderr.write('e' * 2**20); sys.stdout.buffer.write(sys.stdin.buffer.read() + bytes([255]))"
    output = client.execute(python(code, stdin="é" * 2**20))
    assert (output.stdout, output.stderr, output.success) == ("é" * 2**20 + "\ufffd", "e" * 2**20, True)
    assert (client.execute(python("print(repr(sys.stdin.read()), end='')"))).stdout == "''"
    assert (client.execute(python("pass", stdin=b"never read" * 2**18))).success


def test_settings_reach_the_process(client, project, monkeypatch):
    monkeypatch.setenv("INHERITED", "1")
    (project / "inner").mkdir()
    code = PRELUDE + "print(json.dumps([sys.argv[1:], os.getcwd(), dict(os.environ)]))"
    provider = client.provider.replace(env={"OWN": "2"}, args=["--for-turns"])
    inner = client.replace(provider=provider, global_args=["-Sc", code, "first"]).with_working_dir(project / "inner")

    argv, folder, env = json.loads((inner.execute(RawCommand("a", "b c"))).stdout)
    assert (argv, folder) == (["first", "a", "b c"], str(project / "inner"))
    assert (env["INHERITED"], env["OWN"]) == ("1", "2")
    assert inner.to_argv(RawCommand("a"))[-2:] == ["first", "a"]
    assert client.working_dir == str(project)

    cleared = inner.replace(provider=provider.replace(clear_env=True))
    env = json.loads((cleared.execute(RawCommand("a"))).stdout)[2]
    assert (env.get("INHERITED"), env["OWN"]) == (None, "2")


def test_a_failure_carries_the_output_and_no_secret(posing, project, caplog):
    caplog.set_level(logging.DEBUG, "activecli")
    client = posing("print(sys.argv[1:]); print('refused', sys.argv[1:], file=sys.stderr); sys.exit(3)")
    command = McpAddCommand("docs", "server", args=["hunter2-argument"], env={"PLAIN": "hunter2hunter2"})
    with pytest.raises(CommandFailedError, match=r"(?s)`claude mcp add` failed with status 3.*refused") as caught:
        client.execute(command)
    error = caught.value
    assert (error.exit_code, error.command, error.working_dir) == (3, "claude mcp add", str(project))
    assert "docs" in error.stdout
    assert (error.provider, error.binary) == ("claude", sys.executable)
    assert "claude mcp add" in caplog.text
    assert "hunter2" not in f"{error} {vars(error)} {command!r} {caplog.text}"
    with pytest.raises(CommandFailedError, match="refused") as caught:
        client.execute(RawCommand("mcp", "add", "-e", "A=hunter2a", "-H", "B: hunter2b", "C: Bearer hunter2c"))
    assert "hunter2" not in f"{caught.value} {vars(caught.value)}"


def test_the_preview_of_a_query_is_what_is_spawned(fake, project):
    provider = fake.provider(effort="high", args=["--last"])
    client = Client(provider, working_dir=project, global_args=["--first"])
    query = QueryCommand("hi", model="sonnet")
    client.execute(query)
    assert client.to_argv(query)[len(fake.argv) :] == fake.launches[0]["argv"]


def test_what_cannot_start_says_why(client, project):
    with pytest.raises(CliNotFoundError):
        Client(Claude(project / "absent")).version()
    with pytest.raises(WorkingDirError):
        client.with_working_dir(project / "absent").execute(python("pass"))
    with pytest.raises(UnsupportedError, match="is for claude"):
        client.execute(McpListCommand())
    with pytest.raises(TypeError, match="Subcommand"):
        client.execute("doctor")
    with pytest.raises(TypeError, match="query"):
        client.stream(python("pass"))
    for method in client.version, client.auth_status, client.mcp_servers, client.login, client.check_version:
        with pytest.raises(UnsupportedError):
            method()


def test_a_timeout_is_for_each_attempt(client, pids):
    with pytest.raises(DeadlineError) as caught:
        client.replace(timeout=0.2, retry=RetryPolicy(2, **QUICKLY)).execute(python(SLEEP))
    assert (caught.value.seconds, caught.value.option, len(pids)) == (0.2, "timeout", 2)
    with pytest.raises(DeadlineError):
        client.replace(timeout=0.2, retry=RetryPolicy(retry_on_timeout=False)).execute(python(SLEEP))
    assert len(pids) == 3
    assert not any(map(is_running, pids))


def test_a_token_ends_the_tree_and_stands_though_the_cli_exits_with_0(client, project, pids):
    for number in posix_only or [signal.SIGTERM]:
        token, note = CancelToken(), project / "child"
        note.unlink(missing_ok=True)
        code = f"""signal.signal({number:d}, lambda *_: (open('told', 'a').write('x'), sys.exit(0)))
child = subprocess.Popen([sys.executable, '-Sc', 'import time; time.sleep(300)'], start_new_session=True)
open('new', 'w').write(str(child.pid)); os.rename('new', 'child'); {SLEEP}"""
        signalled = client.replace(provider=client.provider.replace(termination_signal=number, kill_grace=20))

        def run(signalled=signalled, code=code, token=token):
            signalled.execute(python(code), cancel=token, retry=RetryPolicy())

        def cancel(note=note, token=token):
            Tools.until(note.exists)
            token.cancel()

        error, _ = Tools.gather(run, cancel)
        assert isinstance(error, RunCancelledError)
        assert not is_running(pids.pop())
        assert not is_running(int(note.read_text()))
    assert not posix_only or (project / "told").read_text() == "xx"

    with pytest.raises(RunCancelledError):
        client.execute(python("pass"), cancel=token)
    assert pids == []


def test_a_token_cuts_a_backoff_short(client, project, caplog):
    token, policy = CancelToken(), RetryPolicy(initial_backoff=30, retry_exit_codes=[7])

    def run():
        client.execute(python(COUNT + "sys.exit(7)"), cancel=token, retry=policy)

    def cancel():
        Tools.until(lambda: "trying again in 30 s" in caplog.text)
        token.cancel()

    began = time.monotonic()
    error, _ = Tools.gather(run, cancel)
    assert isinstance(error, RunCancelledError)
    assert runs(project) == 1
    assert time.monotonic() - began < 25


def test_a_grandchild_that_holds_the_pipes_does_not_hold_the_run(client):
    output = client.execute(
        python(f"print(subprocess.Popen([sys.executable, '-c', 'import time; {SLEEP}']).pid)")
    )
    assert not is_running(int(output.stdout))


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_the_output_limit_is_an_error_and_never_a_short_answer(client, stream, pids):
    limited = client.replace(output_limit=1000)
    output = limited.execute(python("sys.stdout.write('o' * 1000); sys.stderr.write('e' * 1000)"))
    assert len(output.stdout) == len(output.stderr) == 1000
    for code in f"sys.{stream}.write('x' * 1001)", f"while True: sys.{stream}.write('x' * 65536)":
        with pytest.raises(OutputLimitError) as caught:
            limited.execute(python(code))
        assert (caught.value.stream, caught.value.limit_bytes) == (stream, 1000)
        assert not is_running(pids[-1])


def test_a_retry_writes_stdin_again_and_backs_off(client, project, caplog):
    policy = RetryPolicy(4, 0.01, 0.03, "exponential", retry_exit_codes=[7])
    code = COUNT + "print(sys.stdin.read(), end=''); sys.exit(7 if runs < 4 else 0)"
    assert (client.replace(retry=policy).execute(python(code, stdin="again"))).stdout == "again"
    assert [record.args[-1] for record in caplog.records] == [0.01, 0.02, 0.03]
    with pytest.raises(CommandFailedError):
        client.replace(retry=policy).execute(python(COUNT + "sys.exit(8)"))
    assert runs(project) == 5


def test_what_changes_state_is_retried_only_on_request(posing, project):
    policy = RetryPolicy(2, retry_exit_codes=[7], **QUICKLY)
    client, add = posing(COUNT + "sys.exit(7)", retry=policy), McpAddCommand("a", "b")
    for command, retry, total in (add, None, 1), (add, policy, 3), (McpListCommand(), None, 5):
        with pytest.raises(CommandFailedError):
            client.execute(command, retry=retry)
        assert runs(project) == total


def test_the_apis_refusals_are_told_apart_and_only_passing_ones_retried(posing, pids):
    client = posing("print(sys.argv[2]); sys.exit(1)", retry=RetryPolicy(2, **QUICKLY))
    for words, kind, attempts in (
        ("API Error: 429 rate_limit_error", RateLimitError, 2),
        ("API Error: 529 Overloaded", TurnFailedError, 2),
        ("Not logged in, please run /login", AuthError, 1),
        ("processed 401 files", CommandFailedError, 1),
    ):
        pids.clear()
        with pytest.raises(kind) as caught:
            client.execute(RawCommand("doctor", words))
        assert (type(caught.value), caught.value.exit_code, len(pids)) == (kind, 1, attempts)


def test_versions_are_compared_as_numbers(posing, caplog):
    client = posing("print('Now using node v20.1.0'); print('2.10.3 (Claude Code)')")
    assert client.check_version("2.9") == Version(2, 10, 3)
    with pytest.raises(VersionMismatchError) as caught:
        client.check_version("2.10.4")
    assert (caught.value.found, caught.value.minimum) == ("2.10.3", "2.10.4")
    with pytest.raises(VersionMismatchError, match=r"2\.1\.999") as caught:
        client.check_version()
    assert caught.value.maximum == "2.1.999"
    assert client.version_status() == "newer-untested"
    assert "2.10.3" in caplog.text
    with pytest.raises(ValueError, match="not a version"):
        client.check_version("latest")
    with pytest.raises(TypeError, match=r"Version\.parse"):
        Version("2.1.0")
    with pytest.raises(CommandFailedError, match="no version number"):
        posing("print('hello')").version()


def test_output_that_cannot_be_read_is_never_logged_out(posing):
    noisy = posing("""print('[warn] {x}\\n{"note": 1}\\n{"loggedIn": true, "email": "a@b.c", "new": 1}\\nbye')""")
    status = noisy.auth_status()
    assert (status.logged_in, status.email, status.extra) == (True, "a@b.c", {"new": 1})
    for code in "print('{\"loggedIn\": fal')", "sys.exit(1)", "print('{\"loggedIn\": null}')":
        with pytest.raises(CommandFailedError):
            posing(code).auth_status()


def test_a_login_shows_a_whole_url_and_takes_a_code(posing):
    code = f"""for part in 'Visit \\x1b[', '34m{URL[:-4]}', '{URL[-4:]}\\x1b[0m.', '\\nPaste > ':
    sys.stderr.write(part); sys.stderr.flush(); time.sleep(0.03)
print(sys.argv[1:]); given = input(); print(given); sys.exit(given != 'good-code')"""
    with posing(code).login(console=True, email="a@b.c") as login:
        assert (login.url, login.user_code, login.done) == (URL, None, False)
        with pytest.raises(DeadlineError):
            login.wait(0.01)
        with pytest.raises(ValueError, match="one line"):
            login.submit_code("a\nb")
        login.submit_code("  good-code\n")
        assert "['auth', 'login', '--console', '--email', 'a@b.c']" in (login.wait()).stdout
        with pytest.raises(ClosedError):
            login.submit_code("late")
    with posing(code).login() as login:
        login.submit_code("wrong-code")
        with pytest.raises(CommandFailedError) as caught:
            login.wait()
        assert "wrong-code" not in str(caught.value)


def test_a_browser_or_daemon_that_was_started_for_the_user_stays(posing, project):
    client = posing(f"""quiet = dict.fromkeys(['stdin', 'stdout', 'stderr'], subprocess.DEVNULL)
print(subprocess.Popen([sys.executable, '-Sc', 'import time; time.sleep(30)'], **quiet).pid, '{URL}')""")
    with client.login() as login:
        outputs = [login.wait(), client.execute(RespawnCommand("abc"))]
    for output in outputs:
        pid = int(output.stdout.split()[0])
        assert is_running(pid)
        psutil.Process(pid).kill()
        Tools.until(lambda pid=pid: not is_running(pid))


def test_a_login_never_outlives_its_block(posing, pids):
    with posing(f"print('{URL}', flush=True); {SLEEP}").login() as login:
        assert is_running(pids[-1])
    assert not is_running(pids[-1])
    with pytest.raises(RunCancelledError):
        login.wait()

    silent = posing(SLEEP)
    silent = silent.replace(provider=silent.provider.replace(startup_timeout=0.2))
    for client, kind in (silent, DeadlineError), (posing("sys.exit('no network')"), CommandFailedError):
        with pytest.raises(kind):
            with client.login():
                pytest.fail("there is no URL")
        assert not is_running(pids[-1])
