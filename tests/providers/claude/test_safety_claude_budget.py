"""Claude Code's tokens and cost are known after each model call, so that a budget stops a turn."""

import pytest

from activecli import BudgetExceededError, BudgetTracker, Client, Command, UsageEvent
from activecli.claude import Session
from activecli.testing import answer, call, run, say
from tests.support.agents import of_type

pytestmark = pytest.mark.safety

SUBAGENT = call("Agent", description="d", prompt="look", subagent_type="general-purpose")


def tokens(events):
    return [event.usage.total_tokens for event in of_type(UsageEvent, events)]


def test_each_call_is_reported_also_in_a_subagent_and_after_a_resume(claude, agent_script, project):
    with Command.open(claude, working_dir=project) as command:
        for _ in range(2):
            agent_script.add(run("echo 1"), SUBAGENT, run("echo 2"), say("found"), say("done"))
            turn = command.send("go")
            events, result = list(turn), turn.result()
            assert tokens(events) == [110, 220, 330, 440, 550]
            costs = [event.cost_usd for event in of_type(UsageEvent, events)]
            assert costs == pytest.approx([result.cost_usd * calls / 5 for calls in range(1, 6)])
            assert result.cost_usd > 0
            assert tokens(command.send("a turn of one call")) == [110]
            command.stop()


@pytest.mark.parametrize("options", [{}, pytest.param({"bare": True}, marks=pytest.mark.thorough)])
def test_a_session_that_does_not_stream_is_stopped_too(claude, agent_script, project, options):
    agent_script.default = run("echo again")
    budget = BudgetTracker(max_tokens=300)
    with pytest.raises(BudgetExceededError) as caught:
        Session(Client(claude, working_dir=project), budget=budget, max_turns=20, **options).ask("go")
    assert len(agent_script.requests) in (3, 4)
    assert caught.value.result.usage.total_tokens >= 330


def test_a_subagent_that_runs_away_is_stopped(claude, agent_script, project):
    agent_script.add(SUBAGENT, *[run("echo again")] * 20)
    budget = BudgetTracker(max_tokens=300)
    with Command.open(claude, working_dir=project, budget=budget) as command, pytest.raises(BudgetExceededError):
        command.ask("go")
    assert len(agent_script.requests) in (3, 4)


@pytest.mark.thorough
def test_a_turn_that_a_hook_keeps_going_is_stopped(claude, agent_script, project):
    provider = claude.replace(hooks={"Stop": lambda _: {"decision": "block", "reason": "Go on."}})
    agent_script.default = say("one more reply", gap=0.05)
    budget = BudgetTracker(max_tokens=300)
    with Command.open(provider, working_dir=project, budget=budget) as command, pytest.raises(BudgetExceededError):
        command.ask("go")
    assert len(agent_script.requests) in (3, 4)


def test_a_typed_answer_that_crosses_the_limit_is_kept(claude, agent_script, project):
    agent_script.add(run("echo 1"), answer(42))
    with Command.open(claude, working_dir=project, budget=BudgetTracker(max_tokens=200)) as command:
        assert command.ask("go", output=int).output == 42


@pytest.mark.thorough
def test_a_budget_counts_the_first_turn_after_each_resume(claude, agent_script, project):
    with Command.open(claude, working_dir=project) as command:
        price = command.ask("go").cost_usd
    with Command.open(claude, working_dir=project, budget=BudgetTracker(max_usd=2.5 * price)) as command:
        for _ in range(3):
            assert command.ask("go").cost_usd == pytest.approx(price)
            command.stop()
        with pytest.raises(BudgetExceededError):
            command.ask("go")
