"""When a call of the agent's that the gate let through may have been at work. Times are those of files, in ns.

A span has its start, its end, and whether one of its calls was a rename or a link.
The spans are also in a file, for whoever clears up after a warden that was killed. A span that is open has an end a
little ahead there. Without that file there was no gate, and the agent may have been at work at any time.
"""

from __future__ import annotations

import os
import struct
import time

from activecli._places.sandbox.warden import paths
from activecli._places.sandbox.warden.paths import suppress

_SPAN = struct.Struct("qq?")
_COARSE_CLOCK = 5
_AHEAD = 2_000_000_000
_LONGEST_WAIT = 50
_MOST_THREADS = 512


def now() -> int:
    """No file that changes from now on gets an earlier time."""
    return time.clock_gettime_ns(_COARSE_CLOCK)


class Moments:
    """Only the gate's thread changes it."""

    def __init__(self, path: str) -> None:
        """`path` is that of the file, which is read if it is there."""
        self._path, stored = path, paths.read(path, 1 << 30)
        self.is_gated = stored is not None
        self._spans = list(_SPAN.iter_unpack(stored[: len(stored) // _SPAN.size * _SPAN.size] if stored else b""))
        self._threads: dict[int, int | None] = {}
        """Those whose last call may not have ended, each with its time in user mode at the first look."""
        self.patience: int | None = None
        """Milliseconds until the next `look`. None if no call is at work."""

    def begin(self) -> None:
        self._file, self.is_gated = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), True

    def overlap(self, first: int, last: int, *, moving: bool = False) -> bool:
        """With `moving`, only renames and links count."""
        if not self.is_gated:
            return True
        is_open = self.patience is not None
        for start, end, moves in reversed(self._spans):
            if end < first and not is_open:
                break
            if start <= last and (moves or not moving):
                return True
            is_open = False
        return False

    def enter(self, thread: int, *, moves: bool) -> None:
        if len(self._threads) > _MOST_THREADS:
            self.look()
        if not self._threads:
            self._spans.append((start := self._mark(), start, False))
        if moves and not self._spans[-1][2]:
            self._spans[-1] = self._spans[-1][0], 0, True  # `_extend` stores it.
        self._threads[thread], self.patience = None, 1
        self._extend()

    def look(self) -> None:
        """Close the span if all its calls have ended."""
        self._threads = {one: ticks for one, was in self._threads.items() if (ticks := _at_work(one, was)) is not None}
        if self._threads:
            self.patience = min(2 * (self.patience or 1), _LONGEST_WAIT)
            self._extend()
        else:
            self._end_at(time.time_ns())
            self._mark()
            self.patience = None

    def _mark(self) -> int:
        """As `now`, but from Linux 6.13 on, no file that changed before has as late a time.

        The clock of files moves in ticks of some ms, unless a file whose time was read changes again within one.
        """
        with suppress(OSError):
            for _ in range(2):
                os.utime(self._file)
                marked = os.fstat(self._file).st_ctime_ns
            if now() <= marked <= time.time_ns():
                return marked
        return now()

    def _extend(self) -> None:
        if self._spans[-1][1] < (moment := now()) + _AHEAD // 2:
            self._end_at(moment + _AHEAD)

    def _end_at(self, end: int) -> None:
        span = self._spans[-1] = self._spans[-1][0], end, self._spans[-1][2]
        try:
            os.pwrite(self._file, _SPAN.pack(*span), (len(self._spans) - 1) * _SPAN.size)
        except OSError:  # The disk is full. An heir has to do without.
            paths.remove(self._path)


def _at_work(thread: int, before: int | None) -> int | None:
    """A thread's first known ticks in user mode, or None once its call has ended.

    The answer woke it, and no call sleeps interruptibly before it has its path. One that runs on is back in its program
    once that has used some time.
    """
    with suppress(FileNotFoundError, ProcessLookupError, IndexError), open(f"/proc/{thread}/stat", "rb", 0) as file:
        fields = file.read(1024).rpartition(b")")[2].split()
        if fields[0] in b"RD" and (before is None or int(fields[11]) < before + 2):
            return int(fields[11]) if before is None else before
    return None
