"""Every way for a host to stop, on real CLIs that are in the middle of `sleep 300` and have left a daemon behind.

Survivors are found by their working directory, so the check shares nothing with the library's own sweep.
"""

import signal

import psutil
import pytest

from activecli import Command
from activecli.testing import run, say
from tests.support import ROOT
from tests.support.agents import SLEEPER, approve, sleeper_pid
from tests.support.hosts import guardians, host, working_in
from tests.support.leaks import is_running
from tests.support.twins import Tools

DAEMON = "setsid nohup sh -c 'echo $$ > daemon.pid; exec sleep 300' > /dev/null 2>&1 < /dev/null &"
NOHUP = "nohup sleep 300 > /dev/null 2>&1 &"
AWAIT_DAEMON = "while [ ! -s daemon.pid ]; do sleep 0.05; done"

# The host reads a line when the command is running, and says "stopped" when the library has said so.
SETUP = """
import asyncio, contextlib, gc
options = dict(working_dir="project", permissions="ask-before-edit", on_permission=lambda event: event.approve())
def stopped():
    print("stopped", flush=True)
    input()
"""
CANCEL = """
async def work():
    async with AsyncCommand.open(provider, **options) as command:
        await command.ask("go")
async def main():
    task = asyncio.create_task(work())
    await asyncio.to_thread(input)
    task.cancel()
    while {repeat} and task.cancel():
        await asyncio.sleep(0.001)
    await asyncio.wait([task])
    assert task.cancelled()
    stopped()
asyncio.run(main())
"""
TRIO = """
import trio
async def work():
    async with AsyncCommand.open(provider, **options) as command:
        await command.ask("go")
async def main():
    async with trio.open_nursery() as nursery:
        nursery.start_soon(work)
        await trio.to_thread.run_sync(input)
        nursery.cancel_scope.cancel()
    stopped()
trio.run(main)
"""
ASYNCIO_TIMEOUT = """
async def main():
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None) as limit, AsyncCommand.open(provider, **options) as command:
            loop = asyncio.get_running_loop()
            loop.run_in_executor(None, input).add_done_callback(lambda _: limit.reschedule(loop.time()))
            await command.ask("go")
    assert limit.expired()
    stopped()
asyncio.run(main())
"""
DEADLINE = f"""
sys.path.append({str(ROOT)!r})
from activecli import DeadlineError, RequestResolvedEvent
from tests.support.twins import Tools
try:
    with Command.open(provider, **options) as command:
        turn = command.send("go", timeout=600)
        while not isinstance(turn.next_event(), RequestResolvedEvent):  # Reading runs the handler.
            pass
        input()
        Tools.elapse(command, 600)
        turn.result()
except DeadlineError:
    stopped()
"""
CTRL_C = """
try:
    with Command.open(provider, **options) as command:
        command.ask("go")
except KeyboardInterrupt:
    stopped()
"""
DROP = """
async def main():
    turn = await AsyncCommand.open(provider, **options).send("go")
    await asyncio.to_thread(input)
    del turn
    gc.collect()
    await asyncio.to_thread(input)
asyncio.run(main())
"""
TEARDOWN = """
command = AsyncCommand.open(provider, **options)
async def main():
    await command.send("go")
    await asyncio.to_thread(input)
asyncio.run(main())
stopped()
"""
EXIT = """
import threading
threading.Thread(target=Command.open(provider, **options).ask, args=["go"], daemon=True).start()
input()
"""
WAIT = 'Command.open(provider, **options).ask("go")'


@pytest.fixture
def busy(agent_script, project):
    """Waits until the agent is in the middle of its command."""
    agent_script.add(run(f"{NOHUP} {DAEMON} {AWAIT_DAEMON}; {SLEEPER}"))

    def wait(process):
        Tools.until(lambda: sleeper_pid(project) or process.poll() is not None, timeout=90)
        assert process.poll() is None, process.stderr.read()
        Tools.until(lambda: list(working_in(project).values()).count("sleep") == 3)

    return wait


def go_on(process):
    print(file=process.stdin, flush=True)


STOPS = {
    "cancel": CANCEL.format(repeat=False),
    "cancel-repeatedly": CANCEL.format(repeat=True),
    "trio-scope": TRIO,
    "asyncio-timeout": ASYNCIO_TIMEOUT,
    "deadline": DEADLINE,
    "ctrl-c": CTRL_C,
    "loop-teardown": TEARDOWN,
}


@pytest.mark.parametrize("cause", STOPS)
def test_nothing_is_left_by_the_time_the_host_goes_on(claude, busy, project, cause):
    with host(claude, SETUP + STOPS[cause], project.parent) as process:
        busy(process)
        if cause == "ctrl-c":
            process.send_signal(signal.SIGINT)
        else:
            go_on(process)
        assert process.stdout.readline() == "stopped\n", process.stderr.read()
        assert (working_in(project), guardians(process.pid)) == ({}, [])
        assert process.communicate("\n", timeout=30) == ("", "")


def test_a_dropped_handle_leaves_nothing_while_the_host_lives_on(claude, busy, project):
    with host(claude, SETUP + DROP, project.parent) as process:
        busy(process)
        go_on(process)
        Tools.until(lambda: not working_in(project))
        assert process.poll() is None
        assert process.communicate("\n", timeout=30) == ("", "")


def test_nothing_is_left_by_the_time_the_interpreter_has_exited(claude, busy, project):
    with host(claude, SETUP + EXIT, project.parent) as process:
        busy(process)
        go_on(process)
        assert process.wait(30) == 0
        assert working_in(project) == {}


@pytest.fixture(params=["claude", "codex", "gemini", "opencode"])
def any_cli(request, real_cli, agent_script):
    from activecli._providers import resolve

    return agent_script.provider(resolve(request.param).replace(binary=real_cli(request.param)))


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGKILL"])
def test_nothing_outlives_a_host_that_a_signal_ends(any_cli, busy, project, name):
    body = SETUP + "signal.signal(signal.SIGHUP, signal.SIG_DFL)  # nohup ignores it\n" + WAIT
    with host(any_cli, body, project.parent) as process:
        busy(process)
        (guardian,) = guardians(process.pid)
        process.send_signal(signal.Signals[name])
        assert process.wait(30) == -signal.Signals[name]
        Tools.until(lambda: not is_running(guardian.pid))
        assert working_in(project) == {}


def test_keep_daemons_leaves_a_server_running_and_ends_the_running_command(claude, agent_script, project):
    agent_script.add(run(f"{NOHUP} {DAEMON} {AWAIT_DAEMON}"), say("started"), run(SLEEPER))
    options = {"working_dir": project, "permissions": "ask-before-edit", "on_permission": approve}
    with Command.open(claude.replace(keep_daemons=True), **options) as command:
        command.ask("start the servers")
        turn = command.send("sleep")
        while not sleeper_pid(project):
            turn.next_event(timeout=0.05)
    left = working_in(project)
    for pid in left:
        psutil.Process(pid).kill()
    assert list(left.values()) == ["sleep", "sleep"]
    assert sleeper_pid(project) not in left
