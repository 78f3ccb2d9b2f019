"""Reads a dense stream of deltas on a timer, as waking costs far more than an event does."""

from __future__ import annotations

_DENSE = 0.002  # seconds between two lines
_RUN = 32  # so many dense reads in a row: a short answer is never held back
_THIN = 0.008  # seconds between two lines at which the rests end
_FIRST_REST = 1 / 60  # short, as the stream's rate is not yet known
_LONGEST_REST = 1 / 20  # text still flows to the eye
_BURST = 1 << 15  # bytes in one read, from which a rest would fill the pipe and stall the CLI


class Pacer:
    def __init__(self) -> None:
        self.rest_until: float | None = None
        """While set, the driver does not watch the pipes, and reads them at this time."""
        self._last = 0.0
        self._run = 0

    def note(self, now: float, size: int, lines: int) -> bool:
        """Count a read. True if that starts the rests."""
        resting, gap = self._run >= _RUN, now - self._last
        dense = gap < lines * (_THIN if resting else _DENSE)
        self._last, self._run = now, self._run + 1 if dense and 0 < size < _BURST else 0
        if self._run < _RUN:
            self.rest_until = None
            return False
        # Rest for as long as the stream takes to bring half a burst.
        self.rest_until = now + (min(gap * _BURST / 2 / size, _LONGEST_REST) if resting else _FIRST_REST)
        return not resting

    def reset(self) -> None:
        """Something that the CLI or a caller waits on is going on."""
        self.rest_until, self._run = None, 0
