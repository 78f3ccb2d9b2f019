"""Reads a batch's plain iterator one item at a time, where its waiting holds up nothing else."""

from __future__ import annotations

import gc
import logging
import sys
from collections.abc import Callable, Iterator
from types import CellType, GeneratorType
from typing import Any

from activecli._runtime import Runtime
from activecli._runtime.base import Signal

_log = logging.getLogger("activecli")

END: Any = object()
"""In place of an item, once there are no more."""

_DEEPEST, _WIDEST = 5, 32  # Of the search for a connection among what an iterator refers to.


class Source:
    """An iterator that is read on request: by one thread of its own, or with `by_consumer`, by whoever iterates."""

    def __init__(self, items: Iterator[object], changed: Signal, closed: Callable[[], bool]) -> None:
        self.by_consumer = _holds_sqlite(items)
        self.wanted = False
        """True from `request()` until the item has been read."""
        self._items, self._changed, self._closed = items, changed, closed
        self._item: object = None
        self._error: BaseException | None = None

    def start(self) -> None:
        if not self.by_consumer:
            Runtime.current().spawn(self._serve, bool)

    def request(self) -> None:
        self.wanted = True
        self._changed.notify()

    def read(self) -> None:
        """Read the item that was requested. This blocks for as long as the iterator does."""
        try:
            self._item = next(self._items, END)
        except BaseException as error:
            if self.by_consumer and isinstance(error, KeyboardInterrupt):
                raise
            self._item, self._error = END, error
        self.wanted = False
        self._changed.notify()
        if self._item is not END and self._closed():
            _log.warning("a job came from the input after its batch had stopped, and is not run")

    def take(self) -> object:
        """The item that was read, or what the iterator raised."""
        if self._error is not None:
            raise self._error
        return self._item

    def _serve(self) -> None:
        while Runtime.current().wait(self._changed, lambda: self.wanted or self._closed()) and not self._closed():
            self.read()


def _holds_sqlite(items: object, depth: int = _DEEPEST) -> bool:
    """Whether an iterator draws on a SQLite connection, which only the thread that opened it may use."""
    if (sqlite := sys.modules.get("sqlite3")) is None or not depth:
        return False
    if isinstance(items, sqlite.Cursor | sqlite.Connection):
        return True
    inner = gc.get_referents(items)[:_WIDEST] if isinstance(items, Iterator | CellType | tuple) else []
    if isinstance(items, GeneratorType):
        inner += (items.gi_frame.f_globals.get(name) for name in items.gi_code.co_names if items.gi_frame)
    return any(_holds_sqlite(one, depth - 1) for one in inner)
