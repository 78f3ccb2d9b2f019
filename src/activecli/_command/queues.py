"""Where events wait for their readers. Neither kind ever stalls the writer, and both hand over a batch at a time."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, TypeVar

from msgspec.structs import replace

from activecli.events import (
    Event,
    LaggedEvent,
    RequestEvent,
    RequestResolvedEvent,
    TextDeltaEvent,
    ThinkingDeltaEvent,
    ToolOutputEvent,
    UnknownEvent,
)

R = TypeVar("R")

DELTAS = TextDeltaEvent, ThinkingDeltaEvent
UNREAD_LIMIT = 16_384
UNREAD_OUTPUT = 4 << 20
"""How many characters of commands' output wait for a reader. Past twice as many, the oldest are dropped."""
REPLAY_LIMIT = 8_192
REPLAY_BYTES = 32 << 20
BATCH_BYTES = 64 << 10
"""About how much an observer is handed at once, and so what one that stops reading holds on to."""


class EventQueue:
    """For one reader, who loses none of the agent's text.

    Past `UNREAD_LIMIT`, deltas and commands' output are merged, and unknown lines are dropped. Commands' output, which
    no model has to pay for, is also held to `UNREAD_OUTPUT`.

    While its `reader()` has been dropped, it keeps only open requests and about `REPLAY_BYTES` of the latest events.
    """

    def __init__(self) -> None:
        self.ready: deque[Event] = deque()
        """The reader's side."""
        self.pending: list[Event] = []
        self._merged = 0
        self._printed = 0  # the weight of the commands' output in `pending`
        self._reader: weakref.ref[Any] | None = None
        self._unweighed = 0  # the bytes that have come, with no reader, since the last `_shed`
        self._changing = False
        self._lock = threading.RLock()

    def __bool__(self) -> bool:
        return bool(self.ready or self.pending)

    def put(self, events: list[Event], printed: int = 0) -> None:
        with self._lock:
            self._changing = True
            self.pending += events
            self._printed += printed
            if self._printed > 2 * UNREAD_OUTPUT:
                self.pending = _merge(_latest_output(self.pending))
                self._merged, self._printed = len(self.pending), UNREAD_OUTPUT
            if len(self.pending) - self._merged > UNREAD_LIMIT:
                self.pending[self._merged :] = _merge(self.pending[self._merged :])
                self._merged = len(self.pending)
            if self._reader is not None and self._reader() is None:
                self._unweighed += sum(map(weight, events))
                if self._unweighed > REPLAY_BYTES // 8:
                    self._shed()
            self._changing = False

    def reader(self, make: Callable[[], R]) -> R:
        """The object through which the queue is read, or a new one if nobody holds it. It is referred to weakly."""
        with self._lock:
            reader: R | None = None if self._reader is None else self._reader()
            if reader is None:
                reader = make()
                self._reader = weakref.ref(reader, self._reader_dropped)
            return reader

    def refill(self) -> bool:
        """Whether `ready` has anything, after moving what is pending to it if it had not."""
        if not self.ready and self.pending:
            with self._lock:
                self.ready += self.pending
                self.pending, self._merged, self._printed = [], 0, 0
        return bool(self.ready)

    def _reader_dropped(self, reader: weakref.ref[Any]) -> None:
        """The collector may call this in the middle of any code, even of `put`, so it never waits for the lock."""
        self._unweighed = REPLAY_BYTES
        if self and self._lock.acquire(blocking=False):
            try:
                if reader is self._reader and not self._changing:
                    self._shed()
            finally:
                self._lock.release()

    def _shed(self) -> None:
        events, self._unweighed = [*self.ready, *self.pending], 0
        if cut := len(events) - _count_within(reversed(events), REPLAY_BYTES):
            self.ready.clear()
            self.pending, self._merged = _gaps_and_open_requests(events[:cut]) + events[cut:], 0


def weight(event: Event) -> int:
    """About how much memory the event holds."""
    return max(len(event._line or ""), len(getattr(event, "text", "")))


def _count_within(events: Iterable[Event], size: int) -> int:
    """How many of the events it takes to pass `size` bytes, or else all of them."""
    count = 0
    for event in events:
        count, size = count + 1, size - weight(event)
        if size < 0:
            break
    return count


def _gaps_and_open_requests(events: list[Event]) -> list[Event]:
    """A `LaggedEvent` for each run of events. An open request stays, as a later reader has to answer or deny it."""
    resolved = {event.request_id for event in events if isinstance(event, RequestResolvedEvent)}
    kept: list[Event] = []
    for event in events:
        if isinstance(event, RequestEvent) and event.request_id not in resolved:
            kept.append(event)
        else:
            gap = kept[-1] if kept and isinstance(kept[-1], LaggedEvent) else None
            if gap is None:
                kept.append(gap := LaggedEvent(missed=0))
            gap.seq = event.seq
            gap.missed += event.missed if isinstance(event, LaggedEvent) else 1
    return kept


def _latest_output(events: list[Event]) -> list[Event]:
    """The events, with a `LaggedEvent` for all but the last `UNREAD_OUTPUT` characters of commands' output."""
    kept: list[Event] = []
    room = UNREAD_OUTPUT
    for event in reversed(events):
        if not isinstance(event, ToolOutputEvent) or (room := room - len(event.text)) >= 0:
            kept.append(event)
            continue
        if rest := event.text[-room:]:
            kept.append(ToolOutputEvent(seq=event.seq, agent_id=event.agent_id, id=event.id, text=rest))
        kept.append(LaggedEvent(seq=event.seq - bool(rest), missed=1))
    return kept[::-1]


def _merge(events: list[Event]) -> list[Event]:
    kept: list[Event] = []
    blocks: dict[tuple[type, str], list[TextDeltaEvent | ThinkingDeltaEvent | ToolOutputEvent]] = {}
    unknown: list[Event] = []

    def flush() -> None:
        missed = sum(event.missed if isinstance(event, LaggedEvent) else 1 for event in unknown)
        merged: list[Event] = [LaggedEvent(seq=unknown[-1].seq, missed=missed)] if unknown else []
        for deltas in blocks.values():
            merged.append(replace(deltas[-1], text="".join([delta.text for delta in deltas]), _line=None))
        kept.extend(sorted(merged, key=lambda event: event.seq))
        blocks.clear()
        unknown.clear()

    for event in events:
        if isinstance(event, DELTAS):
            blocks.setdefault((type(event), event.block_id), []).append(event)
        elif isinstance(event, ToolOutputEvent):
            blocks.setdefault((ToolOutputEvent, event.id), []).append(event)
        elif isinstance(event, UnknownEvent | LaggedEvent):
            unknown.append(event)
        else:
            flush()
            kept.append(event)
    flush()
    return kept


class Replay:
    """The latest events, numbered, for any number of readers that each keep their own place.

    An event of any size is kept until `REPLAY_LIMIT` events or `REPLAY_BYTES` of output have followed it.
    """

    def __init__(self) -> None:
        self.seq = 0
        self._ring: deque[Event] = deque(maxlen=REPLAY_LIMIT)
        self._lock = threading.RLock()
        self._read = 0
        self._first = 0  # the `seq` at which the numbers began
        self._marks: deque[tuple[int, int]] = deque()  # now and then: the bytes read, and the `seq` by then

    def make_room(self, size: int) -> None:
        """Count output that is about to become events. It is cheaper than weighing each of them."""
        marks = self._marks
        if not marks or self._read - marks[-1][0] > REPLAY_BYTES // 32:
            marks.append((self._read, self.seq))
        self._read += size
        while marks and self._read - marks[0][0] > REPLAY_BYTES:
            _, seq = marks.popleft()
            with self._lock:
                while self._ring and self._ring[0].seq <= seq:
                    self._ring.popleft()

    def put(self, events: list[Event]) -> None:
        with self._lock:
            for seq, event in enumerate(events, self.seq + 1):
                event.seq = seq
            self._ring += events
            self.seq += len(events)

    def begin_at(self, seq: int) -> None:
        """Carry on from another replay, whose numbers were all lower. Its readers get a `LaggedEvent`."""
        self._first = self.seq = seq

    def forget(self) -> None:
        """What was told no longer holds. Every reader gets a `LaggedEvent`, even one that has missed nothing."""
        with self._lock:
            self._ring.clear()
            self.seq += 1

    def place(self, after: int | None) -> int:
        """Where a new reader begins. A number that has not been given out may be another replay's."""
        if after is None or after <= self.seq:
            return self.seq if after is None else after
        return 0 if self._first else self.seq

    def between(self, after: int, until: int | None) -> list[Event]:
        """The first `BATCH_BYTES` or so of the events that follow `after`, up to `until`."""
        with self._lock:
            last = self.seq if until is None else until
            events = list(islice(reversed(self._ring), self.seq - last, self.seq - min(after, last)))[::-1]
        if (gap_end := last - len(events)) > after:
            events.insert(0, LaggedEvent(seq=gap_end, missed=gap_end - max(after, self._first)))
        return events[: _count_within(events, BATCH_BYTES)]
