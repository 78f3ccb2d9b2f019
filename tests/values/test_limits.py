"""`BudgetTracker` and `RetryPolicy` on their own."""

import math

import pytest

from activecli import BudgetExceededError, BudgetTracker, RetryPolicy
from tests.support.twins import Tools


def test_a_budget_warns_once_and_then_refuses_until_it_is_reset():
    calls = []
    budget = BudgetTracker(
        max_usd=1,
        warn_at_usd=0.5,
        on_warning=lambda total: calls.append(("warning", total)),
        on_exceeded=lambda total: calls.append(("exceeded", total)),
    )
    for _ in range(2):
        for _ in range(10):
            budget.check()
            budget.record(0.1)
        budget.record(0.25)
        with pytest.raises(BudgetExceededError) as caught:
            budget.check()
        assert (caught.value.total_usd, caught.value.max_usd, budget.remaining_usd) == (1.25, 1, 0)
        budget.reset()
    assert calls == [("warning", 0.5), ("exceeded", 1.0)] * 2


@pytest.mark.parametrize("amount", [None, -1.0, math.nan, math.inf])
def test_an_amount_that_is_no_cost_leaves_the_total_alone(amount):
    budget = BudgetTracker(max_usd=2)
    budget.record(0.5)
    budget.record(amount, tokens=7)
    assert (budget.total_usd, budget.remaining_usd, budget.total_tokens) == (0.5, 1.5, 7)


def test_threads_share_a_budget():
    budget = BudgetTracker()
    Tools.gather(*[lambda: [budget.record(0.01, tokens=1) for _ in range(500)]] * 4)
    assert (budget.total_usd, budget.total_tokens, budget.remaining_usd) == (pytest.approx(20), 2000, None)


def test_backoff_is_fixed_or_doubles_up_to_its_cap():
    assert [RetryPolicy().delay(attempt) for attempt in (1, 2, 9)] == [1, 1, 1]
    assert [RetryPolicy(strategy="exponential").delay(attempt) for attempt in (1, 2, 3, 6, 10**6)] == [1, 2, 4, 30, 30]


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (BudgetTracker, "max_usd", -1),
        (BudgetTracker, "warn_at_usd", math.nan),
        (BudgetTracker, "max_tokens", 0),
        (RetryPolicy, "max_attempts", 0),
        (RetryPolicy, "initial_backoff", -1),
        (RetryPolicy, "strategy", "linear"),
    ],
)
def test_a_senseless_limit_is_refused_by_name(kind, name, value):
    with pytest.raises(ValueError, match=name):
        kind(**{name: value})
