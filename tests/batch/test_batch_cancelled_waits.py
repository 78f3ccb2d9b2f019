"""An asynchronous source, and waits for an outcome that are given up."""

import asyncio

import anyio
import pytest

from activecli import AsyncBatch, ClosedError
from tests.support.twins import AsyncTools


@pytest.mark.parametrize("journal", [None, "run.jsonl"])
async def test_a_cancelled_wait_drops_no_job(fake, project, journal):
    cancelled, seen = 0, []

    async def slow():
        for number in range(5):
            before = cancelled
            await AsyncTools.until(lambda before=before: cancelled > before)
            yield str(number)

    async with AsyncBatch(fake.provider(), working_dir=project, journal=journal and project / journal) as batch:
        outcomes, outcome = batch.map(slow()), True
        while outcome:
            with anyio.move_on_after(0.003) as scope:
                if outcome := await anext(outcomes, None):
                    seen.append(outcome.unwrap().text)
            cancelled += scope.cancelled_caught
    assert sorted(seen) == [f"echo: {number}" for number in range(5)]


async def test_a_waiting_source_holds_back_no_outcome_and_is_cancelled_at_close(fake, project):
    ended = []

    async def source():
        try:
            yield "only"
            await anyio.sleep_forever()
        finally:
            ended.append(True)

    async with AsyncBatch(fake.provider(), working_dir=project) as batch:
        outcomes = batch.map(source())
        assert (await anext(outcomes)).unwrap().text == "echo: only"
    assert ended


@pytest.mark.runtimes("asyncio")
async def test_a_source_that_awaits_a_cancelled_future_fails_after_its_jobs(fake, project):
    async def source():
        yield "only"
        (future := asyncio.Future()).cancel()
        await future

    async with AsyncBatch(fake.provider(), working_dir=project) as batch:
        outcomes = batch.map(source())
        assert (await anext(outcomes)).ok
        with pytest.raises(RuntimeError, match="CancelledError"):
            await anext(outcomes)


def test_outcomes_whose_loop_has_ended_do_not_pass_for_complete(fake, project):
    async def take():
        return await anext(outcomes)

    batch = AsyncBatch(fake.provider(), working_dir=project, concurrency=1, warm=0)
    outcomes = batch.map(["a", "b", "c"])
    assert asyncio.run(take()).ok
    with pytest.raises(ClosedError, match="event loop"):
        asyncio.run(take())
