"""Who may run: a fixed number of places, given out in order, and fewer of them after a rate limit.

Each ticket has its own signal, so that a free place wakes one job and not all.
"""

from __future__ import annotations

import logging
import threading
from collections import deque
from time import monotonic

from activecli._runtime.base import Signal
from activecli.retry import RetryPolicy

_log = logging.getLogger("activecli")


class Ticket:
    def __init__(self) -> None:
        self.signal = Signal(reentrant=True)
        self.granted = False


class Gate:
    def __init__(self, concurrency: int, backoff: RetryPolicy) -> None:
        self.resume_at = 0.0
        """No prompt is sent before this time, even with a place."""
        self._most = self._places = concurrency
        self._backoff = backoff
        self._taken = self._strikes = 0
        self._slowed_at = float("-inf")
        self._queue: deque[Ticket] = deque()
        self._lock = threading.Lock()

    def join(self, ticket: Ticket, *, first: bool = False) -> None:
        with self._lock:
            (self._queue.appendleft if first else self._queue.append)(ticket)
            self._grant()

    def leave(self, ticket: Ticket) -> None:
        """Give up a place, or the wait for one. It may be called again."""
        with self._lock:
            if ticket.granted:
                ticket.granted = False
                self._taken -= 1
            elif ticket in self._queue:
                self._queue.remove(ticket)
            self._grant()

    def slow_down(self, sent_at: float, delay: float | None = None) -> None:
        """Halve the places and pause. Requests that were refused together count once."""
        with self._lock:
            now = monotonic()
            if sent_at > self._slowed_at:
                self._slowed_at = now
                self._strikes += 1
                self._places = max(self._places // 2, 1)
                _log.warning("a rate limit was hit: the batch pauses, then runs %d at a time", self._places)
            pause = max(self._backoff.delay(max(self._strikes, 1)), min(delay or 0, self._backoff.max_backoff))
            self.resume_at = max(self.resume_at, now + pause)

    def pause(self, seconds: float) -> None:
        """Send no prompt for this long, as until a limit resets."""
        with self._lock:
            self.resume_at = max(self.resume_at, monotonic() + seconds)

    def speed_up(self, sent_at: float) -> None:
        """A job got through. If it began after the last rate limit, that wins a place back."""
        with self._lock:
            if sent_at > self._slowed_at:
                self._strikes = 0
                self._places = min(self._places + 1, self._most)
                self._grant()

    def _grant(self) -> None:
        while self._queue and self._taken < self._places:
            ticket = self._queue.popleft()
            ticket.granted = True
            self._taken += 1
            ticket.signal.notify()
