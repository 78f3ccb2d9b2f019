"""`Session`, `DuplexSession` and `Conversation`."""

import os
import signal
from typing import TypedDict

import pytest

from activecli import (
    AsyncClient,
    BudgetExceededError,
    BudgetTracker,
    CliExitedError,
    ClosedError,
    OutputLimitError,
    RateLimitError,
    ResultEvent,
    ResumeError,
    TextDeltaEvent,
    TurnFailedError,
    TurnInFlightError,
    UnsupportedError,
)
from activecli.claude import AsyncConversation, AsyncDuplexSession, AsyncSession, QueryCommand
from activecli.host import CliRegistry
from activecli.testing import call, fail, hang, run, say
from tests.support.agents import of_type
from tests.support.fakes import do
from tests.support.twins import AsyncTools


class Counted(TypedDict):
    n: int


UNKNOWN = "22222222-2222-4222-8222-222222222222"


@pytest.fixture
def client(claude, project):
    return AsyncClient(claude, working_dir=project)


@pytest.fixture
def standin(agent_script, project):
    return AsyncClient(agent_script.provider(), working_dir=project)


@pytest.mark.runtimes("blocking")
async def test_a_session_resumes_each_turn_and_counts_each_cost_once(client, agent_script):
    agent_script.add(run("ls"), say("noted"))
    budget = BudgetTracker()
    session = AsyncSession(client, budget=budget, model="claude-haiku-4-5")
    assert (session.id, session.last_result, session.total_cost_usd) == (None, None, 0)
    first = await session.ask("the word is plum")
    second = await session.execute(QueryCommand("and?", resume=UNKNOWN, fork_session=True))
    assert CliRegistry().entries() == []
    assert session.id == first.session_id == second.session_id
    assert (session.history, session.total_turns, session.turns_without_usage) == ([first, second], 3, 0)
    assert first.cost_usd == pytest.approx(2 * second.cost_usd)
    assert session.total_cost_usd == budget.total_usd == pytest.approx(second.raw["total_cost_usd"])

    later = AsyncSession.resume(client, session.id)
    assert (later.id, later.history, later.total_cost_usd) == (session.id, [], 0)
    await (await later.send("still there?")).result()
    assert agent_script.requests[-1].transcript.count("the word is plum") == 1
    assert later.total_cost_usd == pytest.approx(second.cost_usd)


@pytest.mark.runtimes("asyncio")
async def test_a_conversation_keeps_one_process_through_requests_interrupts_and_compaction(
    client, agent_script, project
):
    agent_script.add(run("touch asked"), say("one two"), hang("wait"))
    session = AsyncDuplexSession(client, permission_mode="manual", on_permission=lambda event: event.defer())
    async with AsyncConversation(session) as conversation, session.subscribe() as events:
        turn = await conversation.send("go")
        pid = session.pid
        (request,) = await AsyncTools.until(lambda: session.pending_requests)
        assert session.respond_to_permission(request, True, updated_input={"command": "touch edited"})
        assert not session.respond_to_permission(request, False)
        first = await turn.result()
        await conversation.send("slowly")
        await AsyncTools.until(lambda: len(agent_script.requests) == 3)
        await conversation.interrupt()
        await conversation.compact(" keep the plums ")
        assert "keep the plums" in str(agent_script.summary_requests[-1])
        assert (session.pid, session.exit_status.state) == (pid, "running")
    seen = [event async for event in events]
    assert [path.name for path in project.iterdir()] == ["edited"]
    assert of_type(TextDeltaEvent, seen)[0].text == "one two"  # Partial messages were not asked for.
    assert [event.result for event in of_type(ResultEvent, seen)] == conversation.history
    assert [result.status for result in conversation.history] == ["completed", "interrupted", "completed"]
    assert (conversation.total_turns, conversation.session_id) == (3, first.session_id)
    assert conversation.total_cost_usd == pytest.approx(conversation.last.raw["total_cost_usd"])
    assert session.exit_status.state == "completed"


async def test_a_session_survives_failures_and_takes_one_turn_at_a_time(standin, agent_script):
    agent_script.add(say("hello"), fail(400), hang())
    session = AsyncSession(standin)
    with pytest.raises(ResumeError):
        await session.ask("go", resume=UNKNOWN)
    assert session.id is None
    first = await session.ask("go")
    with pytest.raises(TurnFailedError):
        await (await session.send("fail")).result()
    async with await session.send("slowly"):
        with pytest.raises(TurnInFlightError):
            await session.ask("too soon")
    assert session.id == first.session_id
    assert [result.status for result in session.history] == ["completed", "interrupted"]


@pytest.mark.runtimes("trio", "blocking")
@pytest.mark.thorough
@pytest.mark.runtimes("blocking")
async def test_a_compaction_that_fails_raises_and_leaves_nothing_in_the_next(client, agent_script):
    async with AsyncDuplexSession(client) as session:
        with pytest.raises(TurnFailedError, match="No messages"):
            await session.compact()
        await session.ask("one")
        await session.ask("two")
        for status, kind in (429, RateLimitError), (500, TurnFailedError):
            agent_script.summarize(fail(status))
            with pytest.raises(kind) as caught:
                await session.compact()
            assert (caught.value.status, caught.value.retryable) == (status, True)
        agent_script.summarize(say("a summary"))
        assert (await session.compact()).text == ""


async def test_a_task_is_listed_until_an_update_ends_it(fake, project):
    fake.turn(
        do.system("background_tasks_changed", tasks=[{"task_id": "t", "description": "build"}]),
        do.result(),
        do.gate(),
        do.system("task_updated", task_id="t", patch={"status": "completed"}),
    )
    async with AsyncDuplexSession(AsyncClient(fake.provider(), working_dir=project), background=True) as session:
        await session.ask("go")
        assert (await session.wait_idle(0), session.background_tasks) == (False, {"t": "build"})
        fake.release()
        assert (await session.wait_idle(20), session.background_tasks) == (True, {})


async def test_a_turns_type_replaces_the_sessions_schema(standin, agent_script):
    agent_script.add(call("StructuredOutput", n=7))
    session = AsyncSession(standin, json_schema={"type": "object", "required": ["other"]})
    assert (await session.ask("go", output=Counted)).output == {"n": 7}


async def test_a_session_that_could_not_resume_is_refused(standin):
    with pytest.raises(UnsupportedError, match="no_session_persistence"):
        AsyncSession(standin, no_session_persistence=True)


async def test_the_stand_in_has_only_the_tools_that_were_chosen(standin, agent_script, project):
    agent_script.add(run("touch a"))
    result = await standin.execute(QueryCommand("go", tools=["Read"], permissions="auto-edit"))
    assert agent_script.requests[0].tool_names == ["Read"]
    assert (result.tool_calls[0].is_error, (project / "a").exists()) == (True, False)


async def test_the_stand_in_drops_a_steering_message_with_its_turn(standin, agent_script):
    agent_script.add(hang("so far"), say("next"))
    async with AsyncDuplexSession(standin) as session:
        turn = await session.send("go")
        await AsyncTools.until(lambda: agent_script.requests)
        await turn.steer("and this")
        await turn.interrupt()
        assert (await session.ask("again")).text == "next"
    assert "and this" not in agent_script.requests[-1].transcript


async def test_one_budget_stops_a_session_and_a_conversation(standin, agent_script):
    budget = BudgetTracker(max_usd=0.0009)
    session = AsyncSession(standin, budget=budget)
    async with AsyncConversation(AsyncDuplexSession(standin), budget=budget) as conversation:
        for each in session, conversation:
            await each.ask("go")
        for each in session, conversation, conversation.session:
            with pytest.raises(BudgetExceededError):
                await each.ask("more")
        with pytest.raises(ValueError, match="another budget"):
            AsyncConversation(conversation.session, budget=BudgetTracker())
    assert (len(agent_script.requests), session.total_turns, conversation.total_turns) == (2, 1, 1)


async def test_observers_learn_of_a_crash_and_the_next_turn_resumes(standin, agent_script):
    async with AsyncDuplexSession(standin) as session:
        assert session.exit_status.state == "not-started"
        first = await session.ask("the word is plum")
        assert (await session.wait_for_exit(0)).state == "running"
        os.kill(session.pid, signal.SIGTERM)
        one, other = await AsyncTools.gather(session.wait_for_exit, session.wait_for_exit)
        assert one == other
        assert (one.state, type(one.error), session.is_alive) == ("failed", CliExitedError, False)
        assert (await session.ask("and?")).session_id == first.session_id
        assert "plum" in agent_script.requests[-1].transcript
    with pytest.raises(ClosedError):
        await session.ask("closed")


@pytest.mark.runtimes("asyncio", "blocking")
@pytest.mark.parametrize("limit", [{"max_turn_bytes": 20_000}, {"max_turn_events": 60}])
async def test_turn_limits_start_afresh_each_turn(standin, agent_script, limit):
    agent_script.add(*[say("word " * 20)] * 4, say("word " * 200))
    async with AsyncDuplexSession(standin, include_partial_messages=True, **limit) as session:
        for _ in range(4):
            await session.ask("short")
        with pytest.raises(OutputLimitError) as caught:
            await session.ask("long")
        assert caught.value.option in limit
        assert session.exit_status.state == "failed"
