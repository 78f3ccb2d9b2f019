"""The programs that hold a command: scripts that get Ctrl-C, notebooks, odd loops and threads."""

import _thread
import asyncio
import gc
import os
import signal
import subprocess
import sys
import threading
import traceback

import pytest
import trio

from activecli import AsyncCommand, Command, TextDeltaEvent, TextEvent
from tests.support.fakes import do, only
from tests.support.leaks import is_running
from tests.support.twins import AsyncTools, Tools

STUBBORN = [do.grandchild(detached=True), do.ignore("signals", "eof", "interrupt"), do.mark(), do.hang()]


def script(fake, body):
    """Start a Python program in which `provider` is the fake."""
    source = (
        "import signal, sys\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # A shell's background job starts with it ignored.
        "from activecli import Claude\n"
        f"provider = Claude({fake.argv!r}, kill_grace=0.2)\n{body}"
    )
    return subprocess.Popen([sys.executable, "-X", "dev", "-c", source], stdout=-1, stderr=-1, text=True)


@pytest.fixture
def ctrl_c():
    """Sends this process a SIGINT once a condition holds, as a notebook's stop button does."""
    threads = []

    def press(condition, send=lambda: os.kill(os.getpid(), signal.SIGINT)):
        threads.append(threading.Thread(target=lambda: Tools.until(condition) and send()))
        threads[-1].start()

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield press
    for thread in threads:
        thread.join()
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize(
    "wait",
    [
        lambda command: command.ask("hi"),
        lambda command: command.send("hi").result(),
        lambda command: list(command.send("hi")),
    ],
    ids=["ask", "result", "iteration"],
)
def test_ctrl_c_interrupts_the_turn_and_the_next_gets_only_its_own_events(fake, ctrl_c, wait):
    def waits_for_the_turn():
        stack = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident])
        return {frame.f_code.co_name for frame, _ in stack} & {"send", "wait"} == {"wait"}

    fake.turn(do.stream("old"), do.mark(), do.hang())
    with Command.open(fake.provider()) as command:
        ctrl_c(lambda: fake.reached() and waits_for_the_turn())
        with pytest.raises(KeyboardInterrupt):
            wait(command)
        assert [result.status for result in command.history] == ["interrupted"]
        assert [event.text for event in only(TextDeltaEvent | TextEvent, command.send("new"))] == ["echo: new"] * 2
    assert len(fake.launches) == 1


def test_a_ctrl_c_that_does_not_wake_the_main_thread_still_interrupts(fake, ctrl_c):
    def sleeps():
        return sys._current_frames()[threading.main_thread().ident].f_code.co_name == "sleep"

    fake.turn(do.mark(), do.hang())
    with Command.open(fake.provider()) as command:
        turn = command.send("hi")
        fake.await_mark()
        ctrl_c(sleeps, send=_thread.interrupt_main)
        with pytest.raises(KeyboardInterrupt):
            turn.result()
        assert turn.result().status == "interrupted"


def test_ctrl_c_during_start_up_reaps_the_child(fake, ctrl_c):
    fake.launch(do.mark(), do.hang())
    with Command.open(fake.provider()) as command:
        ctrl_c(fake.reached)
        with pytest.raises(KeyboardInterrupt):
            command.ask("hi")
        assert not is_running(fake.pids[0])
        assert command.ask("new").text == "echo: new"


def test_ctrl_c_in_a_handler_denies_and_interrupts(fake, ctrl_c):
    asked = threading.Event()
    fake.turn(do.ask(), do.hang())
    with Command.open(fake.provider(), on_permission=lambda _: asked.set() or threading.Event().wait(20)) as command:
        ctrl_c(asked.is_set)
        with pytest.raises(KeyboardInterrupt):
            command.ask("hi")
        assert command.turn.done
        assert command.ask("new").text == "echo: new"
    assert "allow" not in fake.behaviors


MAIN = "from activecli import AsyncCommand\nasync def main(): await AsyncCommand.open(provider).ask('hi')\n"


@pytest.mark.parametrize(
    "body",
    [
        "from activecli import Command\nCommand.open(provider).ask('hi')",
        MAIN + "import asyncio\nasyncio.run(main())",
        MAIN + "import trio\ntrio.run(main)",
    ],
    ids=["blocking", "asyncio", "trio"],
)
def test_ctrl_c_ends_a_script_and_its_stubborn_agent(fake, body):
    fake.turn(*STUBBORN)
    with script(fake, body) as host:
        Tools.until(fake.reached)
        host.send_signal(signal.SIGINT)
        _, stderr = host.communicate(timeout=30)
    assert stderr.strip().endswith("KeyboardInterrupt")
    assert "Warning" not in stderr
    assert not any(map(is_running, fake.pids + fake.grandchildren))


def test_a_script_that_forgets_to_close_exits_quietly_and_loads_no_event_loop(fake):
    fake.turn(do.say("done")).turn(do.grandchild(), do.ignore("signals", "eof"), do.say("x"), do.hang())
    body = (
        "from activecli import Command\n"
        "command = Command.open(provider)\n"
        "print(command.ask('one'), sorted({'asyncio', 'trio', 'anyio'} & set(sys.modules)))\n"
        "next(command.send('two'))"
    )
    with script(fake, body) as host:
        assert host.communicate(timeout=30) == ("done []\n", "")
    assert not any(map(is_running, fake.pids + fake.grandchildren))


def test_a_dropped_command_ends_its_process_but_its_turn_keeps_it_alive(fake):
    fake.turn(do.gate(), do.say("done"))
    turn = Command.open(fake.provider()).send("hi")
    gc.collect()
    fake.release()
    assert turn.result().text == "done"
    del turn
    gc.collect()
    Tools.until(lambda: not is_running(fake.pids[0]))


async def test_a_command_dropped_in_the_middle_of_a_turn_ends_its_process(fake):
    fake.turn(do.stream("a"), do.hang())
    async for _ in await AsyncCommand.open(fake.provider()).send("hi"):
        break
    gc.collect()
    await AsyncTools.until(lambda: not is_running(fake.pids[0]))


def run_asyncio(function, *args):
    return asyncio.run(function(*args))


@pytest.mark.parametrize("runs", [(run_asyncio, run_asyncio), (trio.run, trio.run), (run_asyncio, trio.run)])
def test_a_command_whose_loop_has_ended_resumes_in_a_new_process(fake, runs):
    command = AsyncCommand.open(fake.provider())
    for run in runs:
        assert run(command.ask, "hi").text == "echo: hi"
        assert not is_running(fake.pids[-1])
    assert fake.option("--resume") == fake.option("--session-id", 0)
    runs[0](command.aclose)


@pytest.mark.parametrize("run", [run_asyncio, trio.run])
def test_a_loop_that_ends_in_the_middle_of_a_turn_ends_the_tree(fake, run):
    async def leave_running():
        await command.send("one")
        await AsyncTools.until(fake.reached)

    fake.turn(*STUBBORN)
    command = AsyncCommand.open(fake.provider())
    run(leave_running)
    assert not any(map(is_running, fake.pids + fake.grandchildren))
    assert command.turn.done
    assert run(command.ask, "two").text == "echo: two"


def test_a_loop_that_is_run_one_call_at_a_time_keeps_its_process(fake):
    command = AsyncCommand.open(fake.provider())
    with asyncio.Runner() as runner:
        assert [runner.run(command.ask(prompt)).text for prompt in "ab"] == ["echo: a", "echo: b"]
        runner.run(command.aclose())
    assert len(fake.launches) == 1


def test_a_loop_without_subprocess_and_pipe_methods_will_do(fake):
    class Limited(asyncio.SelectorEventLoop):
        def refuse(self, *args, **kwargs):
            raise NotImplementedError

        subprocess_exec = subprocess_shell = connect_read_pipe = connect_write_pipe = add_signal_handler = refuse

    async def main():
        async with AsyncCommand.open(fake.provider()) as command:
            return await command.ask("hi")

    with asyncio.Runner(loop_factory=Limited) as runner:
        assert runner.run(main()).text == "echo: hi"


def test_searching_spawning_and_reading_attachments_happen_off_the_loop(fake, tmp_path):
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    body = f"""
import asyncio, threading
from activecli import AsyncCommand
def audit(event, args):
    if event == "subprocess.Popen" or (event in ("open", "os.scandir") and str(args[0]).endswith(("a.png", "node"))):
        print(event, threading.current_thread() is threading.main_thread())
async def main():
    async with AsyncCommand.open(provider) as command:
        await command.ask("hi", attachments=[{str(tmp_path / "a.png")!r}])
sys.addaudithook(audit)
asyncio.run(main())
"""
    with script(fake, body) as host:
        stdout, stderr = host.communicate(timeout=30)
    assert set(stdout.splitlines()) == {"open False", "os.scandir False", "subprocess.Popen False"}, stderr


async def test_the_blocking_twin_works_inside_a_running_loop(fake):
    with Command.open(fake.provider()) as command:
        assert command.ask("one").text == "echo: one"
        await AsyncTools.sleep(0)
        assert command.ask("two").text == "echo: two"
    assert len(fake.launches) == 1


def test_blocking_handlers_run_on_the_waiting_thread_and_between_turns_on_a_worker(fake):
    threads = []

    def handler(event):
        threads.append(threading.current_thread())
        event.approve()

    fake.turn(do.ask(), do.result(), do.gate(), do.ask())
    with Command.open(fake.provider(), on_permission=handler, background=True) as command:
        command.ask("hi")
        fake.release()
        Tools.until(lambda: fake.behaviors == ["allow", "allow"])
    assert [thread is threading.current_thread() for thread in threads] == [True, False]


def test_the_blocking_twin_refuses_an_async_handler(fake):
    async def handler(event):
        event.approve()

    fake.turn(do.ask())
    with (
        pytest.raises(TypeError, match="AsyncCommand"),
        Command.open(fake.provider(), on_permission=handler) as command,
    ):
        command.ask("hi")
    assert "allow" not in fake.behaviors


async def test_plain_handlers_run_on_the_loop_and_any_thread_may_answer(fake):
    threads = []

    def handler(event):
        event.defer()
        threads.extend([threading.current_thread(), threading.Timer(0.02, event.approve)])
        threads[1].start()

    fake.turn(do.ask())
    async with AsyncCommand.open(fake.provider(), on_permission=handler) as command:
        await command.ask("hi")
    assert (threads[0], fake.behaviors) == (threading.current_thread(), ["allow"])
