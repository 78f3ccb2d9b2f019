"""Waits on a child's descriptors on POSIX systems, for the backends that have no loop to do it."""

from __future__ import annotations

import os
import select
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

from activecli._runtime.base import Watch

assert sys.platform != "win32"

LOOK_AGAIN = 0.01
"""Seconds between two looks at a condition, while the host has no descriptor to spare for a wake-up."""


class Poller:
    """The watches of one wait, and a pipe that ends a sleep on them. It does without the pipe if none can be had."""

    def __init__(self, watches: Sequence[Watch]) -> None:
        self.watches = list(watches)
        self.pipe: tuple[int, ...] = ()
        self._pid = os.getpid()
        self._lock = threading.RLock()  # so that a thread still inside wake() cannot write to a reused descriptor
        self._open()

    def _open(self) -> None:
        with suppress(OSError):
            reader, writer = self.pipe = os.pipe()
            os.set_blocking(writer, False)
            self.watches.append((reader, False, lambda: os.read(reader, 4096)))

    def wake(self) -> None:
        """Safe from any thread, from a finaliser and from a signal handler."""
        if self._pid == os.getpid():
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

    def sleep(self, seconds: float) -> None:
        """Serve the watches that are ready, or else the first that become so within this time."""
        ready = _ready(self.watches, seconds if len(self.pipe) == 2 else min(seconds, LOOK_AGAIN))
        for fd, _, callback in self.watches:
            if fd in ready:
                callback()
        if len(self.pipe) < 2:
            if self.pipe:
                self.watches.pop()
                self.close()
            self._open()

    def close(self) -> None:
        # Not left to a finaliser, which a waker could run on the main thread, where Ctrl-C would cut it short.
        with self._lock:
            pipe, self.pipe = self.pipe, ()
        for fd in pipe:
            os.close(fd)


def _ready(watches: Sequence[Watch], seconds: float) -> list[int]:
    try:
        poll = select.poll()
        for fd, writable, _ in watches:
            poll.register(fd, select.POLLOUT if writable else select.POLLIN)
        return [fd for fd, _ in poll.poll(seconds * 1000)]
    except (AttributeError, OSError):  # eventlet removes poll, and it takes no more descriptors than their limit
        readers, writers = ([fd for fd, writable, _ in watches if writable == kind] for kind in (False, True))
        return [fd for fds in select.select(readers, writers, [], seconds) for fd in fds]
