"""The trio backend. Jobs are system tasks, so no nursery ties a command to the task that started it."""

from __future__ import annotations

import logging
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext, suppress
from contextvars import Context, copy_context
from math import inf
from threading import get_ident
from time import monotonic

import trio
from trio.lowlevel import Abort, Task, current_task, reschedule, wait_task_rescheduled

from activecli._runtime.base import READY, AsyncBackend, Condition, Signal, Watch
from activecli._runtime.poller import LOOK_AGAIN, Poller

_log = logging.getLogger("activecli")

_NO_SCOPE = nullcontext()


class TrioBackend(AsyncBackend):
    def __init__(self) -> None:
        self.loop = self._token = trio.lowlevel.current_trio_token()
        self._thread = get_ident()
        self._pid = os.getpid()
        self._poller: Poller | None = None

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
        left = inf if deadline is None else deadline - monotonic()
        asleep: list[Task] = []
        timed_out = False

        def resume() -> None:
            if asleep:
                reschedule(asleep.pop())

        def wake() -> None:
            # A finaliser or a signal handler may have cut into trio's scheduler, even from within a task.
            if signal.reentrant or get_ident() != self._thread:
                self._call_soon(resume)
            else:
                resume()

        def abort(_: object) -> Abort:
            nonlocal timed_out
            # The wait's own deadline ends it without a `Cancelled`, which would slow down each paced read.
            if timed_out := left > 0 and scope is not None and scope.cancel_called:
                resume()
                return Abort.FAILED
            asleep.clear()
            return Abort.SUCCEEDED

        scope = trio.CancelScope(shield=shield, relative_deadline=max(left, 0)) if shield or left < inf else None
        with scope or _NO_SCOPE:
            if watches and (ready := [callback for fd, _, callback in watches if fd == READY]):
                watches = [watch for watch in watches if watch[0] != READY]
                await trio.lowlevel.checkpoint()
                for callback in ready:
                    callback()
            if watches:
                await self._serve(signal, condition, watches)
                return True
            signal.wakers.append(wake)
            try:
                while not condition():
                    if timed_out:
                        return False
                    asleep.append(current_task())
                    await wait_task_rescheduled(abort)
                return True
            finally:
                signal.wakers.remove(wake)
        return bool(condition())

    async def _serve(self, signal: Signal, condition: Condition, watches: Sequence[Watch]) -> None:
        """A trio task waits on one descriptor, so it is given that of an epoll or kqueue which holds all the others."""
        poller = self._poller = self._poller or Poller()
        wake = poller.wake
        signal.wakers.append(wake)
        try:
            pipe = queue = None
            while not condition():
                if queue is None or poller.pipe is not pipe:
                    pipe, queue = poller.pipe, poller.enlist(watches)
                await (trio.sleep(LOOK_AGAIN) if queue is None else trio.lowlevel.wait_readable(queue))
                poller.sleep(watches, 0)
        finally:
            signal.wakers.remove(wake)

    def release(self) -> None:
        poller, self._poller = self._poller, None
        if poller is not None:
            poller.close()
