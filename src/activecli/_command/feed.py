"""Hands a command's events to the turn's reader, the observers and `on_event`. Only the driver publishes."""

from __future__ import annotations

import weakref
from copy import copy

from activecli._command.queues import EventQueue, Replay
from activecli._command.turn import TurnState
from activecli._runtime.base import Signal
from activecli.errors import ActiveCliError
from activecli.events import Event, TurnFailedEvent


class Feed:
    def __init__(self, changed: Signal, *, observed: bool) -> None:
        self.replay = Replay()
        self.unobserved = EventQueue()
        """The events that `on_event` has yet to see."""
        self.awaited_seq = 0
        """The latest event of a user's turn, which has someone to wait for it."""
        self._changed = changed
        self._observed = self._caught_up = observed
        self._latest: tuple[int, weakref.ref[TurnState]] | None = None

    def observe(self) -> None:
        """The command has got an `on_event`. With the next events, that also gets those of the start."""
        self._observed = True

    def publish(self, events: list[Event], turn: TurnState | None, printed: int = 0) -> None:
        """`printed` is the weight of the `ToolOutputEvent`s among the events."""
        if turn is not None and turn.origin == "agent":
            turn = None
        if turn is not None:
            if not turn.last_seq:
                self._latest = self.replay.seq, weakref.ref(turn)
            turn.last_seq = self.awaited_seq = self.replay.seq + len(events)
        kept = events
        if isinstance(failed := events[-1], TurnFailedEvent) and isinstance(failed.error, ActiveCliError):
            # Once raised, the error holds its callers' frames, which would keep a dropped command and its process.
            failed.seq = self.replay.seq + len(events)
            kept = [*events[:-1], TurnFailedEvent(error=copy(failed.error))]
        if printed:  # It need not have come through the CLI's stdout, whose bytes are counted as they are read.
            self.replay.make_room(printed)
        if (observed := self._observed) and not self._caught_up:
            self._caught_up = True
            self.unobserved.put(self.replay.between(0, None))
        self.replay.put(kept)
        if observed:
            self.unobserved.put(kept, printed)
        if turn is not None:
            turn.queue.put(events, printed)
            turn.signal.notify()
        self._changed.notify()

    def turn_of(self, seq: int) -> TurnState | None:
        """The user's latest turn, if the event came during it."""
        turn = self._latest[1]() if self._latest and seq > self._latest[0] else None
        return turn if turn is not None and seq <= turn.last_seq else None
