"""A child's pipes on Windows, where no loop can wait on them: each has a thread, which also closes it.

The threads only move bytes. Sinks are still called by the owner, through a watch that is ready at once.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO

from activecli._host.pipes import CHUNK, LAST_CHUNKS, Pipes
from activecli._runtime.base import READY, Watch, start_thread

_READ_AHEAD = 4 * CHUNK
_SILENCE = 0.1  # after which a pipe that a grandchild holds open is taken to be empty
_PATIENCE = 1.0


class ThreadPipes(Pipes):
    def _begin(self) -> None:
        self._state = threading.Condition()
        self._inbox: list[tuple[IO[bytes], bytes]] = []
        self._held, self._room = 0, _READ_AHEAD
        self._reading = set(self._outputs)
        self._blocked: dict[IO[bytes], Callable[[], object]] = {}
        self._closed = False
        unserved = self._files[:]
        try:
            while unserved:
                job = self._write_all if unserved[-1] is self._stdin else self._read_all
                start_thread(partial(job, unserved[-1]), "activecli-pipe")
                unserved.pop()
        except OSError:
            for file in unserved:
                file.close()
            self.close()
            raise

    def _read_all(self, file: IO[bytes]) -> None:
        state, cancel = self._state, _canceller(file)
        with file:
            while file in self._reading:
                with state:
                    state.wait_for(lambda: self._held < self._room or self._closed)
                    if self._closed:
                        return
                    self._blocked[file] = cancel
                try:
                    chunk = os.read(file.fileno(), CHUNK)
                except OSError:
                    chunk = b""
                with state:
                    del self._blocked[file]
                    first = not self._inbox
                    self._inbox.append((file, chunk))
                    self._held += len(chunk)
                    if not chunk:
                        self._reading.remove(file)
                    state.notify_all()
                if first:
                    self._changed()

    def _write_all(self, file: IO[bytes]) -> None:
        state, outbox, cancel = self._state, self._outbox, _canceller(file)
        with suppress(OSError), file:
            while True:
                with state:
                    state.wait_for(lambda: outbox or not self.writable)
                    if not outbox or self._closed:
                        return
                    self._blocked[file] = cancel
                try:
                    outbox[0] = outbox[0][os.write(file.fileno(), outbox[0][:CHUNK]) :]
                except OSError:
                    self.writable = False
                    self._changed()
                    return
                finally:
                    with state:
                        del self._blocked[file]
                        state.notify_all()
                if not outbox[0]:
                    outbox.popleft()
                    if not outbox:
                        self._changed()

    def watches(self) -> list[Watch]:
        with self._state:
            return [(READY, False, self._deliver)] if self._inbox else []

    def read(self) -> None:
        self._deliver()

    def _deliver(self) -> None:
        with self._state:
            chunks, self._inbox, self._held = self._inbox, [], 0
            self._state.notify_all()
        for file, chunk in chunks:
            if sink := self._outputs.get(file):
                if not chunk:
                    del self._outputs[file]
                    self._changed()
                sink(chunk)

    def settle(self) -> None:
        deadline = time.monotonic() + _PATIENCE
        with self._state:
            self._room = LAST_CHUNKS * CHUNK
            self._state.notify_all()
            while self._reading and not self._closed and time.monotonic() < deadline:
                if not self._state.wait(_SILENCE) and self._reading <= self._blocked.keys():
                    break

    def drain(self) -> None:
        self._deliver()
        self._end_outputs()

    def write(self, data: bytes) -> None:
        with self._state:
            self._outbox.append(memoryview(data))
            self._state.notify_all()

    def close_stdin(self) -> None:
        """What has been queued still goes out, as it would have gone at once into a pipe on POSIX."""
        with self._state:
            self.writable = False
            self._state.notify_all()

    def close(self) -> None:
        self._outputs.clear()
        deadline = time.monotonic() + _SILENCE
        with self._state:
            self.writable, self._closed = False, True
            self._state.notify_all()
            while self._blocked and time.monotonic() < deadline:  # a thread may be just short of its call
                for cancel in self._blocked.values():
                    cancel()
                self._state.wait(0.005)


def _canceller(file: IO[bytes]) -> Callable[[], object]:
    """What frees a thread from a pipe whose other end is held by a process that was left running."""
    if sys.platform == "win32":
        import msvcrt

        from activecli._host.win32 import cancel_io

        return partial(cancel_io, msvcrt.get_osfhandle(file.fileno()))
    else:
        return lambda: None
