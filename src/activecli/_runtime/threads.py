"""The backend of the blocking twin: daemon threads, and no event loop. It mirrors `base.AsyncBackend`."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from contextvars import Context, copy_context
from time import monotonic
from typing import Any, TypeVar

from activecli._runtime.base import READY, Condition, Signal, Watch, start_thread
from activecli._runtime.poller import Poller
from activecli._runtime.refusals import naming_shortages

_T = TypeVar("_T")

_LONGEST_SLEEP = 86400.0
# Ctrl-C does not wake the main thread if it comes just as that falls asleep, or to another thread. On Windows it never
# interrupts the wait for a lock.
_LOOK_FOR_CTRL_C = 0.1 if sys.platform == "win32" else 0.5


class Backend:
    runs_handlers_inline = True
    loop = None

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._poller: Poller | None = None

    @property
    def running(self) -> bool:
        return self._pid == os.getpid()  # a forked process has none of the threads

    def spawn(
        self, job: Callable[[], None], on_exit: Callable[[], object], context: Context | None = None
    ) -> Callable[[], object]:
        chosen = copy_context() if context is None else context

        def run() -> None:
            try:
                chosen.run(job)
            finally:
                on_exit()

        start_thread(run, "activecli")
        return lambda: None  # a thread cannot be cancelled

    def wait(
        self,
        signal: Signal,
        condition: Condition,
        deadline: float | None = None,
        *,
        shield: bool = False,
        watches: Sequence[Watch] = (),
    ) -> bool:
        """There is no shield against a second Ctrl-C: the caller leaves, and the job finishes alone."""
        if ready := [callback for fd, _, callback in watches if fd == READY]:
            watches = [watch for watch in watches if watch[0] != READY]
            for callback in ready:
                callback()
        sleeper: _Latch | Poller = _Latch()  # On Windows there are no descriptors to watch, as each pipe has a thread.
        if watches:
            sleeper = self._poller = self._poller or Poller()
        longest = _LOOK_FOR_CTRL_C if threading.get_ident() == threading.main_thread().ident else _LONGEST_SLEEP
        wake = sleeper.wake
        signal.wakers.append(wake)
        try:
            while not condition():
                left = longest if deadline is None else min(deadline - monotonic(), longest)
                sleeper.sleep(watches, max(left, 0))
                if left <= 0:
                    return bool(condition())
            return True
        finally:
            signal.wakers.remove(wake)

    def ends_this_job(self, error: BaseException) -> bool:
        return False  # a thread cannot be cancelled

    def release(self) -> None:
        poller, self._poller = self._poller, None
        if poller is not None:
            poller.close()

    def call(self, function: Callable[..., Any], *args: object) -> Any:
        value = function(*args)
        if isinstance(value, Awaitable):
            if isinstance(value, Coroutine):
                value.close()
            raise TypeError("Command cannot wait for an async handler: use a plain function, or AsyncCommand")
        return value

    def invoke(self, function: Callable[[], object]) -> object:
        """Only on a job's own thread, which gives an async function a loop of its own."""
        value = function()
        if not isinstance(value, Coroutine):
            return value
        import asyncio

        return asyncio.run(value)

    def offload(self, function: Callable[[], _T]) -> _T:
        with naming_shortages():
            return function()


class _Latch:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def wake(self) -> None:
        if self._lock.locked():
            with suppress(RuntimeError):  # another thread was quicker
                self._lock.release()

    def sleep(self, watches: Sequence[Watch], seconds: float) -> None:
        self._lock.acquire(timeout=seconds)
