"""The asyncio backend. It uses none of the loop's subprocess or pipe methods, which some loops lack."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import Context
from threading import get_ident
from time import monotonic

from activecli._runtime.base import READY, AsyncBackend, Condition, Signal, Watch
from activecli._runtime.refusals import refusal

_tasks: set[asyncio.Task[None]] = set()  # a loop holds its tasks only weakly


class AsyncioBackend(AsyncBackend):
    def __init__(self) -> None:
        self.loop = self._loop = asyncio.get_running_loop()
        self._thread = get_ident()
        self._pid = os.getpid()

    @property
    def running(self) -> bool:
        return self._loop.is_running() and self._pid == os.getpid()

    def spawn(
        self, job: Callable[[], Awaitable[None]], on_exit: Callable[[], object], context: Context | None = None
    ) -> Callable[[], object]:
        async def run() -> None:
            await job()

        def exited(task: asyncio.Task[None]) -> None:
            _tasks.discard(task)
            on_exit()

        _close_stranded_tasks()
        # Not create_task(): an eager task factory would run the job before its starter is ready for it.
        task = asyncio.Task(run(), loop=self._loop, name="activecli", context=context)
        _tasks.add(task)
        task.add_done_callback(exited)
        return lambda: self._cancel(task)

    def _cancel(self, task: asyncio.Task[None]) -> None:
        if self._loop.is_running():
            self._call_soon(task.cancel)
        else:  # At once, so that the job takes no further step if its loop is run again.
            with suppress(RuntimeError):
                task.cancel()

    def ends_this_job(self, error: BaseException) -> bool:
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()):
            return task.cancelling() > 0
        return super().ends_this_job(error)

    def _call_soon(self, function: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # the loop is closed, and its waiters are gone
            self._loop.call_soon_threadsafe(function)

    async def wait(
        self,
        signal: Signal,
        condition: Condition,
        deadline: float | None = None,
        *,
        shield: bool = False,
        watches: Sequence[Watch] = (),
    ) -> bool:
        if shield:
            return await self._wait_shielded(signal, condition, deadline, watches)
        loop = self._loop
        future = loop.create_future()
        serving = False

        def resolve() -> None:
            if not future.done():
                try:  # noqa: SIM105
                    future.set_result(None)
                except asyncio.InvalidStateError:  # a signal handler was quicker
                    pass

        def wake() -> None:
            # Within a task or a watch the loop is awake, and looks for work before it sleeps. Anywhere else, a
            # finaliser or a signal handler may have cut in just as it goes to sleep.
            if get_ident() == self._thread and (
                serving or (asyncio.current_task(loop) if signal.reentrant else loop.is_running())
            ):
                resolve()
            else:
                self._call_soon(resolve)

        def serve(callback: Callable[[], object]) -> None:
            nonlocal serving
            try:
                serving = True
                callback()
            finally:
                serving = False

        timer = None
        calls: list[asyncio.Handle] = []
        signal.wakers.append(wake)
        try:
            if condition():
                return True
            for fd, writable, callback in watches:
                if fd == READY:
                    calls.append(loop.call_soon(serve, callback))
                    continue
                try:
                    (loop.add_writer if writable else loop.add_reader)(fd, serve, callback)
                except OSError as error:
                    raise refusal("wait for the CLI", error) from error
            while True:
                if deadline is not None:
                    timer = loop.call_later(deadline - monotonic(), resolve)
                await future
                future = loop.create_future()  # before the look, so that no wake-up is lost
                if condition():
                    return True
                if timer is not None and deadline is not None:
                    timer.cancel()
                    if monotonic() >= deadline:
                        return False
        finally:
            signal.wakers.remove(wake)
            if timer is not None:
                timer.cancel()
            for call in calls:
                call.cancel()
            for fd, writable, _ in watches:
                if fd != READY:
                    (loop.remove_writer if writable else loop.remove_reader)(fd)

    async def _wait_shielded(
        self, signal: Signal, condition: Condition, deadline: float | None, watches: Sequence[Watch]
    ) -> bool:
        cancelled = None
        # An anyio scope cancels again on every pass of the loop, unless its own shield is up.
        scope: AbstractContextManager[object] = nullcontext()
        if "anyio" in sys.modules:
            scope = sys.modules["anyio"].CancelScope(shield=True)
        with scope:
            while True:
                try:
                    met = await self.wait(signal, condition, deadline, watches=watches)
                    break
                except asyncio.CancelledError as error:
                    cancelled = error
        if cancelled is not None:
            raise cancelled
        return met


def _close_stranded_tasks() -> None:
    """Run the `finally` blocks of jobs whose loop was closed without cancelling them."""
    for task in [task for task in _tasks.copy() if task.get_loop().is_closed()]:
        _tasks.discard(task)
        task._log_destroy_pending = False  # type: ignore[attr-defined]
        if (coroutine := task.get_coro()) is not None:
            coroutine.close()
