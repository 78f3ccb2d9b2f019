"""How a batch schedules its jobs, on the stand-in. What does not depend on the runtime is in `tests/batch`."""

from dataclasses import dataclass
from functools import partial
from itertools import count

import pytest

from activecli import AsyncBatch, ClosedError, DeadlineError, Job, TurnFailedError
from activecli.testing import answer, fail, hang, say
from tests.support.leaks import is_running
from tests.support.twins import AsyncTools


@dataclass
class Review:
    risk: int


async def collect(outcomes):
    return [outcome async for outcome in outcomes]  # noqa: C416, RUF100


@pytest.fixture
def pids():
    return []


@pytest.fixture
def open_batch(agent_script, project, pids):
    provider = agent_script.provider().replace(on_spawn=lambda pid, _: pids.append(pid))
    return partial(AsyncBatch, provider, working_dir=project)


async def test_each_job_ends_by_itself_and_a_second_batch_replays_the_successes(open_batch, agent_script, tmp_path):
    agent_script.route("slow", hang())
    agent_script.route("broken", fail(500))
    agent_script.default = answer({"risk": 3})
    jobs = [Job("slow", timeout=0.5), "broken", "fine"]

    async def source():
        for job in jobs:
            await AsyncTools.sleep(0)
            yield job

    async with open_batch(concurrency=3, journal=tmp_path / "journal") as batch:
        slow, broken, fine = await collect(batch.map(source(), output=Review, ordered=True))
    assert (type(slow.error), type(broken.error), fine.result.output) == (DeadlineError, TurnFailedError, Review(3))
    assert (slow.job, slow.result, broken.index, fine.error) == (jobs[0], None, 1, None)
    assert (batch.stats.done, batch.stats.failed, batch.stats.running) == (1, 2, 0)

    async with open_batch(journal=tmp_path / "journal") as batch:
        again = await collect(batch.map(jobs[1:], output=Review))
    assert [(one.index, one.replayed, one.result.output) for one in again] == [
        (1, True, Review(3)),
        (0, False, Review(3)),
    ]


async def test_endless_input_is_read_as_needed_and_leaving_ends_every_process(open_batch, agent_script, pids):
    agent_script.route("job 1.", say("quick"))
    agent_script.default = hang()
    numbers = count()
    async with open_batch(concurrency=2, warm=1) as batch:
        outcomes = batch.map(f"job {number}." for number in numbers)
        first = await anext(outcomes)
        await AsyncTools.until(lambda: len(agent_script.requests) == 3 and len(pids) == 4)
        assert (first.index, first.result.text, batch.stats.running) == (1, "quick", 2)
    assert next(numbers) == 4
    assert len(pids) == 4
    assert not any(map(is_running, pids))
    with pytest.raises(ClosedError):
        await anext(outcomes)
    with pytest.raises(ClosedError):
        batch.map(["more"])


async def test_a_warm_process_waits_for_its_place_and_goes_with_its_iterator(open_batch, agent_script, pids):
    agent_script.add(hang())
    async with open_batch(concurrency=1) as batch:
        outcomes = batch.map(["first", "second", "third"])

        async def read():
            return await collect(outcomes)

        async def close():
            await AsyncTools.until(lambda: len(pids) == 2 and agent_script.requests)
            await outcomes.aclose()

        assert await AsyncTools.gather(read, close) == [[], None]
        assert (len(agent_script.requests), len(pids), any(map(is_running, pids))) == (1, 2, False)
        assert [outcome.result.text async for outcome in batch.map(["the batch is still open"])] == ["ok"]
