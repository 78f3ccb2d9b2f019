"""Warm processes in a batch, a web service and the framework tools, and in a program that is killed."""

import pytest

from activecli import AsyncPool, Batch, Pool
from activecli.integrations._delegate import Delegate
from activecli.integrations.web import Conversations
from tests.support.fakes import do
from tests.support.hosts import host
from tests.support.leaks import is_running
from tests.support.twins import AsyncTools, Tools


def test_a_batchs_warm_process_is_replaced_if_the_job_before_it_changed_the_settings(fake, project):
    fake.turn(do.ask(), do.say("first"))

    def change(event):
        Tools.until(lambda: len(fake.controls) == 2)
        (project / "CLAUDE.md").write_text("New notes")
        event.approve()

    with Batch(fake.provider(), concurrency=1, working_dir=project, on_permission=change) as batch:
        assert [one.result.text for one in batch.map(["a", "b"], ordered=True)] == ["first", "echo: b"]
    assert len(fake.pids) == 3


@pytest.mark.parametrize("stored", [False, True])
async def test_a_services_new_conversation_gets_a_warm_process_whose_requests_wait(fake, project, stored):
    fake.turn(do.ask(), do.say("done"))
    chats = Conversations(fake.provider(), warm=1, working_dir=project, store={} if stored else None)
    async with chats.lifespan():
        await AsyncTools.until(lambda: fake.pids)
        command = chats[chats.open(timeout=600)]
        turn = await command.send("go")
        [request] = (await AsyncTools.until(lambda: command.pending_requests)).values()
        request.approve()
        assert ((await turn.result()).text, command.pid) == ("done", fake.pids[0])
        await AsyncTools.until(lambda: len(fake.pids) == 2)
    assert not any(map(is_running, fake.pids))


@pytest.mark.runtimes("asyncio")
@pytest.mark.parametrize("kind", [Pool, AsyncPool])
async def test_each_call_of_a_tool_takes_a_process_from_its_pool(fake, project, kind):
    pool = kind(fake.provider(), warm=1, working_dir=project)
    try:
        await AsyncTools.until(lambda: pool.ready)
        result = await Delegate(pool, "coder", None, None, {"timeout": 600}).arun("hi")
        assert (result.text, result.session_id) == ("echo: hi", fake.option("--session-id", 0))
        assert not is_running(fake.pids[0])
    finally:
        pool.close() if kind is Pool else await pool.aclose()


def test_a_killed_program_leaves_no_warm_process(fake, project):
    body = "from activecli import Pool; pool = Pool(provider); print(pool.wait_ready(), flush=True); input()"
    with host(fake.provider(), body, project) as program:
        assert program.stdout.readline() == "True\n"
        assert [is_running(pid) for pid in fake.pids] == [True, True]
        program.kill()
        Tools.until(lambda: not any(map(is_running, fake.pids)))
