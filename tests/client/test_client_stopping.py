"""What differs between the runtimes: cancelling a task, Ctrl-C, a loop that ends, and the user's terminal."""

import asyncio
import gc
import os
import signal
import subprocess
import sys

import anyio
import pytest

from activecli import Acp, AsyncClient, Claude, Client, RawCommand, RunCancelledError
from tests.support.leaks import is_running
from tests.support.twins import AsyncTools, Tools

# It takes its time over the signal, so that whoever returns early finds no `saved`.
CAREFUL = """import os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.2), open('saved', 'w').close(), sys.exit(0)))
open('new', 'w').write(str(os.getpid())); os.rename('new', 'pid'); time.sleep(300)"""
HOST = """import os, sys
from activecli import *
provider, command = Acp(sys.executable, kill_grace=20), RawCommand("-Sc", sys.argv[1])
async def main():
    await AsyncClient(provider).execute(command)
try:
    {}
except KeyboardInterrupt:
    print("saved", os.path.exists("saved"))"""
MAINS = {
    "blocking": "Client(provider).execute(command)",
    "asyncio": "import asyncio; asyncio.run(main())",
    "trio": "import trio; trio.run(main)",
}
WAITING = "import time; print('https://a.example/oauth/authorize?b', flush=True); time.sleep(300)"


def waiting_login(pids):
    source = f"import sys; '--help' in sys.argv and sys.exit(); {WAITING}"
    return Claude([sys.executable, "-Sc", source], on_spawn=lambda pid, _: pids.append(pid))


async def test_a_cancelled_task_waits_for_an_orderly_end(project):
    client = AsyncClient(Acp(sys.executable, kill_grace=20), working_dir=project)
    async with anyio.create_task_group() as group:
        group.start_soon(client.execute, RawCommand("-Sc", CAREFUL))
        await AsyncTools.until((project / "pid").exists)
        group.cancel_scope.cancel()
    assert not is_running(int((project / "pid").read_text()))
    assert (project / "saved").exists() or sys.platform == "win32"


async def test_cancelling_at_any_moment_of_the_start_leaves_nothing(project):
    pids = []
    client = AsyncClient(Acp(sys.executable, on_spawn=lambda pid, _: pids.append(pid)), working_dir=project)
    for step in range(15):
        with anyio.move_on_after(step * 0.001) as scope:
            await client.execute(RawCommand("-Sc", WAITING))
        assert scope.cancelled_caught
        assert not any(map(is_running, pids))


def test_a_login_that_is_dropped_or_outlives_its_loop_is_ended():
    pids = []
    Client(waiting_login(pids)).login().__enter__()
    gc.collect()
    Tools.until(lambda: not is_running(pids[-1]))

    login = asyncio.run(AsyncClient(waiting_login(pids)).login().__aenter__())
    assert not is_running(pids[-1])
    with pytest.raises(RunCancelledError):
        asyncio.run(login.wait())


if sys.platform != "win32":

    @pytest.mark.parametrize("main", MAINS)
    def test_ctrl_c_ends_the_run_in_order_and_then_propagates(project, main):
        argv = [sys.executable, "-c", HOST.format(MAINS[main]), CAREFUL]
        options = {"stdout": subprocess.PIPE, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
        with subprocess.Popen(argv, cwd=project, text=True, **options) as host:
            Tools.until((project / "pid").exists)
            host.send_signal(signal.SIGINT)
            assert host.communicate(timeout=30)[0] == "saved True\n"
        assert not is_running(int((project / "pid").read_text()))

    def test_an_interactive_command_gets_the_terminal_and_is_refused_without_one(project):
        child = "import os; open('ttys', 'w').write(str([os.isatty(fd) for fd in range(3)]) + input())"
        host = (
            "import sys; from activecli import *; from activecli.claude import SetupTokenCommand\n"
            "Client(Claude([sys.executable, '-Sc', sys.argv[1]])).execute(SetupTokenCommand())"
        )
        argv = [sys.executable, "-c", host, child]
        master, slave = os.openpty()
        try:
            os.write(master, b"typed\n")
            subprocess.run(argv, cwd=project, stdin=slave, stdout=slave, stderr=slave, timeout=30, check=True)
        finally:
            os.close(master)
            os.close(slave)
        assert (project / "ttys").read_text() == "[True, True, True]typed"
        piped = subprocess.run(argv, cwd=project, input="", capture_output=True, text=True, timeout=30)
        assert "UnsupportedError: `claude setup-token` needs a terminal" in piped.stderr
