"""Calls the user's handlers, apart from the driver, so that a slow one never keeps the CLI's output unread.

On a loop each request has a job of its own, and one job feeds `on_event` in order. Blocking code calls them on the
thread that waits for the turn, and starts a job only when there is no turn to wait for.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from functools import partial
from threading import get_ident
from typing import Any

from activecli._async.command.driver import AsyncDriver
from activecli._command.core import Core
from activecli._command.invocations import ToolInvocation
from activecli._command.requests import Request
from activecli._command.turn import TurnState
from activecli._runtime import AsyncBackend, AsyncRuntime
from activecli.events import Answer

_log = logging.getLogger("activecli")


class _Call:
    """A handler in progress. A task that it starts inherits this, and may outlive it."""

    def __init__(self, core: Core) -> None:
        self.core: Core | None = core
        self.outer = _current.get()


_current: ContextVar[_Call | None] = ContextVar("activecli_handler", default=None)


class AsyncHandlers:
    def __init__(self, core: Core) -> None:
        self.observed = 0
        """The `seq` of the last event that `on_event` is done with."""
        self.observing = False
        self.driver: AsyncDriver | None = None
        self._core = core

    @property
    def inside(self) -> bool:
        """Whether the caller is one of this command's handlers, or a callback of its budget or provider."""
        if (driver := self.driver) is not None and not driver.retired and driver.thread == get_ident():
            return True
        call = _current.get()
        while call is not None and call.core is not self._core:
            call = call.outer
        return call is not None

    def refuse_inside(self, what: str) -> None:
        if self.inside:
            raise RuntimeError(f"{what} inside a handler of the same command would wait for ever: call it afterwards")

    def dispatch(self, backend: AsyncBackend) -> None:
        """Start the jobs that are due."""
        core = self._core
        inline = backend.runs_handlers_inline
        if core.unobserved and not self.observing and not (inline and core.replay.seq <= core.awaited_seq):
            self._observe_in_job(backend)
        if core.invocations:
            with core.lock:
                for one in list(core.invocations.values()):
                    if one.cancel is None and one.outcome is None:
                        one.cancel = backend.spawn(partial(self._invoke, one), lambda: None, _context(one.turn))
        if core.requests.pending:
            for request in list(core.requests.pending.values()):
                turn = request.turn
                if not (inline and turn is not None and turn is core.turn) and request.claim():
                    request.cancel = backend.spawn(partial(self._answer, request), request.lapse, _context(turn))

    def _observe_in_job(self, backend: AsyncBackend) -> None:
        finished = False

        def exited() -> None:
            self._release()
            if finished:
                self.dispatch(backend)

        async def job() -> None:
            nonlocal finished
            await self._feed(None)
            finished = True

        if self._acquire():
            backend.spawn(job, exited, _context(self._core.turn))

    def _acquire(self) -> bool:
        with self._core.lock:
            mine, self.observing = not self.observing, True
        return mine

    def _release(self) -> None:
        self.observing = False
        self._core.changed.notify()

    async def observe(self, backend: AsyncBackend, seq: int) -> None:
        """Return once `on_event` has seen the events up to `seq`."""
        core = self._core
        while core.options.on_event and self.observed < seq and (core.unobserved or self.observing):
            if self.observing:
                await backend.wait(core.changed, lambda: self.observed >= seq or not self.observing)
            elif not backend.runs_handlers_inline:
                self._observe_in_job(backend)
            elif self._acquire():
                try:
                    await self._feed(seq)
                finally:
                    self._release()
                self.dispatch(backend)

    async def _feed(self, until: int | None) -> None:
        core, backend = self._core, AsyncRuntime.current()
        queue, on_event = core.unobserved, core.options.on_event
        assert on_event is not None
        while queue.refill() and (until is None or self.observed < until):
            event = queue.ready.popleft()
            try:
                await self._call(backend.call, on_event, event)
            except Exception as error:
                self._fail(core.turn_of(event.seq), error)
            finally:
                self.observed = event.seq
            if not queue.ready:
                core.changed.notify()

    async def answer_inline(self, request: Request) -> None:
        if request.claim():
            await self._answer(request)

    async def _answer(self, request: Request) -> None:
        assert request.handler is not None
        try:
            value = await self._call(AsyncRuntime.current().call, request.handler, request.event)
            if value is not None and request.answer is None and not request.deferred:
                raise TypeError(
                    f"{request.option} returned a {type(value).__name__}, which answers nothing: "
                    "call a method of the request, such as approve() or deny()"
                )
        except Exception as error:
            self._fail(request.turn, error, request)
        finally:
            request.lapse()

    async def _invoke(self, invocation: ToolInvocation) -> None:
        outcome: tuple[object, BaseException | None] = None, RuntimeError("the function was cancelled")
        try:
            outcome = await self._call(AsyncRuntime.current().invoke, invocation.invoke.function), None
        except (Exception, SystemExit) as error:
            outcome = None, error
        finally:
            invocation.outcome = invocation.outcome or outcome
            self._core.poke()

    async def _call(self, way: Callable[..., Any], *args: object) -> object:
        call = _Call(self._core)
        token = _current.set(call)
        try:
            return await way(*args)
        finally:
            call.core = None
            _current.reset(token)

    def _fail(self, turn: TurnState | None, error: Exception, request: Request | None = None) -> None:
        core = self._core
        with core.lock:
            if request is not None:
                request.settle(Answer("denied"))
            if turn is None or turn.origin == "agent" or turn.failure is not None or (turn.done and request):
                _log.error("a handler raised", exc_info=error)
            elif turn.done:  # the turn's reader waits for on_event, so it has yet to hear how the turn ended
                turn.failure, turn.error = error, turn.error or error
            if turn is not None and not turn.done:
                turn.end(error)
        core.poke()


def _context(turn: TurnState | None) -> Context:
    return copy_context() if turn is None else turn.context.copy()
