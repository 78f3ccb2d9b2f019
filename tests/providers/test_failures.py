"""One classification of errors, and what follows from the end of a limit: for a turn, a retry and a batch."""

import pickle
import time
from datetime import UTC

import pytest

from activecli import (
    AuthError,
    Batch,
    Command,
    Job,
    RateLimitError,
    RetryEvent,
    RetryPolicy,
    TurnFailedError,
)
from activecli._providers.failures import failure
from tests.support.agents import of_type
from tests.support.puppet import puppet, steps_taken

DAYS = 3 * 86_400


@pytest.mark.parametrize(
    ("words", "known", "kind", "retryable"),
    [
        ("Invalid 'max_tokens': invalid token count", {"status": 400}, TurnFailedError, False),
        ("This model is unavailable in your region", {"status": 403}, TurnFailedError, False),
        ("the rate limit of your API key", {"status": 500}, TurnFailedError, True),
        ("overloaded", {"status": 401}, AuthError, False),
        ("", {"status": 429}, RateLimitError, True),
        ("", {"status": 429, "code": "insufficient_quota"}, RateLimitError, False),
        ("", {"status": 402, "retry_after": 1}, RateLimitError, False),
        ("", {"status": 400, "code": "API_KEY_INVALID"}, AuthError, False),
        ("", {"code": "server_error"}, TurnFailedError, True),
        ("Too Many Requests", {}, RateLimitError, True),
        ("You have hit your usage limit", {}, RateLimitError, False),
        ("Incorrect API key provided", {}, AuthError, False),
        ("Invalid 'max_tokens'", {}, TurnFailedError, False),
        ("", {"status": 429, "retry_after": 30}, RateLimitError, True),
        ("", {"status": 429, "retry_after": 14_400}, RateLimitError, False),
        ("", {"status": 429, "resets_at": 1e30}, RateLimitError, True),
    ],
)
def test_status_and_code_outrank_words(words, known, kind, retryable):
    error = failure("The CLI", words, **known)
    assert (type(error), error.retryable, error.status) == (kind, retryable, known.get("status"))


def test_the_end_of_a_limit_is_an_aware_time_that_is_shown_and_pickled():
    error = pickle.loads(pickle.dumps(failure("The CLI", "no", status=429, resets_at=4_102_444_800)))
    assert (error.resets_at.tzinfo, error.resets_at.year, error.retryable) == (UTC, 2100, False)
    assert "2100-01-01 00:00:00 UTC" in str(error)


def test_a_limit_that_outlasts_the_policy_is_not_retried(tmp_path):
    with Command.open(puppet(tmp_path), retry=RetryPolicy(initial_backoff=0)) as command:
        for seconds in 31, DAYS:
            with pytest.raises(RateLimitError) as caught:
                command.ask(f"limit:{seconds}")
            assert caught.value.resets_at.timestamp() == pytest.approx(time.time() + seconds, abs=20)
    assert steps_taken(tmp_path) == 2


@pytest.mark.parametrize(
    ("seconds", "policy"),
    [(25, RetryPolicy()), (7000, RetryPolicy(max_attempts=10**9, initial_backoff=1, strategy="exponential"))],
)
def test_a_limit_that_the_policy_outlasts_is_waited_out(tmp_path, seconds, policy):
    with Command.open(puppet(tmp_path), retry=policy) as command, command.send(f"limit:{seconds}") as turn:
        retry = next(event for event in turn if isinstance(event, RetryEvent))
    assert seconds - 20 < retry.delay <= seconds


def test_the_cli_is_left_to_wait_for_a_short_limit_and_not_for_a_long_one(tmp_path):
    with Command.open(puppet(tmp_path)) as command:
        assert len(of_type(RetryEvent, command.send("wait:30 last"))) == 1
        with pytest.raises(RateLimitError) as caught:
            command.ask("wait:14400 loop")
    assert caught.value.resets_at.timestamp() == pytest.approx(time.time() + 14_400, abs=20)


def test_a_long_limit_stops_a_batch_and_its_journal_resumes(tmp_path):
    def run(middle, outcomes):
        jobs = [Job(message, id=str(n)) for n, message in enumerate(["last", middle, "last", "last"])]
        with Batch(puppet(tmp_path), concurrency=1, journal=tmp_path / "journal") as batch:
            outcomes.extend(batch.map(jobs, ordered=True))

    first, second = [], []
    with pytest.raises(RateLimitError) as caught:
        run(f"limit:{DAYS}", first)
    assert ([outcome.ok for outcome in first], steps_taken(tmp_path)) == ([True, False], 2)
    assert caught.value.resets_at is not None
    run("last", second)
    assert [(outcome.ok, outcome.replayed) for outcome in second] == [(True, True)] + [(True, False)] * 3
