"""A short-lived process of a CLI, for code that blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from time import monotonic
from typing import TYPE_CHECKING, Any

from activecli import _wire
from activecli._fetch import Fetch, Fetched
from activecli._host.machine import Machine
from activecli._runtime import Backend
from activecli._runtime.base import Signal
from activecli._sync.process import serve, shut_down
from activecli.adapter import Launch
from activecli.errors import CliExitedError, DeadlineError, OutputLimitError, RunCancelledError
from activecli.provider import Provider

if TYPE_CHECKING:
    from activecli._host.loopback_http import LoopbackHttp

_LOOK_AGAIN = 0.1
_TIME_TO_LEAVE = 0.5


@contextmanager
def started(
    provider: Provider,
    machine: Machine,
    launch: Launch,
    environ: Mapping[str, str],
    working_dir: str,
    give_up: Callable[[], bool],
) -> Iterator[Process]:
    """The process's whole tree ends with the block."""
    process = Process(provider, machine, give_up)
    patience = 0.0
    try:
        process.child.spawn(launch, environ, working_dir)
        yield process
        patience = _TIME_TO_LEAVE
    finally:
        shut_down(process.backend, process.child, process.wake, patience)


class Process:
    """A `Peer`. Each wait may last for the provider's `startup_timeout`."""

    def __init__(self, provider: Provider, machine: Machine, give_up: Callable[[], bool]) -> None:
        self.backend, self.wake = Backend(), Signal(reentrant=True)
        self.child = machine.child(provider, self._receive, self.wake.notify)
        self._provider, self._machine, self._give_up = provider, machine, give_up
        self._unread = bytearray()
        self._lines = 0  # How many whole lines are in `_unread`.
        self._poked = False

    @property
    def stderr(self) -> str:
        return self.child.stderr

    def send(self, frame: Mapping[str, Any]) -> None:
        self.child.write(_wire.one_line(frame) + b"\n")

    def read_line(self) -> bytes:
        self._wait(lambda: self._lines)
        if not self._lines:
            name = self._provider.name
            raise CliExitedError(f"{name} ended before it had answered.", provider=name, stderr=self.stderr)
        end = self._unread.index(b"\n") + 1
        line = bytes(self._unread[:end])
        del self._unread[:end]
        self._lines -= 1
        return line

    def finish(self) -> tuple[int, bytes]:
        self.child.finish_stdin()
        self._wait(bool)
        self.child.kill()
        return self.child.exit_code or 0, bytes(self._unread)

    def fetch(self, port: int, path: str, **more: Any) -> Fetched:
        got: list[Fetched] = []
        with closing(self._machine.http(self._poke, self.child)) as http:
            http.start(Fetch(port=port, path=path, then=got.append, **more))
            self._wait(lambda: got, http)
        return got[0] if got else Fetched(problem="the process has ended")

    def _poke(self) -> None:
        self._poked = True
        self.wake.notify()

    def _receive(self, chunk: bytes) -> None:
        if len(self._unread) <= self._provider.max_line_bytes:
            self._unread += chunk
            self._lines += chunk.count(b"\n")

    def _wait(self, until: Callable[[], object], http: LoopbackHttp | None = None) -> None:
        """Return once the condition holds, or the process has exited."""
        provider, child = self._provider, self.child
        name, seconds, limit = provider.name, provider.startup_timeout, provider.max_line_bytes
        deadline = monotonic() + seconds

        def over() -> object:
            return until() or child.exited or len(self._unread) > limit

        def served(until_then: float) -> object:
            if http is None:
                return serve(self.backend, child, self.wake, over, until_then)
            # The sockets to watch change as a request goes on, so each change ends the wait.
            self._poked = False
            http.deliver()
            if not over():
                watches = [*child.watches(), *http.watches()]
                self.backend.wait(self.wake, lambda: self._poked or over(), until_then, watches=watches)
            return over()

        while not served(monotonic() + _LOOK_AGAIN):
            if self._give_up():
                raise RunCancelledError(f"The call of {name} was given up.", provider=name)
            if monotonic() > deadline:
                message = f"{name} did not answer within {seconds:g} s. Raise the provider's startup_timeout."
                raise DeadlineError(message, seconds=seconds, option="startup_timeout", stderr=self.stderr)
        if child.exited:
            child.drain()
        if len(self._unread) > limit:
            message = f"{name} wrote more than {limit:,} bytes at once. Raise the provider's max_line_bytes."
            raise OutputLimitError(message, stream="stdout", limit_bytes=limit, option="max_line_bytes")
