"""Keeps so many commands started that have no conversation yet, and hands each one's process out once."""

from __future__ import annotations

import logging
import threading
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic

from activecli._async.command.command import AsyncCommand
from activecli._command import surroundings
from activecli._command.notices import printable
from activecli._command.options import Options, Policy
from activecli._runtime import AsyncBackend, AsyncRuntime
from activecli._runtime.base import Signal
from activecli.provider import Provider

_log = logging.getLogger("activecli")

_LOOK_AGAIN = 10.0
"""Seconds between looks at whether settings have changed. A first prompt is always preceded by one."""
_LIFETIME = 600.0
"""A process is then replaced, for what no file shows, such as the date or an MCP server's tools."""
_YOUNG = 60.0
"""A process that is lost before this age counts as a failure."""
_FIRST_DELAY, _LONGEST_DELAY = 0.5, 60.0


class AsyncSpare:
    """One command, and the start that it was given."""

    def __init__(self, command: AsyncCommand, changed: Signal) -> None:
        self.command, self.born, self.state = command, monotonic(), command._state
        self.wake = changed.notify
        self.state.changed.wakers.append(self.wake)
        self.start = command._engine.start_ahead(command._spec(), self.wake)

    @property
    def lost(self) -> bool:
        driver = self.command._engine.driver
        return driver is None or not driver.backend.running or (self.start.done and self.command.pid is None)

    @property
    def ready(self) -> bool:
        return self.start.done and not self.lost


class AsyncSpares:
    """Its job does not refer to whoever owns this, so the owner's finaliser can call `abandon`.

    Any thread may call `serve` and `abandon`.
    """

    def __init__(self, provider: Provider, options: Options, policy: Policy, count: int) -> None:
        self.closed = False
        self.error: BaseException | None = None
        """Why the latest start failed, until one succeeds."""
        self.changed = Signal(reentrant=True)
        self._provider, self._options, self._policy, self._count = provider, options.for_launch(), policy, count
        self._lock = threading.RLock()
        self._spares: list[AsyncSpare] = []
        self._leaving: list[AsyncSpare] = []
        self._backend: AsyncBackend | None = None  # That of the job, while it runs.
        self._delay = self._retry_at = 0.0
        self._look_at = monotonic() + _LOOK_AGAIN

    @property
    def ready(self) -> int:
        return sum(spare.ready for spare in self._spares[:])

    def fill(self) -> None:
        """Begin to keep the number up, if the caller has an event loop or needs none."""
        with self._lock:
            if self.closed or (self._backend is not None and self._backend.running):
                return
            try:
                backend = AsyncRuntime.current()
            except RuntimeError:
                return
            self._drop(self._spares[:])
            self._top_up()
            backend.spawn(partial(self._keep, backend), partial(self._exited, backend))
            self._backend = backend

    def serve(self, command: AsyncCommand) -> None:
        """Give a command that has just been opened a process, if there is one that was launched as its own would be.

        One that is still starting is nearer to its first result than a new one.
        """
        if (command.provider, command._state.options.for_launch()) != (self._provider, self._options):
            return
        with self._lock:
            usable = [spare for spare in self._spares if not spare.lost and (spare.ready or not self._delay)]
            if (spare := max(usable, key=lambda spare: spare.ready, default=None)) is None or self.closed:
                return
            self._spares.remove(spare)
            spare.state.changed.wakers.remove(spare.wake)
            if spare.ready:
                self._delay = self._retry_at = 0.0
        command._take_over(spare.command)
        self.changed.notify()

    def abandon(self) -> None:
        """Have all processes end. It takes no lock and does not wait."""
        self.closed = True
        for spare in self._spares[:]:
            spare.state.inbox.close()
        self.changed.notify()

    async def aclose(self) -> None:
        """Return when all processes have ended."""
        with self._lock:
            self.abandon()
            self._drop(self._spares[:])
        await self._see_off(self._leaving[:])

    async def _see_off(self, spares: list[AsyncSpare]) -> None:
        if spares:
            try:
                await spares[0].command.aclose()
            finally:  # A cancellation arrives only after the wait, and must not cut short the rest.
                await self._see_off(spares[1:])
            with suppress(ValueError):
                self._leaving.remove(spares[0])

    def _exited(self, backend: AsyncBackend) -> None:
        with self._lock:
            if self._backend is backend:
                self._backend = None
                self._drop(self._spares[:])

    async def _keep(self, backend: AsyncBackend) -> None:
        while not self.closed:
            with self._lock:
                self._weed()
                self._top_up()
            await self._see_off([spare for spare in self._leaving[:] if spare.lost])
            if monotonic() >= self._look_at:
                await self._drop_outdated(backend)
            due = min(self._look_at, self._retry_at if self._retry_at > monotonic() else inf)
            await backend.wait(self.changed, self._has_work, due)
        await self.aclose()

    def _has_work(self) -> bool:
        lacking = len(self._spares) < self._wanted and monotonic() >= self._retry_at
        recovered = self.error is not None and self.ready > 0
        return self.closed or lacking or recovered or any(spare.lost for spare in [*self._spares, *self._leaving])

    @property
    def _wanted(self) -> int:
        """After a failure, one start has to succeed before more are tried."""
        return self._count if self.error is None else 1

    def _top_up(self) -> None:
        while not self.closed and len(self._spares) < self._wanted and monotonic() >= self._retry_at:
            try:
                command = AsyncCommand(self._provider, self._options, policy=self._policy)
                self._spares.append(AsyncSpare(command, self.changed))
            except Exception as error:
                self._back_off(error)

    def _weed(self) -> None:
        if self.ready:
            self.error = None
        if any(spare.ready and monotonic() - spare.born > _YOUNG for spare in self._spares):
            self._delay = 0.0
        self._replace([spare for spare in self._spares if spare.lost])

    async def _drop_outdated(self, backend: AsyncBackend) -> None:
        ready = [spare for spare in self._spares[:] if spare.ready]
        outdated = [spare for spare in ready if monotonic() - spare.born > _LIFETIME]
        if ready and self._options.place is None:  # A place is not kept busy for this.
            with suppress(OSError):
                now = await backend.offload(partial(surroundings.digest, ready[0].state, self._provider))
                outdated = [spare for spare in ready if spare in outdated or spare.state.status.surroundings != now]
        with self._lock:
            self._replace([spare for spare in outdated if spare in self._spares])
        self._look_at = monotonic() + _LOOK_AGAIN

    def _replace(self, spares: list[AsyncSpare]) -> None:
        self._drop(spares)
        error = next((spare.start.value for spare in spares if spare.start.value), None)
        if error or any(monotonic() - spare.born < _YOUNG for spare in spares):
            self._back_off(error)

    def _back_off(self, error: BaseException | None) -> None:
        if monotonic() >= self._retry_at:  # Processes that were started together fail as one.
            self._delay = min(self._delay * 2 or _FIRST_DELAY, _LONGEST_DELAY)
            self._retry_at = monotonic() + self._delay
        if error is not None and not self.closed:
            if self.error is None:
                _log.warning("a pool could not start %s: %s", self._provider.name, printable(str(error)))
            self.error = error
            self.changed.notify()

    def _drop(self, spares: list[AsyncSpare]) -> None:
        for spare in spares:
            self._spares.remove(spare)
            self._leaving.append(spare)
            spare.state.inbox.close()
