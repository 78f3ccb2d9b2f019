"""Reads a batch's plain iterator one item at a time, where its waiting holds up nothing else."""

from __future__ import annotations

import gc
import logging
import sys
from collections import deque
from collections.abc import Iterator
from time import monotonic
from types import FrameType, FunctionType, ModuleType
from typing import Any

from activecli._batch.map_state import MapState
from activecli._runtime import Runtime

_log = logging.getLogger("activecli")

END: Any = object()
"""In place of an item, once there are no more."""

_MOST_SEARCHED = 500  # objects, in the search for the SQLite connections that an iterator uses


class Source:
    """An iterator that is read on request: by one thread of its own, or with `by_consumer`, by whoever iterates."""

    def __init__(self, items: Iterator[object], map_state: MapState) -> None:
        self.by_consumer = False
        """Whether the iterator uses a SQLite connection that refuses other threads."""
        self.wanted = False
        """True from `request()` until the item has been read."""
        self._items, self._map = items, map_state
        self._item: object = None
        self._error: BaseException | None = None

    def start(self) -> None:
        Runtime.current().spawn(self._serve, bool)

    def request(self) -> None:
        self.wanted = True
        self._map.changed.notify()

    def read(self) -> None:
        """Read the item that was requested. This blocks for as long as the iterator does."""
        map_state = self._map
        map_state.read_began = monotonic()
        try:
            self._item = END if map_state.halted else next(self._items, END)
        except BaseException as error:
            if self.by_consumer and isinstance(error, KeyboardInterrupt):
                raise
            if isinstance(error, getattr(sys.modules.get("sqlite3"), "ProgrammingError", ())):
                error.add_note("A batch reads its jobs on another thread: pass a list, or use check_same_thread=False.")
            self._item, self._error = END, error
        finally:
            map_state.read_began, self.wanted = None, False
            map_state.changed.notify()
        if self._item is not END and map_state.halted:
            _log.warning("a job came from the input after its batch had stopped, and is not run")

    def take(self) -> object:
        """The item that was read, or what the iterator raised."""
        if self._error is not None:
            raise self._error
        return self._item

    def _serve(self) -> None:
        map_state = self._map
        self.by_consumer = any(map(_refuses_this_thread, _sqlite_connections(self._items)))
        map_state.changed.notify()
        while not (self.by_consumer or map_state.halted or map_state.exhausted):
            Runtime.current().wait(map_state.changed, lambda: self.wanted or map_state.halted or map_state.exhausted)
            if self.wanted:
                self.read()


def _refuses_this_thread(connection: Any) -> bool:
    try:
        connection.cursor().close()
    except connection.ProgrammingError:
        return True
    return False


def _sqlite_connections(items: object) -> Iterator[Any]:
    """The connections that an iterator refers to, through its variables, their attributes and its functions."""
    sqlite, nearest_first = sys.modules.get("sqlite3"), deque([items])
    for _ in range(_MOST_SEARCHED):
        if sqlite is None or not nearest_first:
            return
        one = nearest_first.popleft()
        if isinstance(one, sqlite.Connection):
            yield one
        elif isinstance(one, FunctionType):
            nearest_first += *(one.__closure__ or ()), *map(one.__globals__.get, one.__code__.co_names)
        elif not isinstance(one, type | ModuleType | list | set | frozenset | FrameType):
            nearest_first += gc.get_referents(one)[:_MOST_SEARCHED]
