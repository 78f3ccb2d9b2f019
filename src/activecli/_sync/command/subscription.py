# Generated from src/activecli/_async/command/subscription.py by build_sync.py. Do not edit.
"""An observer's view of a command's events."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from time import monotonic
from typing import Self

from activecli import _checks
from activecli._command import sse
from activecli._sync.command.engine import Engine
from activecli.events import Event


class Subscription:
    """An iterator of a command's events, as `events()` returns it. It ends when you close it or the command.

    If you fall too far behind, a `LaggedEvent` takes the place of the events that you missed.
    """

    def __init__(self, engine: Engine, after: int | None) -> None:
        self._engine = engine
        self._place = engine.state.feed.replay.place(after)
        self._until: int | None = None
        self._ready: deque[Event] = deque()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        event = self._ready.popleft() if self._ready else self.next_event()
        assert event is not None
        return event

    def next_event(self, timeout: float | None = None) -> Event | None:
        """Return the next event. After the last one, this raises as iteration does.

        Args:
            timeout: The most seconds to wait. If they pass, the result is `None`.
        """
        seconds = _checks.seconds("timeout", timeout, zero=True)
        engine, replay = self._engine, self._engine.state.feed.replay

        def more() -> bool:
            return (
                replay.seq > self._place
                or self._until is not None
                or (engine.state.inbox.closing and not engine.driver)
            )

        if not self._ready:
            observers = engine.state.inbox.observers
            observers.waiting.add(self)
            try:
                if not engine.watch(more, None if seconds is None else monotonic() + seconds):
                    return None
            finally:
                observers.left_at = monotonic()
                observers.waiting.discard(self)
            self._ready += replay.between(self._place, self._until)
            if not self._ready:
                raise StopIteration
            self._place = self._ready[-1].seq
        return self._ready.popleft()

    def sse(self, keepalive: float | None = 15.0) -> Iterator[str]:
        """Yield the events as the body of a `text/event-stream` response.

        Args:
            keepalive: After this many seconds of silence, a comment is sent to keep the connection open.
        """
        return self._sse(_checks.seconds("keepalive", keepalive))

    def _sse(self, keepalive: float | None) -> Iterator[str]:
        pieces = iter([sse.COMMENT])  # some servers hold the headers back until there is a body
        while True:
            while piece := next(pieces, None):
                yield piece
            try:
                event = self.next_event(keepalive)
            except StopIteration:
                return
            pieces = iter([sse.COMMENT]) if event is None else sse.pieces([event, *self._ready])
            self._ready.clear()

    def close(self) -> None:
        """Stop receiving events. You can still read those that have arrived."""
        if self._until is None:
            self._until = self._engine.state.feed.replay.seq
            self._engine.state.changed.notify()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
