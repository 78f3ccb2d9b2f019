"""Trust, permissions and budgets at their defaults, judged by the disk and by what the model was sent."""

import os

import pytest

from activecli import Batch, BudgetExceededError, BudgetTracker, Command, UsageEvent
from activecli.testing import run, say, write
from activecli.testing._conformance.helpers import of_type
from activecli.testing._conformance.needs import needs
from activecli.testing._conformance.strangers import knows_the_notes


@pytest.mark.parametrize("worktree", [False, True])
@needs("trust_project")
def test_a_batch_follows_the_same_trust(provider, agent_script, project, ran, worktree):
    with Batch(provider, working_dir=project, worktree=worktree) as batch:
        assert [outcome.unwrap().text for outcome in batch.map(["one"])] == ["ok"]
    assert (ran(), knows_the_notes(agent_script.requests[0])) == ([], True)
    with Batch(provider, working_dir=project, worktree=worktree, trust_project=True) as batch:
        assert [outcome.ok for outcome in batch.map(["one"])] == [True]
    assert ran()


@needs("ask-before-edit")
def test_with_no_mode_nothing_gets_past_a_handler_that_denies(provider, agent_script, project):
    asked, approving = [], False

    def handler(request):
        asked.append(request.kind)
        request.approve() if approving else request.deny()

    with Command.open(provider, working_dir=project, on_permission=handler) as command:
        agent_script.add(run("touch ran"), write("written", "x"), say("Done"))
        command.ask("go")
        assert (os.listdir(project), "edit" in asked) == ([], True)
        approving = True
        agent_script.add(write("written", "x"), say("Done"))
        command.ask("again")
    assert os.listdir(project) == ["written"]


@pytest.mark.parametrize("mode", ["dont-ask", None, "ask-before-edit", "auto-edit", "auto"])
@needs("allow")
def test_an_unattended_job_runs_what_is_allowed_and_nothing_else(provider, agent_script, project, tmp_path, mode):
    tools = tmp_path / "tools"
    tools.mkdir()
    for name in "check", "other":
        (tools / name).write_text(f'#!/bin/sh\necho "{name} $*" >> {project}/log\necho one; echo two\n')
        (tools / name).chmod(0o700)
    check, other = tools / "check", tools / "other"
    agent_script.add(run(f"{check}"), run(f"{check} -q 2>&1 | tail -n 1"))
    if mode != "auto":  # There the CLI's own judge decides the rest.
        agent_script.add(
            run(f"{other}"), run(f"{check} a; {other}"), run(f"{check} b > out"), run(f"{check} $({other})")
        )
    agent_script.add(say("Done"))
    with Command.open(provider, working_dir=project, permissions=mode, allow=[f"{check} *"]) as command:
        assert command.ask("go").text == "Done"
    assert (project / "log").read_text().splitlines() == ["check ", "check -q"]
    assert os.listdir(project) == ["log"]
    assert "two" in agent_script.requests[2].tool_results[0]


def budget_of_three_calls(provider, limit):
    """Each scripted call is 110 tokens; Claude Code and OpenCode put their own price on it."""
    if limit == "max_tokens":
        return BudgetTracker(max_tokens=300)
    return BudgetTracker(max_usd=1, price=lambda model, usage: usage.total_tokens / 110_000)


@pytest.mark.parametrize("limit", ["max_tokens", "max_usd"])
@needs("usage", "allow")
def test_a_budget_stops_a_runaway_turn_and_spares_one_that_has_finished(provider, agent_script, project, limit):
    budget = budget_of_three_calls(provider, limit)
    with Command.open(provider, working_dir=project, budget=budget, allow=["ls *"]) as command:
        if limit == "max_usd":
            command.ask("What does one call cost?")
            budget.max_usd = 2.7 * budget.total_usd
            budget.reset()
        agent_script.add(run("ls -a"), run("ls -l"), say("Done"))
        events = list(command.send("Finish in three calls"))
        assert [event.usage.total_tokens for event in of_type(UsageEvent, events)][-3:] == [110, 220, 330]
        assert (events[-1].result.text, budget.total_tokens) == ("Done", 330)

        budget.reset()
        before = len(agent_script.requests)
        agent_script.add(*(run(f"ls {'./' * n}.") for n in range(25)))
        with pytest.raises(BudgetExceededError) as caught:
            command.ask("Go on and on")
    assert len(agent_script.requests) - before in (3, 4)
    assert caught.value.option == limit
    assert caught.value.result.usage.total_tokens == budget.total_tokens
    assert 330 <= budget.total_tokens <= 440


@needs("usage", "allow")
def test_a_batchs_budget_stops_a_runaway_job(provider, agent_script, project):
    agent_script.add(*(run(f"ls {'./' * n}.") for n in range(25)))
    outcomes, options = [], {"budget": BudgetTracker(max_tokens=300), "allow": ["ls *"], "concurrency": 1, "warm": 0}
    with Batch(provider, working_dir=project, **options) as batch, pytest.raises(BudgetExceededError):
        outcomes.extend(batch.map(["one", "two"]))
    assert [type(outcome.error) for outcome in outcomes] == [BudgetExceededError]
    assert len(agent_script.requests) in (3, 4)
    assert 330 <= batch.stats.tokens <= 440
