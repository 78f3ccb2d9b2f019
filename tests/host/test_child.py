"""`Child` as one-shot subcommands use it. Windows's pipe threads are tested on every system."""

import hashlib
import os
import sys
from time import monotonic

import pytest

from activecli import Claude, CliNotFoundError
from activecli._async.process import serve, shut_down
from activecli._host import child as child_module
from activecli._host.child import Child
from activecli._host.pipe_threads import ThreadPipes
from activecli._runtime import AsyncRuntime, Runtime
from activecli._runtime.base import Signal
from activecli._sync import process as blocking
from activecli.adapter import Launch
from tests.support.hosts import WINDOWS, host, posix_only
from tests.support.leaks import is_running

COPY = """
import sys
while chunk := sys.stdin.buffer.read1():
    sys.stdout.buffer.write(chunk)
    sys.stderr.buffer.write(chunk)
sys.exit(3)
"""
DATA = hashlib.shake_128().digest(3_000_000)


@pytest.fixture(params=["native"] if WINDOWS else ["native", "threads"])
def pipes(request, monkeypatch):
    if request.param == "threads":
        keeper, _ = child_module._system()
        monkeypatch.setattr(child_module, "_system", lambda: (keeper, ThreadPipes))


class Run:
    def __init__(self, source, folder, **options):
        self.wake, self.stdout, self.stderr = Signal(), [], []
        provider = Claude([sys.executable, "-I", "-S", "-c", source], kill_grace=0.2)
        self.child = Child(provider, self.stdout.append, self.wake.notify, on_stderr=self.stderr.append, **options)
        self.child.spawn(Launch([]), os.environ, str(folder))

    async def finish(self):
        backend = AsyncRuntime.current()
        exited = await serve(backend, self.child, self.wake, lambda: self.child.exited, monotonic() + 30)
        await shut_down(backend, self.child, self.wake)
        assert exited

    def finish_blocking(self, seconds=30):
        backend = Runtime.current()
        exited = blocking.serve(backend, self.child, self.wake, lambda: self.child.exited, monotonic() + seconds)
        blocking.shut_down(backend, self.child, self.wake)
        return exited

    def feed(self):
        self.child.write(DATA[:10])
        self.child.write(DATA[10:])
        self.child.finish_stdin()

    def assert_copied(self):
        assert self.child.exit_code == 3
        for chunks in self.stdout, self.stderr:
            assert chunks.index(b"") == len(chunks) - 1
            assert hashlib.sha256(b"".join(chunks)).digest() == hashlib.sha256(DATA).digest()


async def test_stdin_closes_once_flushed_and_both_outputs_arrive_whole(project, pipes):
    run = Run(COPY, project)
    run.feed()
    await run.finish()
    run.assert_copied()


def test_the_same_without_a_loop(project, pipes):
    run = Run(COPY, project)
    run.feed()
    assert run.finish_blocking()
    run.assert_copied()


async def test_the_null_device_gives_an_empty_input(project, pipes):
    run = Run("import sys; print(len(sys.stdin.read()), end='')", project, stdin="null")
    await run.finish()
    assert (b"".join(run.stdout), run.child.exit_code) == (b"0", 0)


def test_a_flood_and_an_unread_stdin_do_not_put_off_a_deadline(project, pipes):
    run = Run("import os\nwhile True: os.write(1, bytes(4096))", project)
    run.child.on_stdout = lambda chunk: None
    run.feed()
    assert not run.finish_blocking(0.3)
    assert not is_running(run.child.pid)


def test_a_file_that_is_no_program_is_reported_as_such(project):
    program = project / "broken.exe"
    program.write_bytes(b"MZ\0\0 not a program")
    program.chmod(0o700)
    child = Child(Claude(program), print, print)
    with pytest.raises(CliNotFoundError, match=r"broken\.exe"):
        child.spawn(Launch([]), os.environ, str(project))
    child.close()


TERMINAL = """
from activecli._host.child import Child
from activecli._runtime import Runtime
from activecli._runtime.base import Signal
from activecli._sync.process import serve, shut_down
from activecli.adapter import Launch
wake = Signal()
child = Child(provider, print, wake.notify, stdin="terminal")
child.spawn(Launch([]), os.environ, os.getcwd())
serve(backend := Runtime.current(), child, wake, lambda: child.exited, None)
shut_down(backend, child, wake)
print("status", child.exit_code)
"""


def test_the_terminal_choice_shares_all_three_streams(project):
    with host(Claude([sys.executable, "-c", COPY]), TERMINAL, project) as process:
        assert process.communicate("typed\n", timeout=30) == ("typed\nstatus 3\n", "typed\n")


@posix_only
def test_the_terminal_choice_stays_in_the_hosts_group_and_signals_only_its_own(project):
    source = "import os, subprocess; print(os.getpgrp(), subprocess.Popen(['sleep', '100']).pid)"
    with host(Claude([sys.executable, "-c", source]), TERMINAL, project) as process:
        group, sleeper, *rest = process.communicate(timeout=30)[0].split()
    assert (int(group), is_running(int(sleeper)), rest) == (process.pid, False, ["status", "0"])
