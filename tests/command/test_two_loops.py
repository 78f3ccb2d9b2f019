"""One `AsyncCommand` on two event loops, of which the one that started the CLI ends first."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import trio

from activecli import AsyncCommand, CliExitedError
from tests.support.fakes import do
from tests.support.leaks import is_running
from tests.support.twins import AsyncTools


@contextmanager
def runner(kind):
    """Runs a function on a loop. A "paused" loop returns and leaves its tasks as they are."""
    if kind == "paused":
        with asyncio.Runner() as paused:
            yield lambda function: paused.run(function())
    else:
        yield trio.run if kind == "trio" else lambda function: asyncio.run(function())


@pytest.mark.parametrize("sender", ["first", "second"])
@pytest.mark.parametrize(
    ("first", "second"), [("asyncio", "asyncio"), ("paused", "asyncio"), ("paused", "trio"), ("trio", "asyncio")]
)
def test_a_turn_fails_when_the_loop_of_its_process_ends(fake, first, second, sender):
    fake.turn(do.grandchild(), do.say("so far"), do.hang())
    seen = []
    command = AsyncCommand.open(fake.provider(), on_event=seen.append)
    started, waiting = threading.Event(), threading.Event()

    async def begin():
        await (command.send("go") if sender == "first" else command.start())
        started.set()
        await AsyncTools.until(lambda: waiting.is_set() and any(event.type == "text" for event in seen))

    async def wait():
        await AsyncTools.until(started.is_set)
        turn = command.turn or await command.send("go")
        await turn.next_event()
        waiting.set()
        with pytest.raises(CliExitedError, match="event loop") as raised:
            await turn.result()
        assert not any(map(is_running, fake.pids + fake.grandchildren))
        async with command:
            return raised.value.result.text, (await command.ask("next")).text

    with ThreadPoolExecutor() as pool, runner(first) as run_first, runner(second) as run_second:
        outcome = pool.submit(run_second, wait)
        run_first(begin)
        assert outcome.result(30) == ("so far", "echo: next")


def test_on_event_goes_on_when_the_loop_that_was_calling_it_stops(fake):
    seen, stuck = [], threading.Event()

    async def on_event(event):
        seen.append(event.type)
        if not stuck.is_set():
            stuck.set()
            await asyncio.Event().wait()

    async def begin():
        await command.send("go")
        await AsyncTools.until(lambda: stuck.is_set() and command.turn.done)

    async def finish():
        async with command:
            return await command.turn.result()

    command = AsyncCommand.open(fake.provider(), on_event=on_event)
    with runner("paused") as run:
        run(begin)
        assert trio.run(finish).text == "echo: go"
    assert seen[-1] == "result"


def test_a_loop_may_pause_while_nobody_on_another_waits(fake):
    async def look_and_stay():
        await command.wait_idle(0)
        looked.set()
        await AsyncTools.sleep(0.6)  # More than twice the time between two looks at the other loop.

    async def begin():
        await command.send("go")
        staying = pool.submit(trio.run, look_and_stay)
        await AsyncTools.until(looked.is_set)
        return staying

    fake.turn(do.gate(), do.say("done"))
    command, looked = AsyncCommand.open(fake.provider()), threading.Event()
    with ThreadPoolExecutor() as pool, runner("paused") as run:
        run(begin).result(30)
        fake.release()
        assert run(command.turn.result).text == "done"
        run(command.aclose)


def test_an_observer_that_came_first_notices_the_end_of_the_other_loop(fake):
    async def observe():
        async for event in events:
            seen.append(event.type)
            if event.type == "turn_failed":
                return event.error

    async def begin():
        await AsyncTools.until(lambda: command._state.changed.wakers)
        await command.send("go")
        await AsyncTools.until(lambda: "text" in seen)

    fake.turn(do.say("so far"), do.hang())
    command, seen = AsyncCommand.open(fake.provider()), []
    events = command.events()
    with ThreadPoolExecutor() as pool, runner("paused") as run:
        outcome = pool.submit(trio.run, observe)
        run(begin)
        assert isinstance(outcome.result(30), CliExitedError)
        assert not is_running(fake.pids[0])
