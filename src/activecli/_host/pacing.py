"""Reads a dense stream of deltas on a timer, as waking costs far more than an event does."""

from __future__ import annotations

_DENSE = 0.002  # seconds between two lines
_RUN = 32  # so many dense reads in a row: a short answer is never held back
_REST = 1 / 60  # a frame of a display
_BURST = 1 << 15  # bytes in one read, from which a rest would fill the pipe and stall the CLI


class Pacer:
    def __init__(self) -> None:
        self.rest_until: float | None = None
        """While set, the driver does not watch the pipes, and reads them at this time."""
        self._last = 0.0
        self._run = 0

    def note(self, now: float, size: int, lines: int) -> bool:
        """Count a read. True if that starts the rests."""
        resting = self._run >= _RUN
        dense = lines > 2 if resting else now - self._last < lines * _DENSE
        self._last, self._run = now, self._run + 1 if dense and size < _BURST else 0
        self.rest_until = now + _REST if self._run >= _RUN else None
        return self.rest_until is not None and not resting

    def reset(self) -> None:
        """Something that the CLI or a caller waits on is going on."""
        self.rest_until, self._run = None, 0
