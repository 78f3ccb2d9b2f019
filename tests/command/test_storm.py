"""A seeded storm of cancellations, interrupts, stops and dropped handles. The leak fixture has the last word.

`STORM_SEEDS=200 pytest tests/command/test_storm.py` runs a longer one.
A seed fixes the actions and pauses, not the races.
"""

import asyncio
import contextlib
import gc
import os
import queue
import random
import signal
import threading
import time
from functools import partial

import anyio
import pytest

from activecli import AsyncCommand, Command
from activecli.testing import hang, run, say
from tests.support.agents import approve
from tests.support.hosts import guardians, working_in
from tests.support.twins import AsyncTools, Tools

SEEDS = range(int(os.environ.get("STORM_SEEDS", "1")))
ROUNDS = 12
PAUSES = 0, 0, 0.001, 0.005, 0.02, 0.08, 0.2, 0.4
PROMPTS = "!talk", "!stall", "!work"


def model(request):
    if "!work" in request.text:
        return run("nohup sleep 300 > /dev/null 2>&1 & sleep 300")
    return hang("partial") if "!stall" in request.text else say("answer")


@pytest.fixture
def stage(agent_script, project):
    agent_script.default = lambda request: say("calm") if "!calm" in request.text else model(request)
    options = {"working_dir": project, "permissions": "ask-before-edit", "on_permission": approve}
    return agent_script.provider().replace(kill_grace=0.5), options


async def cancel_after(pause, function, repeat):
    if not repeat:
        with anyio.move_on_after(pause):
            await function()
        return
    task = asyncio.ensure_future(function())
    await asyncio.sleep(pause)
    while task.cancel():
        await asyncio.sleep(0.001)
    with contextlib.suppress(asyncio.CancelledError):
        await task


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_storm_on_a_loop_leaves_nothing(stage, project, runtime, seed):
    provider, options = stage

    async def storm(dice):
        command = AsyncCommand.open(provider, **options)
        for _ in range(ROUNDS):
            prompt, pause, repeat = dice.choice(PROMPTS), dice.choice(PAUSES), dice.random() < 0.5
            cancel = partial(cancel_after, repeat=repeat and runtime == "asyncio")
            action = dice.choice(["cancel", "cancel", "interrupt", "stop", "aclose", "drop"])
            if action == "cancel":
                await cancel(pause, partial(command.ask, prompt))
            else:
                await command.send(prompt)
                await anyio.sleep(pause)
                if action != "drop":
                    await cancel(dice.choice(PAUSES), getattr(command, action))
                if action in ("aclose", "drop"):
                    command = AsyncCommand.open(provider, **options)
                else:
                    await command.interrupt()
            assert command.turn is None or command.turn.done
        async with command:
            return (await command.ask("!calm")).text

    storms = [partial(storm, random.Random(f"{runtime} {seed} {number}")) for number in range(3)]
    assert await AsyncTools.gather(*storms) == ["calm"] * 3
    gc.collect()
    await AsyncTools.until(lambda: not working_in(project) and not guardians(os.getpid()))


@contextlib.contextmanager
def ctrl_c_after(pause):
    """One real SIGINT, at whatever line the block has reached. A block that ends sooner waits for it."""
    main = threading.get_ident()
    go, sent = threading.Event(), queue.SimpleQueue()

    def send():
        go.wait()
        time.sleep(pause)
        signal.pthread_kill(main, signal.SIGINT)
        sent.put(None)

    thread = threading.Thread(target=send)
    thread.start()

    def press(function):
        try:
            go.set()
            function()
            sent.get()  # Python drops an interrupt that lands in a finaliser, so this may return.
            time.sleep(0.001)
        except KeyboardInterrupt:
            pass

    yield press
    thread.join()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # that dropped interrupt
@pytest.mark.parametrize("seed", SEEDS)
def test_a_storm_of_ctrl_c_leaves_nothing(stage, project, seed, request):
    provider, options = stage
    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    )
    dice = random.Random(seed)
    command = Command.open(provider, **options)
    for _ in range(2 * ROUNDS):
        prompt, pause = dice.choice(PROMPTS), dice.choice(PAUSES)
        action = dice.choice(["ask", "ask", "interrupt", "stop", "close", "drop"])
        if action == "ask":
            with ctrl_c_after(pause) as press:
                press(partial(command.ask, prompt, timeout=30))
        else:
            command.send(prompt)
            time.sleep(pause)
            if action != "drop":
                with ctrl_c_after(dice.choice(PAUSES[:5])) as press:
                    press(getattr(command, action))
        if action in ("close", "drop"):
            command = Command.open(provider, **options)
        command.interrupt()
        assert command.turn is None or command.turn.done
    with command:
        assert command.ask("!calm").text == "calm"
    gc.collect()
    Tools.until(lambda: not working_in(project) and not guardians(os.getpid()))
