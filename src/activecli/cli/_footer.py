"""The rows at the foot of a terminal that are redrawn while the agent works. It erases only rows that it drew."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TextIO

from activecli.cli._text import Page, Row, write

_FRAME = 0.05
"""Seconds from a change to its drawing. All that comes meanwhile is drawn once, even a flood."""


class Footer:
    """Callers hold `lock`, and call `hide()` before they write anything else."""

    def __init__(self, stream: TextIO, rows: Callable[[Page], list[Row]]) -> None:
        self.lock = threading.RLock()
        self._stream = stream
        self._rows = rows
        self._drawn: list[Row] = []
        self._timer: threading.Timer | None = None

    def refresh(self) -> None:
        """Draw soon. The cursor must be at the start of a row."""
        if self._timer is None:
            self._timer = threading.Timer(_FRAME, self._draw)
            self._timer.daemon = True
            self._timer.start()

    def hide(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if self._drawn:
            write(self._stream, self._eraser())

    def _draw(self) -> None:
        with self.lock, suppress(OSError):  # The main thread will meet a terminal that has gone, too.
            if self._timer is not threading.current_thread():
                return
            self._timer, page = None, Page(self._stream)
            # The cursor cannot go back to a row that has scrolled off.
            rows = self._rows(page)[-max(page.height - 2, 1) :]
            if rows != self._drawn and self._in_foreground():
                write(self._stream, self._eraser() + page.render(rows))
                self._drawn = rows

    def _eraser(self) -> str:
        count, self._drawn = len(self._drawn), []
        return f"\r\x1b[{count}A\x1b[J" if count and self._in_foreground() else ""

    def _in_foreground(self) -> bool:
        """A background job shares the terminal with the shell, whose rows it would erase."""
        if sys.platform != "win32":
            with suppress(OSError):
                return os.tcgetpgrp(self._stream.fileno()) == os.getpgrp()
        return True
