"""When to try again, and after how long."""

from __future__ import annotations

import logging
import time
from collections.abc import Collection
from functools import partial
from typing import Literal

import msgspec

from activecli import _checks
from activecli.errors import CliExitedError, CommandFailedError, DeadlineError, RateLimitError, TurnFailedError


class RetryPolicy(msgspec.Struct, frozen=True):
    """How often to try, and how long to wait between tries.

    A turn is repeated after a rate limit, a server error or a crash, and only if the agent has not yet used a tool or
    asked anything. If the end of a limit is known, the library waits for it, unless that would take longer than both
    `max_backoff` and all the waits together.
    """

    max_attempts: int = 3
    """The most tries, counting the first."""
    initial_backoff: float = 1.0
    """The seconds to wait after the first failure."""
    max_backoff: float = 30.0
    """The longest wait, in seconds."""
    strategy: Literal["fixed", "exponential"] = "fixed"
    """With `exponential`, each wait is twice the one before. There is no jitter."""
    retry_on_timeout: bool = True
    """Whether a client repeats a subcommand that timed out."""
    retry_exit_codes: Collection[int] = ()
    """The exit codes after which a client repeats a subcommand."""

    def __post_init__(self) -> None:
        _checks.count("max_attempts", self.max_attempts)
        _checks.number("initial_backoff", self.initial_backoff, zero=True)
        _checks.number("max_backoff", self.max_backoff, zero=True)
        if self.strategy not in ("fixed", "exponential"):
            raise ValueError(f"strategy must be 'fixed' or 'exponential', not {self.strategy!r}")
        _checks.boolean("retry_on_timeout", self.retry_on_timeout)
        codes = _checks.each(partial(_checks.instance, kind=int))("retry_exit_codes", self.retry_exit_codes)
        msgspec.structs.force_setattr(self, "retry_exit_codes", codes)

    def delay(self, attempt: int) -> float:
        """The wait after attempt number `attempt` has failed, counting from 1."""
        factor = 2.0 ** min(attempt - 1, 1000) if self.strategy == "exponential" else 1.0
        return min(self.initial_backoff * factor, self.max_backoff)

    def _wait_after(self, error: BaseException | None, attempt: int) -> float | None:
        """The wait after a turn or an API call has failed like this, or `None` if waiting would not help."""
        if isinstance(error, RateLimitError) and error.resets_at is not None:
            left = error.resets_at.timestamp() - time.time()
            return max(self.delay(attempt), left) if left <= self._patience() else None
        return self.delay(attempt) if isinstance(error, TurnFailedError) and error.retryable else None

    def _patience(self) -> float:
        """The longest limit that the policy waits out: all its waits together, or `max_backoff` if that is more."""
        waits, listed = self.max_attempts - 1, min(self.max_attempts - 1, 64)
        total = sum(map(self.delay, range(1, listed + 1))) + (waits - listed) * self.delay(max(waits, 1))
        return max(total, self.max_backoff)


class _Retries:
    """Counts the attempts at one turn, subcommand or job, and decides on the next. Only errors of `kinds` get one."""

    def __init__(self, policy: RetryPolicy | None, what: str, kinds: tuple[type[Exception], ...]) -> None:
        self.failed = 0
        self._policy, self._what, self._kinds = policy, what, kinds

    def wait_after(self, error: BaseException | None) -> float | None:
        """The seconds until the next attempt, or `None` if this error is final."""
        policy, self.failed = self._policy, self.failed + 1
        if policy is None or self.failed >= policy.max_attempts or not isinstance(error, self._kinds):
            return None
        passing = (
            isinstance(error, CliExitedError)
            or (isinstance(error, DeadlineError) and policy.retry_on_timeout)
            or (isinstance(error, CommandFailedError) and error.exit_code in policy.retry_exit_codes)
        )
        delay = policy.delay(self.failed) if passing else policy._wait_after(error, self.failed)
        if delay is not None:
            text = "%s: attempt %d of %d ended in %s, trying again in %g s"
            log = logging.getLogger("activecli")
            log.warning(text, self._what, self.failed, policy.max_attempts, type(error).__name__, delay)
        return delay
