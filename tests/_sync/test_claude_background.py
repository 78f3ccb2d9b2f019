# Generated from tests/_async/test_claude_background.py by build_sync.py. Do not edit.
"""Subagents and background commands on Claude Code."""

import threading

import pytest

from activecli import BudgetTracker, ToolCallEvent
from activecli.testing import call, run, say
from tests.support.agents import SLEEPER, approve, of_type, sleeper_pid
from tests.support.leaks import is_running
from tests.support.twins import Tools

DELEGATE = call("Agent", description="job", prompt="SUBTASK", subagent_type="general-purpose")


@pytest.fixture
def gate():
    """Holds the subagent's first reply back until it is set."""
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def delegating(agent_script, gate):
    """A model that hands the work to a subagent. The two agents' requests may come in any order."""

    def reply(request):
        if "delegate this" not in request.transcript:
            gate.wait(30)
            return say("subagent done") if request.tool_results else run("touch by-subagent")
        if "delegate this" in request.text:
            return DELEGATE
        if "a new question" in request.text:
            return say("a new answer")
        return say("all finished") if "subagent done" in request.transcript else say("launched")

    agent_script.add(*[reply] * 12)


@pytest.mark.usefixtures("delegating")
def test_a_turn_waits_for_its_subagents(open_claude, project, gate):
    gate.set()
    with open_claude(permissions="ask-before-edit", on_permission=approve) as command:
        events = [event for event in command.send("delegate this")]
        assert (project / "by-subagent").exists()
        assert command.wait_idle(timeout=0)

    assert [result.text for result in command.history] == ["all finished"]
    calls = of_type(ToolCallEvent, events)
    assert [(event.name, event.agent_id is None) for event in calls] == [("Agent", True), ("Bash", False)]


@pytest.mark.usefixtures("delegating")
def test_background_work_outlives_the_turn_and_reports_as_its_own(open_claude, project, gate):
    budget = BudgetTracker()
    options = {"permissions": "ask-before-edit", "on_permission": approve, "budget": budget}
    with open_claude(background=True, **options) as command:
        assert (command.ask("delegate this")).text == "launched"
        assert command.wait_idle(timeout=0.05) is False
        assert list(command.background_tasks.values()) == ["job"]

        gate.set()
        assert command.wait_idle(timeout=30)
        assert command.background_tasks == {}
        assert (project / "by-subagent").exists()
        command.ask("a new question")

    assert [(result.origin, result.text) for result in command.history] == [
        ("user", "launched"),
        ("agent", "all finished"),
        ("user", "a new answer"),
    ]
    assert budget.total_usd == pytest.approx(sum(result.cost_usd for result in command.history))


def test_by_default_no_tool_can_start_work_that_outlives_the_turn(open_claude, agent_script):
    agent_script.add(
        call("Monitor", command="sleep 300", description="watch", timeout_ms=60000, persistent=False),
        call("Workflow", script='export const meta = {name: "w", description: "d"}\nreturn await agent("SUBTASK")'),
        call("CronCreate", cron="* * * * *", prompt="again"),
    )
    with open_claude(permissions="ask-before-edit", on_permission=approve) as command:
        result = command.ask("keep an eye on it")
        assert command.wait_idle(timeout=0)
    assert [one.is_error for one in result.tool_calls] == [True] * 3
    assert [one.name for one in result.denials] == ["Monitor"]


def test_an_interrupt_between_turns_ends_a_background_command(open_claude, agent_script, project):
    agent_script.add(call("Bash", command=SLEEPER, run_in_background=True), say("started"))
    with open_claude(background=True, permissions="ask-before-edit", on_permission=approve) as command:
        command.ask("start a job")
        pid = Tools.until(lambda: sleeper_pid(project))
        command.interrupt()
        assert command.wait_idle(timeout=30)
        Tools.until(lambda: not is_running(pid))


def test_a_prompt_sent_during_a_follow_up_turn_gets_its_own_answer(open_claude, agent_script, project, gate):
    def follow_up(request):
        gate.wait(30)
        return say("the job ended")

    job = call("Bash", command="until [ -e go ]; do sleep 0.02; done", run_in_background=True)
    agent_script.add(job, say("started"), follow_up, say("its own"))
    with open_claude(background=True, permissions="ask-before-edit", on_permission=approve) as command:
        command.ask("start a job")
        assert command.wait_idle(timeout=0.05) is False
        (project / "go").touch()
        Tools.until(lambda: len(agent_script.requests) == 3)

        def release():
            Tools.sleep(0.1)
            gate.set()

        result, _ = Tools.gather(lambda: command.ask("something else"), release)

    assert result.text == "its own"
    assert [(result.origin, result.text) for result in command.history][1:] == [
        ("agent", "the job ended"),
        ("user", "its own"),
    ]
