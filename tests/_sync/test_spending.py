# Generated from tests/_async/test_spending.py by build_sync.py. Do not edit.
"""A budget is charged after each model call, and stops a turn that would go on past it."""

import pytest

from activecli import BudgetExceededError, BudgetTracker, CliExitedError, Command, RateLimitError, UsageEvent
from tests.support.agents import of_type
from tests.support.puppet import puppet, steps_taken
from tests.support.twins import Tools


def test_each_model_call_is_charged_once_and_is_an_event(tmp_path):
    budget, charged = BudgetTracker(), []
    with Command.open(puppet(tmp_path), budget=budget) as command:
        for _ in range(2):
            events = [event for event in command.send("call call last")]
            used = [(event.usage.total_tokens, event.cost_usd) for event in of_type(UsageEvent, events)]
            assert used == [(110, 0.01), (220, 0.02), (330, 0.03)]
            charged.append((budget.total_tokens, budget.total_usd))
    assert charged == [(330, 0.03), (660, 0.06)]


@pytest.mark.parametrize("limit", [{"max_tokens": 300}, {"max_usd": 0.025}])
@pytest.mark.parametrize(("message", "most"), [("loop", 4), ("more " * 30, 5)])
def test_a_runaway_turn_is_stopped_with_what_it_had_spent(tmp_path, limit, message, most):
    budget = BudgetTracker(**limit)
    with Command.open(puppet(tmp_path), budget=budget) as command:
        with pytest.raises(BudgetExceededError) as caught:
            command.ask(message)
        with pytest.raises(BudgetExceededError):
            command.ask("last")
        calls, partial = steps_taken(tmp_path), caught.value.result
        assert 3 <= calls <= most
        assert (caught.value.option, partial.status) == (*limit, "interrupted")
        assert partial.usage.total_tokens == budget.total_tokens == 110 * calls
        assert partial.cost_usd == budget.total_usd == command.total_cost_usd == calls / 100


@pytest.mark.parametrize("message", ["call call last", "call call call last"])
def test_a_turn_that_has_finished_keeps_its_answer(tmp_path, message):
    with Command.open(puppet(tmp_path), budget=BudgetTracker(max_tokens=300)) as command:
        result = command.ask(message)
    assert (result.text, result.status) == ("the answer", "completed")


def test_a_price_is_for_the_turn_so_far_and_is_not_charged_twice(tmp_path):
    budget = BudgetTracker(price=lambda model, usage: 1 + usage.total_tokens / 1000)
    with Command.open(puppet(tmp_path, unpriced=True), budget=budget) as command:
        command.ask("call call last")
        command.ask("last")
    assert budget.total_usd == pytest.approx(1.33 + 1.11)


def test_the_calls_before_a_crash_are_paid_for(tmp_path):
    budget = BudgetTracker()
    with Command.open(puppet(tmp_path), budget=budget) as command:
        with pytest.raises(CliExitedError) as caught:
            command.ask("call call crash")
    assert caught.value.result.usage.total_tokens == budget.total_tokens == 220


def test_spending_elsewhere_stops_a_running_turn(tmp_path):
    budget = BudgetTracker(max_usd=1_000_000)
    with Command.open(puppet(tmp_path), budget=budget) as command:
        turn = command.send("loop")
        Tools.until(lambda: budget.total_tokens)
        budget.record(1_000_000)
        with pytest.raises(BudgetExceededError):
            turn.result()


def test_no_prompt_is_sent_if_the_budget_went_while_the_cli_started(tmp_path):
    budget = BudgetTracker(max_usd=1)
    provider = puppet(tmp_path, on_spawn=lambda *_: budget.record(1))
    with Command.open(provider, budget=budget) as command:
        with pytest.raises(BudgetExceededError):
            command.ask("last")
    assert steps_taken(tmp_path) == 0


def test_a_priced_turn_counts_in_its_result_and_in_the_total(tmp_path):
    budget = BudgetTracker(price=lambda model, usage: usage.total_tokens / 1000)
    with Command.open(puppet(tmp_path, unpriced=True), budget=budget) as command:
        events = [event for event in command.send("call last")]
        assert [event.cost_usd for event in of_type(UsageEvent, events)] == [0.11, 0.22]
        assert (events[-1].result.cost_usd, (command.ask("last")).cost_usd) == (0.22, 0.11)
        for message in "limit:1", "crash":
            with pytest.raises((RateLimitError, CliExitedError)):
                command.ask(message)
        assert command.total_cost_usd == budget.total_usd == 0.33
