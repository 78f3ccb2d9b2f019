"""Notices when the program that started this one has gone."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Self

from activecli import _checks
from activecli._host.identity import identity
from activecli._runtime.base import start_thread


class ParentWatchdog:
    """Tells you when the program that started this one has ended, as when an IDE crashes. It starts watching at once.

    Args:
        callback: Called once, on a daemon thread.
        interval: The seconds between two checks.
    """

    def __init__(self, callback: Callable[[], object], interval: float = 10.0) -> None:
        if not callable(callback):
            raise _checks.wrong_type("callback", "callable", callback)
        self._callback = callback
        self._interval = _checks.number("interval", interval)
        self._parent = os.getppid()
        self._identity = identity(self._parent)
        self._stopped = threading.Event()
        start_thread(self._watch, "activecli-watchdog")

    def stop(self) -> None:
        """Stop watching."""
        self._stopped.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _watch(self) -> None:
        while not self._stopped.wait(self._interval):
            # Windows goes on reporting the id of a parent that has ended.
            gone = os.name == "nt" and (self._identity is None or identity(self._parent) not in (self._identity, ""))
            if gone or os.getppid() != self._parent:
                self._callback()
                return
