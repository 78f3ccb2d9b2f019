# Generated from tests/_async/test_claude_sessions.py by build_sync.py. Do not edit.
"""`Session`, `DuplexSession` and `Conversation`."""

import os
import signal
from typing import TypedDict

import pytest

from activecli import (
    BudgetExceededError,
    BudgetTracker,
    Client,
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
from activecli.claude import Conversation, DuplexSession, QueryCommand, Session
from activecli.host import CliRegistry
from activecli.testing import call, fail, hang, run, say
from tests.support.agents import of_type
from tests.support.fakes import do
from tests.support.twins import Tools


class Counted(TypedDict):
    n: int


UNKNOWN = "22222222-2222-4222-8222-222222222222"


@pytest.fixture
def client(claude, project):
    return Client(claude, working_dir=project)


@pytest.fixture
def standin(agent_script, project):
    return Client(agent_script.provider(), working_dir=project)


@pytest.mark.runtimes("blocking")
def test_a_session_resumes_each_turn_and_counts_each_cost_once(client, agent_script):
    agent_script.add(run("ls"), say("noted"))
    budget = BudgetTracker()
    session = Session(client, budget=budget, model="claude-haiku-4-5")
    assert (session.id, session.last_result, session.total_cost_usd) == (None, None, 0)
    first = session.ask("the word is plum")
    second = session.execute(QueryCommand("and?", resume=UNKNOWN, fork_session=True))
    assert CliRegistry().entries() == []
    assert session.id == first.session_id == second.session_id
    assert (session.history, session.total_turns, session.turns_without_usage) == ([first, second], 3, 0)
    assert first.cost_usd == pytest.approx(2 * second.cost_usd)
    assert session.total_cost_usd == budget.total_usd == pytest.approx(second.raw["total_cost_usd"])

    later = Session.resume(client, session.id)
    assert (later.id, later.history, later.total_cost_usd) == (session.id, [], 0)
    (later.send("still there?")).result()
    assert agent_script.requests[-1].transcript.count("the word is plum") == 1
    assert later.total_cost_usd == pytest.approx(second.cost_usd)


@pytest.mark.runtimes("asyncio")
def test_a_conversation_keeps_one_process_through_requests_interrupts_and_compaction(
    client, agent_script, project
):
    agent_script.add(run("touch asked"), say("one two"), hang("wait"))
    session = DuplexSession(client, permission_mode="manual", on_permission=lambda event: event.defer())
    with Conversation(session) as conversation, session.subscribe() as events:
        turn = conversation.send("go")
        pid = session.pid
        (request,) = Tools.until(lambda: session.pending_requests)
        assert session.respond_to_permission(request, True, updated_input={"command": "touch edited"})
        assert not session.respond_to_permission(request, False)
        first = turn.result()
        conversation.send("slowly")
        Tools.until(lambda: len(agent_script.requests) == 3)
        conversation.interrupt()
        conversation.compact(" keep the plums ")
        assert "keep the plums" in str(agent_script.summary_requests[-1])
        assert (session.pid, session.exit_status.state) == (pid, "running")
    seen = [event for event in events]
    assert [path.name for path in project.iterdir()] == ["edited"]
    assert of_type(TextDeltaEvent, seen)[0].text == "one two"  # Partial messages were not asked for.
    assert [event.result for event in of_type(ResultEvent, seen)] == conversation.history
    assert [result.status for result in conversation.history] == ["completed", "interrupted", "completed"]
    assert (conversation.total_turns, conversation.session_id) == (3, first.session_id)
    assert conversation.total_cost_usd == pytest.approx(conversation.last.raw["total_cost_usd"])
    assert session.exit_status.state == "completed"


def test_a_session_survives_failures_and_takes_one_turn_at_a_time(standin, agent_script):
    agent_script.add(say("hello"), fail(400), hang())
    session = Session(standin)
    with pytest.raises(ResumeError):
        session.ask("go", resume=UNKNOWN)
    assert session.id is None
    first = session.ask("go")
    with pytest.raises(TurnFailedError):
        (session.send("fail")).result()
    with session.send("slowly"):
        with pytest.raises(TurnInFlightError):
            session.ask("too soon")
    assert session.id == first.session_id
    assert [result.status for result in session.history] == ["completed", "interrupted"]


@pytest.mark.runtimes("trio", "blocking")
@pytest.mark.thorough
@pytest.mark.runtimes("blocking")
def test_a_compaction_that_fails_raises_and_leaves_nothing_in_the_next(client, agent_script):
    with DuplexSession(client) as session:
        with pytest.raises(TurnFailedError, match="No messages"):
            session.compact()
        session.ask("one")
        session.ask("two")
        for status, kind in (429, RateLimitError), (500, TurnFailedError):
            agent_script.summarize(fail(status))
            with pytest.raises(kind) as caught:
                session.compact()
            assert (caught.value.status, caught.value.retryable) == (status, True)
        agent_script.summarize(say("a summary"))
        assert (session.compact()).text == ""


def test_a_task_is_listed_until_an_update_ends_it(fake, project):
    fake.turn(
        do.system("background_tasks_changed", tasks=[{"task_id": "t", "description": "build"}]),
        do.result(),
        do.gate(),
        do.system("task_updated", task_id="t", patch={"status": "completed"}),
    )
    with DuplexSession(Client(fake.provider(), working_dir=project), background=True) as session:
        session.ask("go")
        assert (session.wait_idle(0), session.background_tasks) == (False, {"t": "build"})
        fake.release()
        assert (session.wait_idle(20), session.background_tasks) == (True, {})


def test_a_turns_type_replaces_the_sessions_schema(standin, agent_script):
    agent_script.add(call("StructuredOutput", n=7))
    session = Session(standin, json_schema={"type": "object", "required": ["other"]})
    assert (session.ask("go", output=Counted)).output == {"n": 7}


def test_a_session_that_could_not_resume_is_refused(standin):
    with pytest.raises(UnsupportedError, match="no_session_persistence"):
        Session(standin, no_session_persistence=True)


def test_the_stand_in_has_only_the_tools_that_were_chosen(standin, agent_script, project):
    agent_script.add(run("touch a"))
    result = standin.execute(QueryCommand("go", tools=["Read"], permissions="auto-edit"))
    assert agent_script.requests[0].tool_names == ["Read"]
    assert (result.tool_calls[0].is_error, (project / "a").exists()) == (True, False)


def test_the_stand_in_drops_a_steering_message_with_its_turn(standin, agent_script):
    agent_script.add(hang("so far"), say("next"))
    with DuplexSession(standin) as session:
        turn = session.send("go")
        Tools.until(lambda: agent_script.requests)
        turn.steer("and this")
        turn.interrupt()
        assert (session.ask("again")).text == "next"
    assert "and this" not in agent_script.requests[-1].transcript


def test_one_budget_stops_a_session_and_a_conversation(standin, agent_script):
    budget = BudgetTracker(max_usd=0.0009)
    session = Session(standin, budget=budget)
    with Conversation(DuplexSession(standin), budget=budget) as conversation:
        for each in session, conversation:
            each.ask("go")
        for each in session, conversation, conversation.session:
            with pytest.raises(BudgetExceededError):
                each.ask("more")
        with pytest.raises(ValueError, match="another budget"):
            Conversation(conversation.session, budget=BudgetTracker())
    assert (len(agent_script.requests), session.total_turns, conversation.total_turns) == (2, 1, 1)


def test_observers_learn_of_a_crash_and_the_next_turn_resumes(standin, agent_script):
    with DuplexSession(standin) as session:
        assert session.exit_status.state == "not-started"
        first = session.ask("the word is plum")
        assert (session.wait_for_exit(0)).state == "running"
        os.kill(session.pid, signal.SIGTERM)
        one, other = Tools.gather(session.wait_for_exit, session.wait_for_exit)
        assert one == other
        assert (one.state, type(one.error), session.is_alive) == ("failed", CliExitedError, False)
        assert (session.ask("and?")).session_id == first.session_id
        assert "plum" in agent_script.requests[-1].transcript
    with pytest.raises(ClosedError):
        session.ask("closed")


@pytest.mark.runtimes("asyncio", "blocking")
@pytest.mark.parametrize("limit", [{"max_turn_bytes": 20_000}, {"max_turn_events": 60}])
def test_turn_limits_start_afresh_each_turn(standin, agent_script, limit):
    agent_script.add(*[say("word " * 20)] * 4, say("word " * 200))
    with DuplexSession(standin, include_partial_messages=True, **limit) as session:
        for _ in range(4):
            session.ask("short")
        with pytest.raises(OutputLimitError) as caught:
            session.ask("long")
        assert caught.value.option in limit
        assert session.exit_status.state == "failed"
