"""Events as the body of a `text/event-stream` response, in pieces so small that a stalled client holds little."""

from __future__ import annotations

from collections.abc import Iterator
from weakref import WeakValueDictionary

from activecli._command.queues import BATCH_BYTES
from activecli.events import Event

COMMENT = ":\n\n"


class _LongEvent:
    """The text of a long event, of which all the clients that are in the middle of it share one copy."""

    def __init__(self, event: Event, text: str) -> None:
        self.event = event  # so that no other event gets its id
        self.text = text


_being_sent: WeakValueDictionary[int, _LongEvent] = WeakValueDictionary()


def pieces(events: list[Event]) -> Iterator[str]:
    """Short events are joined, and one of more than `BATCH_BYTES` characters is cut up."""
    short: list[str] = []
    for event in events:
        long = _being_sent.get(id(event)) if _being_sent else None
        text = event.to_sse() if long is None else long.text
        if len(text) <= BATCH_BYTES:
            short.append(text)
            continue
        long = _being_sent.setdefault(id(event), _LongEvent(event, text))
        text = long.text
        if short:
            yield "".join(short)
            short.clear()
        for start in range(0, len(text), BATCH_BYTES):
            yield text[start : start + BATCH_BYTES]
    if short:
        yield "".join(short)
