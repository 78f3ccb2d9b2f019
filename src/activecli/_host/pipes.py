"""A child's three pipes, as descriptors that the owner's backend waits on. `pipe_threads` is the same for Windows."""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import IO, TypeAlias

from activecli._runtime.base import Watch
from activecli._runtime.refusals import refusal

CHUNK = 1 << 16
LAST_CHUNKS = 64  # more than a pipe can hold: a grandchild may write for ever

Sink: TypeAlias = Callable[[bytes], object]
"""Gets each chunk of an output, and an empty one at its end."""


class Pipes:
    """Only the owner calls these methods, but for `settle`. Sinks are called from a watch or from `drain`."""

    def __init__(self, stdin: IO[bytes] | None, outputs: dict[IO[bytes], Sink], changed: Callable[[], object]) -> None:
        self.writable = stdin is not None
        self._stdin = stdin
        self._outputs = dict(outputs)
        self._files = [*filter(None, [stdin]), *outputs]
        self._changed = changed
        self._outbox: deque[memoryview] = deque()
        self._failure: OSError | None = None
        self._begin()

    def _begin(self) -> None:
        if sys.platform != "win32":
            for file in self._files:
                os.set_blocking(file.fileno(), False)

    @property
    def flushed(self) -> bool:
        return not self._outbox

    def watches(self) -> list[Watch]:
        """Raises, once, what the system refused during the last wait, where nobody could have caught it."""
        if failure := self._failure:
            self._failure = None
            self.close_stdin()
            raise failure
        watches: list[Watch] = [(file.fileno(), False, partial(self._read, file)) for file in self._outputs]
        if self._stdin and self._outbox and self.writable:
            watches.append((self._stdin.fileno(), True, self._write_more))
        return watches

    def _read(self, file: IO[bytes]) -> bool:
        sink = self._outputs.get(file)
        if sink is None:
            return False
        try:
            chunk = os.read(file.fileno(), CHUNK)
        except BlockingIOError:
            return False
        except OSError as error:
            self._fail("read the CLI's output", error)
            return False
        if not chunk:
            del self._outputs[file]
            self._changed()
        sink(chunk)
        return True

    def read(self) -> None:
        for file in list(self._outputs):
            self._read(file)

    def settle(self) -> None:
        """The process has exited. Block until `drain` will find all that it wrote."""

    def drain(self) -> None:
        """Pass on what is left, and end the outputs."""
        for file in list(self._outputs):
            for _ in range(LAST_CHUNKS):
                if not self._read(file):
                    break
        self._end_outputs()

    def _end_outputs(self) -> None:
        while self._outputs:
            self._outputs.popitem()[1](b"")

    def write(self, data: bytes) -> None:
        waiting = bool(self._outbox)
        self._outbox.append(memoryview(data))
        if not waiting:
            self._flush()
            if self._outbox:
                self._changed()

    def _write_more(self) -> None:
        self._flush()
        if not self._outbox or not self.writable:
            self._changed()

    def _flush(self) -> None:
        outbox = self._outbox
        try:
            while outbox and self.writable and self._stdin:
                outbox[0] = outbox[0][os.write(self._stdin.fileno(), outbox[0]) :]
                if not outbox[0]:
                    outbox.popleft()
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self.writable = False
        except OSError as error:
            self._fail("write to the CLI", error)

    def _fail(self, action: str, error: OSError) -> None:
        self._failure = refusal(action, error)
        self._changed()

    def close_stdin(self) -> None:
        self.writable = False
        if self._stdin:
            self._stdin.close()

    def close(self) -> None:
        self.writable = False
        self._outputs.clear()
        for file in self._files:
            file.close()
