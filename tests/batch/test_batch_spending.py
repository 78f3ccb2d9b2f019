"""A batch's budget stops its runaway jobs, wherever they run."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from activecli import Batch, BudgetExceededError, BudgetTracker
from tests.support.puppet import puppet, steps_taken

EXECUTORS = {
    "here": nullcontext,
    "threads": lambda: ThreadPoolExecutor(2),
    "processes": lambda: ProcessPoolExecutor(1, multiprocessing.get_context("fork")),
}


def run(provider, jobs, budget, where, **options):
    outcomes = []
    with (
        EXECUTORS[where]() as executor,
        Batch(provider, budget=budget, executor=executor, **options) as batch,
        pytest.raises(BudgetExceededError),
    ):
        outcomes.extend(batch.map(jobs))
    return batch, outcomes


@pytest.mark.parametrize("where", EXECUTORS)
def test_a_runaway_job_is_stopped_and_charged_once(tmp_path, where):
    budget = BudgetTracker(max_tokens=410)
    batch, (first, second) = run(puppet(tmp_path), ["last", "loop", "last"], budget, where, concurrency=1)
    calls = steps_taken(tmp_path)
    assert calls in (4, 5)
    assert first.ok
    assert isinstance(second.error, BudgetExceededError)
    assert "max_tokens is 410" in str(second.error)
    assert second.error.result.usage.total_tokens == 110 * (calls - 1)
    assert batch.stats.tokens == budget.total_tokens == 110 * calls
    assert batch.stats.cost_usd == budget.total_usd == pytest.approx(first.cost_usd + second.cost_usd) == calls / 100


def test_jobs_that_run_together_share_the_limit(tmp_path):
    budget = BudgetTracker(max_tokens=20 * 110)
    _, outcomes = run(puppet(tmp_path), ["loop"] * 3, budget, "here", concurrency=3)
    assert all(isinstance(outcome.error, BudgetExceededError) for outcome in outcomes)
    assert 20 <= steps_taken(tmp_path) <= 20 + 2 * 3


def test_a_worker_that_cannot_be_given_the_price_is_stopped_by_the_caller(tmp_path):
    class Price:
        def __call__(self, model, usage):
            return usage.total_tokens / 1000

        def __reduce__(self):
            raise TypeError("it holds a connection")

    budget = BudgetTracker(max_usd=1, price=Price())
    _, [outcome] = run(puppet(tmp_path, unpriced=True), ["loop"], budget, "threads")
    assert isinstance(outcome.error, BudgetExceededError)
    assert outcome.cost_usd == pytest.approx(steps_taken(tmp_path) * 0.11)


@pytest.mark.parametrize("where", EXECUTORS)
def test_a_notice_that_every_job_brings_is_logged_once_by_the_caller(tmp_path, where, caplog):
    provider = puppet(tmp_path, warnings=["mind the gap"])
    with EXECUTORS[where]() as executor, Batch(provider, executor=executor) as batch:
        assert [outcome.ok for outcome in batch.map(["last"] * 3)] == [True] * 3
    assert caplog.messages == ["mind the gap"]
