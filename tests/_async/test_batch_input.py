"""A batch reads its input apart from its outcomes."""

import queue
import sqlite3
import threading
import time
from contextlib import closing

import pytest

from activecli import AsyncBatch
from tests.support.twins import AsyncTools


async def test_a_source_that_waits_holds_back_no_outcome(fake, project):
    jobs, seen = queue.SimpleQueue(), []
    jobs.put("0")
    async with AsyncBatch(fake.provider(), working_dir=project) as batch:
        async for outcome in batch.map(iter(jobs.get, None)):
            seen.append(outcome.unwrap().text)
            jobs.put(str(len(seen)) if len(seen) < 3 else None)
    assert seen == ["echo: 0", "echo: 1", "echo: 2"]


async def test_a_batch_closes_while_its_source_waits_and_says_what_came_too_late(fake, project, caplog):
    jobs = queue.SimpleQueue()
    jobs.put("first")
    asked = []

    def source():
        while True:
            asked.append(True)
            yield jobs.get()

    async with AsyncBatch(fake.provider(), working_dir=project) as batch:
        async for _ in batch.map(source()):
            await AsyncTools.until(lambda: len(asked) == 2)
            break
    jobs.put("late")
    await AsyncTools.until(lambda: "is not run" in caplog.text)
    assert (fake.prompts, len(asked)) == (["first"], 2)


async def test_one_thread_reads_a_source_no_further_ahead_than_the_window(fake, project):
    threads = []

    def source():
        while True:
            threads.append(threading.get_ident())
            yield "go"

    async with AsyncBatch(fake.provider(), working_dir=project, concurrency=2, warm=1) as batch:
        outcomes = batch.map(source())
        await anext(outcomes)
        await AsyncTools.until(lambda: batch.stats.done == 4)
        assert (len(threads), len(set(threads))) == (4, 1)


@pytest.mark.parametrize("shape", ["expression", "function", "map", "method", "helper"])
async def test_a_sqlite_query_can_be_the_source(fake, project, shape):
    query = "select 'a' union all select 'b' union all select 'c'"

    def rows():
        for (text,) in database.execute(query):
            yield text

    class Store:
        def rows(self):
            yield from map("".join, self.database.execute(query))

    def row(number):
        return database.execute(query).fetchall()[number][0]

    with closing(sqlite3.connect(":memory:")) as database:
        (store := Store()).database = database
        jobs = {
            "method": store.rows(),
            "helper": (row(number) for number in range(3)),
            "expression": (text for (text,) in database.execute(query)),
            "function": rows(),
            "map": map("".join, database.execute(query)),
        }[shape]
        async with AsyncBatch(fake.provider(), working_dir=project, concurrency=1) as batch:
            texts = [outcome.unwrap().text async for outcome in batch.map(jobs, ordered=True)]
    assert texts == ["echo: a", "echo: b", "echo: c"]


async def test_a_waiting_source_may_use_a_connection_that_allows_other_threads(fake, project):
    jobs = queue.SimpleQueue()
    jobs.put("a")
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as database:
        source = (database.execute("select ?", [text]).fetchone()[0] for text in iter(jobs.get, None))
        async with AsyncBatch(fake.provider(), working_dir=project) as batch:
            async for _ in batch.map(source):
                jobs.put(None)
    assert fake.prompts == ["a"]


async def test_a_generator_can_be_closed_after_its_batch(fake, project):
    reading = threading.Event()

    def source():
        yield "first"
        reading.set()
        time.sleep(0.2)
        yield "second"

    with closing(source()) as jobs:
        async with AsyncBatch(fake.provider(), working_dir=project, concurrency=1, warm=0) as batch:
            await anext(outcomes := batch.map(jobs))
            await AsyncTools.until(reading.is_set)
            await outcomes.aclose()
    assert jobs.gi_frame is None
