"""Where events wait for their readers. Neither kind ever stalls the writer, and both hand over a batch at a time."""

from __future__ import annotations

import threading
from collections import deque
from itertools import islice

from activecli.events import Event, LaggedEvent, TextDeltaEvent, ThinkingDeltaEvent, UnknownEvent

DELTAS = TextDeltaEvent, ThinkingDeltaEvent
UNREAD_LIMIT = 16_384
REPLAY_LIMIT = 8_192
REPLAY_BYTES = 32 << 20


class EventQueue:
    """For one reader, who loses no text: past `UNREAD_LIMIT`, deltas are merged and unknown lines are dropped."""

    def __init__(self) -> None:
        self.ready: deque[Event] = deque()
        """The reader's side."""
        self.pending: list[Event] = []
        self._merged = 0
        self._lock = threading.RLock()

    def __bool__(self) -> bool:
        return bool(self.ready or self.pending)

    def put(self, events: list[Event]) -> None:
        with self._lock:
            self.pending += events
            if len(self.pending) - self._merged > UNREAD_LIMIT:
                self.pending[self._merged :] = _merge(self.pending[self._merged :])
                self._merged = len(self.pending)

    def refill(self) -> bool:
        """Whether `ready` has anything, after moving what is pending to it if it had not."""
        if not self.ready and self.pending:
            with self._lock:
                self.ready += self.pending
                self.pending, self._merged = [], 0
        return bool(self.ready)


def _merge(events: list[Event]) -> list[Event]:
    kept: list[Event] = []
    blocks: dict[str, list[TextDeltaEvent | ThinkingDeltaEvent]] = {}
    unknown: list[Event] = []

    def flush() -> None:
        merged: list[Event] = [LaggedEvent(seq=unknown[-1].seq, missed=len(unknown))] if unknown else []
        for block_id, deltas in blocks.items():
            last, text = deltas[-1], "".join([delta.text for delta in deltas])
            merged.append(type(last)(seq=last.seq, agent_id=last.agent_id, block_id=block_id, text=text))
        kept.extend(sorted(merged, key=lambda event: event.seq))
        blocks.clear()
        unknown.clear()

    for event in events:
        if isinstance(event, DELTAS):
            blocks.setdefault(event.block_id, []).append(event)
        elif isinstance(event, UnknownEvent):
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

    def between(self, after: int, until: int | None) -> list[Event]:
        with self._lock:
            last = self.seq if until is None else until
            events = list(islice(reversed(self._ring), self.seq - last, self.seq - min(after, last)))[::-1]
        if (missed := last - after - len(events)) > 0:
            events.insert(0, LaggedEvent(seq=after + missed, missed=missed))
        return events
