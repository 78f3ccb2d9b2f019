"""The trio backend. Jobs are system tasks, so no nursery ties a command to the task that started it."""

from __future__ import annotations

import logging
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import Context, copy_context
from threading import get_ident
from time import monotonic

import trio

from activecli._runtime.base import READY, AsyncBackend, Condition, Signal, Watch

_log = logging.getLogger("activecli")


class TrioBackend(AsyncBackend):
    def __init__(self) -> None:
        self.loop = self._token = trio.lowlevel.current_trio_token()
        self._thread = get_ident()
        self._pid = os.getpid()

    @property
    def running(self) -> bool:
        return self._pid == os.getpid()  # a run cannot pause, and cancels its system tasks when it ends

    def spawn(
        self, job: Callable[[], Awaitable[None]], on_exit: Callable[[], object], context: Context | None = None
    ) -> Callable[[], object]:
        scope = trio.CancelScope()

        async def run() -> None:
            try:
                with scope:
                    await job()
            except Exception:  # from a system task it would end the whole run
                _log.exception("a background job failed")
            finally:
                on_exit()

        trio.lowlevel.spawn_system_task(run, name="activecli", context=copy_context() if context is None else context)
        return lambda: self._call_soon(scope.cancel)

    def _call_soon(self, function: Callable[[], object]) -> None:
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(function)

    async def wait(
        self,
        signal: Signal,
        condition: Condition,
        deadline: float | None = None,
        *,
        shield: bool = False,
        watches: Sequence[Watch] = (),
    ) -> bool:
        if deadline is None and not shield and not watches:
            await self._until(signal, condition)
            return True
        with trio.CancelScope(shield=shield) as scope:
            if deadline is not None:
                scope.relative_deadline = max(deadline - monotonic(), 0)
            if watches:
                async with trio.open_nursery() as nursery:
                    for watch in watches:
                        nursery.start_soon(_serve, *watch)
                    await self._until(signal, condition)
                    nursery.cancel_scope.cancel()
            else:
                await self._until(signal, condition)
        return bool(condition())

    async def _until(self, signal: Signal, condition: Condition) -> None:
        event = trio.Event()

        def wake() -> None:
            if signal.reentrant or get_ident() != self._thread:
                self._call_soon(lambda: event.set())
            else:
                event.set()

        signal.wakers.append(wake)
        try:
            while not condition():
                if event.is_set():
                    event = trio.Event()
                else:
                    await event.wait()
        finally:
            signal.wakers.remove(wake)


async def _serve(fd: int, writable: bool, callback: Callable[[], object]) -> None:
    if fd == READY:
        await trio.lowlevel.checkpoint_if_cancelled()
        callback()
        return
    ready = trio.lowlevel.wait_writable if writable else trio.lowlevel.wait_readable
    while True:
        await ready(fd)
        callback()
