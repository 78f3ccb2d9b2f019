"""What the backends share."""

from __future__ import annotations

import _thread
import errno
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context, copy_context
from typing import Any, TypeAlias, TypeVar

from activecli._runtime.refusals import naming_shortages, refusal
from activecli.errors import _RefusedError

_T = TypeVar("_T")

Condition: TypeAlias = Callable[[], object]
Watch: TypeAlias = tuple[int, bool, Callable[[], object]]
"""A descriptor, whether to wait until it is writable and not readable, and what to call each time that it is."""
READY = -1
"""In place of a descriptor: call once, as soon as others have had their turn. Windows has no other kind of watch."""


class Signal:
    """Wakes whoever waits, in any thread or loop, to look at their condition again.

    It takes no lock. A waiter registers before it looks, so no wake-up is lost.
    """

    __slots__ = ("reentrant", "wakers")

    def __init__(self, *, reentrant: bool = False) -> None:
        self.reentrant = reentrant
        """Whether `notify` may come from a finaliser or a signal handler, which can cut into the loop's own code."""
        self.wakers: list[Callable[[], object]] = []

    def notify(self) -> None:
        if self.wakers:
            for wake in self.wakers[:]:
                wake()


def start_thread(target: Callable[[], object], name: str) -> None:
    """Run `target` on a daemon thread. Unlike `Thread.start()`, this is one step that Ctrl-C cannot tear."""
    thread = threading.Thread(target=target, name=name, daemon=True)

    def start() -> None:
        try:
            thread.start()
        except RuntimeError:  # no thread to be had, but this one will do
            target()

    try:
        _thread.start_new_thread(start, ())
    except RuntimeError as error:
        raise refusal("start a thread", OSError(errno.EAGAIN, str(error))) from error


class AsyncBackend(ABC):
    """An event loop. `threads.Backend` is the blocking twin of this class."""

    runs_handlers_inline = False
    loop: object
    """Tells one event loop from another."""

    @property
    @abstractmethod
    def running(self) -> bool:
        """Whether jobs started here still make progress. Safe from any thread."""

    @abstractmethod
    def spawn(
        self, job: Callable[[], Awaitable[None]], on_exit: Callable[[], object], context: Context | None = None
    ) -> Callable[[], object]:
        """Start a job that no scope owns, and return what cancels it. `on_exit` is called even if it never ran."""

    @abstractmethod
    async def wait(
        self,
        signal: Signal,
        condition: Condition,
        deadline: float | None = None,
        *,
        shield: bool = False,
        watches: Sequence[Watch] = (),
    ) -> bool:
        """Wait until `condition` holds (true) or `time.monotonic()` passes `deadline` (false).

        With `shield`, a cancellation takes effect only afterwards. One job at a time may give a backend `watches`.
        """

    def ends_this_job(self, error: BaseException) -> bool:
        """Whether an exception is the calling job's own cancellation, and not the failure of something it awaited."""
        return not isinstance(error, Exception | SystemExit | KeyboardInterrupt)

    def release(self) -> None:  # noqa: B027
        """Close the descriptors that waits with `watches` keep for the next. The job that waited calls it."""

    async def call(self, function: Callable[..., Any], *args: object) -> Any:
        """Call a user's function, plain or async."""
        value = function(*args)
        return await value if isinstance(value, Awaitable) else value

    async def invoke(self, function: Callable[[], object]) -> object:
        """Call a user's function that may take long: an async one here, and a plain one off the loop."""
        from inspect import iscoroutinefunction

        value = function() if iscoroutinefunction(function) else await self._on_thread(function, or_here=False)
        return await value if isinstance(value, Awaitable) else value

    async def offload(self, function: Callable[[], _T]) -> _T:
        """Call a function of the library's that may block, off the loop. If the wait is cancelled, it runs on.

        It is called on the loop if no thread can be had, as ending a process or saving work cannot be put off.
        """
        with naming_shortages():
            return await self._on_thread(function, or_here=True)

    async def _on_thread(self, function: Callable[[], _T], *, or_here: bool) -> _T:
        done, context = Signal(), copy_context()
        values: list[_T] = []
        errors: list[BaseException] = []

        def run() -> None:
            try:
                values.append(context.run(function))
            except BaseException as error:
                errors.append(error)
            done.notify()

        try:
            start_thread(run, "activecli-worker")
        except _RefusedError:
            if not or_here:
                raise
            run()
        await self.wait(done, lambda: values or errors)
        if errors:
            raise errors.pop()
        return values[0]
