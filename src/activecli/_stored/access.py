"""Gives a provider's session store its files, its environment and short-lived processes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from time import monotonic
from typing import Any

from activecli import _wire
from activecli._command.options import unsupported
from activecli._host.machine import Machine
from activecli._runtime import Backend
from activecli._runtime.base import Signal
from activecli._sync.process import serve, shut_down
from activecli.adapter import Launch, SessionStore, Setup
from activecli.errors import CliExitedError, DeadlineError, OutputLimitError, RunCancelledError
from activecli.provider import Provider
from activecli.toolkit import toolkit_of

_LOOK_AGAIN = 0.1
_TIME_TO_LEAVE = 0.5


def open_store(provider: Provider, machine: Machine, setup: Setup, give_up: Callable[[], bool] = bool) -> SessionStore:
    """`setup` gives the working directory and the project's trust."""
    if not provider.capabilities.sessions:
        raise unsupported(provider, "stored sessions")
    return provider.session_store(Access(provider, machine, setup, give_up))


class Access:
    """A `StoreAccess`."""

    def __init__(self, provider: Provider, machine: Machine, setup: Setup, give_up: Callable[[], bool]) -> None:
        self.files, self.put, self.lock = machine, machine.put, machine.lock
        self.environ = machine.environment(provider)
        self.working_dir = machine.expanded(setup.working_dir)
        self.give_up = give_up
        self._provider = provider
        self._setup = Setup(machine=machine, working_dir=self.working_dir, trust_project=setup.trust_project)

    @contextmanager
    def start(self, launch: Launch) -> Iterator[Process]:
        provider = self._provider
        with self.files.reliably():
            launch = toolkit_of(provider).launch(provider, launch, self._setup, self.environ)
        process = Process(provider, self.files, self.give_up)
        patience = 0.0
        try:
            process.child.spawn(launch, self.environ, self.working_dir)
            yield process
            patience = _TIME_TO_LEAVE
        finally:
            shut_down(process.backend, process.child, process.wake, patience)


class Process:
    """A `Peer`. Each wait may last for the provider's `startup_timeout`."""

    def __init__(self, provider: Provider, machine: Machine, give_up: Callable[[], bool]) -> None:
        self.backend, self.wake = Backend(), Signal(reentrant=True)
        self.child = machine.child(provider, self._receive, self.wake.notify)
        self._provider, self._give_up = provider, give_up
        self._unread = bytearray()
        self._lines = 0  # How many whole lines are in `_unread`.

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

    def _receive(self, chunk: bytes) -> None:
        if len(self._unread) <= self._provider.max_line_bytes:
            self._unread += chunk
            self._lines += chunk.count(b"\n")

    def _wait(self, until: Callable[[], object]) -> None:
        """Return once the condition holds, or the process has exited."""
        provider, child = self._provider, self.child
        name, seconds, limit = provider.name, provider.startup_timeout, provider.max_line_bytes
        deadline = monotonic() + seconds

        def over() -> object:
            return until() or child.exited or len(self._unread) > limit

        while not serve(self.backend, child, self.wake, over, monotonic() + _LOOK_AGAIN):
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
