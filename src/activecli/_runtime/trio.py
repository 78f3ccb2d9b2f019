"""The trio backend. Jobs are system tasks, so no nursery ties a command to the task that started it."""

from __future__ import annotations

import logging
import os
import selectors
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress
from contextvars import Context, copy_context
from math import inf
from threading import get_ident
from time import monotonic
from typing import Any

import trio

from activecli._runtime.base import READY, AsyncBackend, Condition, Signal, Watch

if sys.platform != "win32":
    from activecli._runtime.poller import LOOK_AGAIN, Poller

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
        with trio.CancelScope(shield=shield, deadline=inf if deadline is None else _on_trios_clock(deadline)):
            if watches and (ready := [callback for fd, _, callback in watches if fd == READY]):
                watches = [watch for watch in watches if watch[0] != READY]
                await trio.lowlevel.checkpoint()
                for callback in ready:
                    callback()
            await (_serve(signal, condition, watches) if watches else self._until(signal, condition))
        return bool(condition())

    async def _until(self, signal: Signal, condition: Condition) -> None:
        asleep: list[trio.lowlevel.Task] = []

        def resume() -> None:
            if asleep:
                trio.lowlevel.reschedule(asleep.pop())

        def wake() -> None:
            # A finaliser or a signal handler may have cut into trio's scheduler, even from within a task.
            if signal.reentrant or get_ident() != self._thread:
                self._call_soon(resume)
            else:
                resume()

        def abort(_: object) -> trio.lowlevel.Abort:
            asleep.clear()
            return trio.lowlevel.Abort.SUCCEEDED

        signal.wakers.append(wake)
        try:
            while not condition():
                asleep.append(trio.lowlevel.current_task())
                await trio.lowlevel.wait_task_rescheduled(abort)
        finally:
            signal.wakers.remove(wake)


def _on_trios_clock(deadline: float) -> float:
    return deadline - monotonic() + trio.current_time()


async def _serve(signal: Signal, condition: Condition, watches: Sequence[Watch]) -> None:
    """A trio task waits on one descriptor, so it is given that of an epoll or kqueue which holds all the others."""
    if sys.platform != "win32":
        poller = Poller(watches)
        wake = poller.wake
        signal.wakers.append(wake)
        try:
            while not condition():
                with ExitStack() as stack:
                    pipe, queue = poller.pipe, _queue_of(poller.watches, stack)
                    while True:
                        await (trio.lowlevel.wait_readable(queue) if pipe and queue else trio.sleep(LOOK_AGAIN))
                        poller.sleep(0)
                        if condition():
                            return
                        if not queue or poller.pipe is not pipe:
                            break
        finally:
            signal.wakers.remove(wake)
            poller.close()


def _queue_of(watches: Sequence[Watch], stack: ExitStack) -> Any:
    """A selector that is readable while any of the watches is ready, or `None` if the system refuses one."""
    with suppress(OSError):
        selector = stack.enter_context(selectors.DefaultSelector())
        for fd, writable, _ in watches:
            selector.register(fd, selectors.EVENT_WRITE if writable else selectors.EVENT_READ)
        return selector
    return None
