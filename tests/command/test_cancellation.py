"""Cancellation, on asyncio and trio. The blocking twin's counterpart is Ctrl-C, in `test_hosts.py`."""

import asyncio
import contextlib

import anyio
import pytest
import trio

from activecli import AsyncCommand, PermissionRequestEvent, TextDeltaEvent, TextEvent
from tests.support.fakes import do, only
from tests.support.leaks import is_running
from tests.support.twins import AsyncTools


async def in_a_scope(function, condition):
    """Cancel by anyio's scope, which is trio's own on trio, and fires at every wait until it is left."""
    async with anyio.create_task_group() as group:
        group.start_soon(function)
        await AsyncTools.until(condition)
        group.cancel_scope.cancel()


async def once(function, condition, *, repeat=False):
    task = asyncio.ensure_future(function())
    await AsyncTools.until(condition)
    task.cancel()
    while repeat and task.cancel():
        await asyncio.sleep(0.001)
    with pytest.raises(asyncio.CancelledError):
        await task


async def repeatedly(function, condition):
    await once(function, condition, repeat=True)


ON_ASYNCIO = pytest.mark.runtimes("asyncio")
ABORTED = do.result(is_error=True, subtype="error_during_execution", terminal_reason="aborted_streaming")


@pytest.fixture(params=[in_a_scope, pytest.param(once, marks=ON_ASYNCIO), pytest.param(repeatedly, marks=ON_ASYNCIO)])
def cancel(request):
    """Calls a function and cancels it once a condition holds."""
    return request.param


async def assert_next_turn_is_clean(command):
    events = [event async for event in await command.send("next")]
    assert [event.text for event in only(TextDeltaEvent | TextEvent, events)] == ["echo: next"] * 2


async def test_cancelling_ask_ends_the_turn_before_it_propagates(fake, cancel):
    fake.turn(do.stream("a"), do.mark(), do.await_interrupt(), do.sleep(0.05), ABORTED)
    async with AsyncCommand.open(fake.provider()) as command:
        await cancel(lambda: command.ask("hi"), lambda: fake.reached() and command.turn)
        assert command.turn.done
        assert [result.status for result in command.history] == ["interrupted"]
        await assert_next_turn_is_clean(command)


async def test_cancelling_a_turns_block_interrupts_the_turn(fake, cancel):
    async def consume():
        async with await command.send("hi") as turn:
            async for _ in turn:
                pass

    fake.turn(do.stream("a"), do.mark(), do.hang())
    async with AsyncCommand.open(fake.provider()) as command:
        await cancel(consume, lambda: fake.reached() and command.turn)
        assert command.turn.done
        await assert_next_turn_is_clean(command)
    assert len(fake.launches) == 1


@pytest.mark.parametrize("wait", ["result", "next_event"])
async def test_cancelling_a_wait_leaves_the_turn_running(fake, cancel, wait):
    async def keep_waiting():
        while True:
            await getattr(turn, wait)()

    fake.turn(do.mark(), do.gate(), do.say("a", "b"))
    async with AsyncCommand.open(fake.provider()) as command:
        turn = await command.send("hi")
        await cancel(keep_waiting, fake.reached)
        fake.release()
        events = [event async for event in turn]
        assert [event.text for event in only(TextDeltaEvent, events)] == ["a", "b"]
        assert events[-1].result.status == "completed"


async def test_a_request_after_a_cancelled_result_still_goes_to_the_iterator(fake):
    fake.turn(do.gate(), do.ask())
    async with AsyncCommand.open(fake.provider()) as command:
        turn = await command.send("hi")
        with anyio.move_on_after(0.01):
            await turn.result()
        fake.release()
        async for event in turn:
            if isinstance(event, PermissionRequestEvent):
                event.approve()
    assert fake.behaviors == ["allow"]


@pytest.mark.parametrize("method", ["start", "send"])
async def test_a_cancelled_start_reaps_the_child_first(fake, cancel, method):
    fake.launch(do.ignore("signals"), do.mark(), do.hang())
    async with AsyncCommand.open(fake.provider()) as command:
        await cancel(getattr(command.set_message("kept"), method), fake.reached)
        assert not is_running(fake.pids[0])
        assert command.message == "kept"
        await assert_next_turn_is_clean(command)
    assert fake.prompts == ["next"]


async def test_a_send_cancelled_at_any_step_leaves_no_turn_running(fake):
    async with AsyncCommand.open(fake.provider()) as command:
        await command.start()
        for steps in range(8):
            async with anyio.create_task_group() as group:
                group.start_soon(command.ask, "x" * 200_000)
                for _ in range(steps):
                    await anyio.lowlevel.checkpoint()
                group.cancel_scope.cancel()
            await assert_next_turn_is_clean(command)


async def test_cancelling_the_commands_block_ends_a_stubborn_tree_first(fake, cancel):
    async def run():
        async with AsyncCommand.open(fake.provider()) as command:
            await (await command.send("hi")).result()

    fake.turn(do.grandchild(detached=True), do.ignore("signals", "eof", "interrupt"), do.mark(), do.hang())
    await cancel(run, fake.reached)
    assert not any(map(is_running, fake.pids + fake.grandchildren))


async def test_the_scope_that_started_a_command_does_not_own_it(fake):
    async with AsyncCommand.open(fake.provider()) as command:
        with anyio.CancelScope() as scope:
            await command.ask("one")
            scope.cancel()
        await assert_next_turn_is_clean(command)
    assert len(fake.launches) == 1


async def test_the_loops_own_timeout_passes_through_ask(fake, runtime):
    fake.turn(do.hang())
    async with AsyncCommand.open(fake.provider()) as command, contextlib.AsyncExitStack() as stack:
        await command.start()
        stack.enter_context(pytest.raises((TimeoutError, trio.TooSlowError)))
        if runtime == "trio":
            stack.enter_context(trio.fail_after(0.05))
        else:
            await stack.enter_async_context(asyncio.timeout(0.05))
        await command.ask("hi")
    assert [result.status for result in command.history] == ["interrupted"]


@pytest.mark.parametrize("cause", ["withdrawn", "interrupt", "stop", "aclose"])
async def test_a_handler_is_cancelled_with_its_request(fake, cause):
    steps = []

    async def wait_for_a_person(event):
        steps.append("asked")
        try:
            await anyio.sleep_forever()
        finally:
            steps.append("cancelled")

    fake.turn(do.propose(), do.gate(), do.withdraw(), do.hang())
    async with AsyncCommand.open(fake.provider(), on_permission=wait_for_a_person) as command:
        await command.send("hi")
        await AsyncTools.until(lambda: steps)
        if cause == "withdrawn":
            fake.release()
        else:
            await getattr(command, cause)()
        await AsyncTools.until(lambda: steps == ["asked", "cancelled"])
    assert "allow" not in fake.behaviors
