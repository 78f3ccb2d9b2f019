"""Waits on a child's descriptors, which only POSIX systems have, for the backends that have no loop to do it."""

from __future__ import annotations

import os
import select
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from activecli._runtime.base import Watch

LOOK_AGAIN = 0.01
"""Seconds between two looks at a condition, while the host has no descriptor to spare for a wake-up."""


class Poller:
    """Sleeps on the watches of one wait after another, until its pipe is written to. It can do without the pipe."""

    def __init__(self) -> None:
        self.pipe: tuple[int, ...] = ()
        self._pid = os.getpid()
        self._lock = threading.RLock()  # so that a thread still inside wake() cannot write to a reused descriptor
        self._serving: int | None = None
        self._selector: Any = None
        self._open()

    def _open(self) -> None:
        with suppress(OSError):
            self.pipe = os.pipe()
            if sys.platform != "win32":
                os.set_blocking(self.pipe[1], False)

    def _with_pipe(self, watches: Sequence[Watch]) -> Sequence[Watch]:
        return [*watches, (self.pipe[0], False, partial(os.read, self.pipe[0], 4096))] if self.pipe else watches

    def wake(self) -> None:
        """Safe from any thread, from a finaliser and from a signal handler."""
        # A wake-up from a watch needs no byte, as the sleeper looks at its condition next.
        if self._serving != threading.get_ident() and self._pid == os.getpid():
            with self._lock:
                if len(self.pipe) == 2:
                    try:
                        os.write(self.pipe[1], b"!")
                    except BlockingIOError:  # it is full of wake-ups
                        pass
                    except OSError:  # closing it wakes the sleeper too, who goes on without it
                        reader, writer = self.pipe
                        self.pipe = (reader,)
                        os.close(writer)

    def sleep(self, watches: Sequence[Watch], seconds: float) -> None:
        """Serve the watches that are ready, or else the first that become so within this time."""
        watches = self._with_pipe(watches)
        ready = _ready(watches, seconds if len(self.pipe) == 2 else min(seconds, LOOK_AGAIN))
        try:
            self._serving = threading.get_ident()
            for fd, _, callback in watches:
                if fd in ready:
                    callback()
        finally:
            self._serving = None
        if len(self.pipe) < 2:
            self.close()
            self._open()

    def enlist(self, watches: Sequence[Watch]) -> int | None:
        """One descriptor that is readable while the pipe or a watch is ready, or `None` if the system refuses one."""
        import selectors

        with suppress(OSError):
            selector: Any = self._selector or selectors.DefaultSelector()
            self._selector = selector
            for fd in list(selector.get_map()):  # A number may by now be that of another file.
                selector.unregister(fd)
            for fd, writable, _ in self._with_pipe(watches):
                selector.register(fd, selectors.EVENT_WRITE if writable else selectors.EVENT_READ)
            return int(selector.fileno()) if self.pipe else None
        return None

    def close(self) -> None:
        # Not left to a finaliser, which a waker could run on the main thread, where Ctrl-C would cut it short.
        with self._lock:
            pipe, self.pipe = self.pipe, ()
        for fd in pipe:
            os.close(fd)
        selector, self._selector = self._selector, None
        if selector is not None:
            selector.close()


def _ready(watches: Sequence[Watch], seconds: float) -> list[int]:
    if sys.platform != "win32":
        with suppress(AttributeError, OSError):  # eventlet removes poll, which also fails past the descriptor limit
            poll = select.poll()
            for fd, writable, _ in watches:
                poll.register(fd, select.POLLOUT if writable else select.POLLIN)
            return [fd for fd, _ in poll.poll(seconds * 1000)]
    readers, writers = ([fd for fd, writable, _ in watches if writable == kind] for kind in (False, True))
    return [fd for fds in select.select(readers, writers, [], seconds) for fd in fds]
