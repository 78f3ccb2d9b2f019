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
from time import monotonic
from typing import Any

from activecli._command.requests import Request
from activecli._command.state import CommandState
from activecli._command.status import ToolInvocation
from activecli._command.turn import TurnState
from activecli._runtime import AsyncBackend, AsyncRuntime
from activecli.errors import _RefusedError
from activecli.events import Answer

_log = logging.getLogger("activecli")

_LOOK_AGAIN = 0.25


class _Call:
    """A handler in progress. A task that it starts inherits this, and may outlive it."""

    def __init__(self, state: CommandState) -> None:
        self.state: CommandState | None = state
        self.outer = _current.get()


_current: ContextVar[_Call | None] = ContextVar("activecli_handler", default=None)


class AsyncHandlers:
    def __init__(self, state: CommandState) -> None:
        self.observed = 0
        """The `seq` of the last event that `on_event` is done with."""
        self.observing: AsyncBackend | None = None
        """The backend of the one job or thread that is calling `on_event`."""
        self._state = state

    @property
    def inside(self) -> bool:
        """Whether the caller is one of this command's handlers, or a callback of its budget or provider."""
        if self._state.status.thread == get_ident():
            return True
        call = _current.get()
        while call is not None and call.state is not self._state:
            call = call.outer
        return call is not None

    def refuse_inside(self, what: str) -> None:
        if self.inside:
            raise RuntimeError(f"{what} inside a handler of the same command would wait for ever: call it afterwards")

    def dispatch(self, backend: AsyncBackend) -> None:
        """Start the jobs that are due. A handler that can be given no thread has failed."""
        state = self._state
        inline = backend.runs_handlers_inline
        if (
            state.feed.unobserved
            and not self.observing
            and not (inline and state.feed.replay.seq <= state.feed.awaited_seq)
        ):
            try:
                self._observe_in_job(backend)
            except _RefusedError as error:  # The events wait for the next call.
                _log.warning("on_event is held up. %s", error)
        if state.status.invocations:
            with state.lock:
                for one in list(state.status.invocations.values()):
                    if one.cancel is None and one.outcome is None:
                        try:
                            one.cancel = backend.spawn(partial(self._invoke, one), lambda: None, _context(one.turn))
                        except _RefusedError as error:
                            one.outcome = None, error
                            state.inbox.poke()
        if state.requests.pending:
            for request in list(state.requests.pending.values()):
                turn = request.turn
                if not (inline and turn is not None and turn is state.inbox.turn) and request.claim():
                    answer = partial(self._answer, request)
                    try:
                        request.cancel = backend.spawn(answer, request.deny_if_unanswered, _context(turn))
                    except _RefusedError as error:
                        self._fail(turn, error, request)

    def _observe_in_job(self, backend: AsyncBackend) -> None:
        finished = False

        def exited() -> None:
            self._release(backend)
            if finished:
                self.dispatch(backend)

        async def job() -> None:
            nonlocal finished
            await self._feed(backend, None)
            finished = True

        if self._acquire(backend):
            try:
                backend.spawn(job, exited, _context(self._state.inbox.turn))
            except BaseException:
                self._release(backend)
                raise

    def _acquire(self, backend: AsyncBackend) -> bool:
        with self._state.lock:
            mine, self.observing = self.observing is None, self.observing or backend
        return mine

    def _release(self, backend: AsyncBackend) -> None:
        with self._state.lock:
            if self.observing is backend:
                self.observing = None
        self._state.changed.notify()

    async def catch_up(self, backend: AsyncBackend, seq: int, request: Request | None) -> None:
        """Have `on_event` see the events up to `seq`, and then call the request's handler here, if nobody has."""
        await self.observe(backend, seq)
        if request is not None and request.claim():
            await self._answer(request)

    async def observe(self, backend: AsyncBackend, seq: int) -> None:
        """Return once `on_event` has seen the events up to `seq`."""
        state = self._state
        while state.options.on_event and self.observed < seq and (state.feed.unobserved or self.observing):
            if (other := self.observing) and not other.running:
                self._release(other)
            elif other:
                # Nothing announces that another loop has stopped.
                deadline = None if other.loop is backend.loop else monotonic() + _LOOK_AGAIN
                await backend.wait(state.changed, lambda: self.observed >= seq or not self.observing, deadline)
            elif not backend.runs_handlers_inline:
                self._observe_in_job(backend)
            elif self._acquire(backend):
                try:
                    await self._feed(backend, seq)
                finally:
                    self._release(backend)
                self.dispatch(backend)

    async def _feed(self, backend: AsyncBackend, until: int | None) -> None:
        state = self._state
        queue, on_event = state.feed.unobserved, state.options.on_event
        assert on_event is not None
        while self.observing is backend and queue.refill() and (until is None or self.observed < until):
            event = queue.ready.popleft()
            try:
                await self._call(backend.call, on_event, event)
            except Exception as error:
                self._fail(state.feed.turn_of(event.seq), error)
            finally:
                self.observed = max(self.observed, event.seq)
            if not queue.ready:
                state.changed.notify()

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
            request.deny_if_unanswered()

    async def _invoke(self, invocation: ToolInvocation) -> None:
        outcome: tuple[object, BaseException | None] = None, RuntimeError("the function was cancelled")
        try:
            outcome = await self._call(AsyncRuntime.current().invoke, invocation.invoke.function), None
        except (Exception, SystemExit) as error:
            outcome = None, error
        finally:
            invocation.outcome = invocation.outcome or outcome
            self._state.inbox.poke()

    async def _call(self, way: Callable[..., Any], *args: object) -> object:
        call = _Call(self._state)
        token = _current.set(call)
        try:
            return await way(*args)
        finally:
            call.state = None
            _current.reset(token)

    def _fail(self, turn: TurnState | None, error: Exception, request: Request | None = None) -> None:
        state = self._state
        with state.lock:
            if request is not None:
                request.settle(Answer("denied"))
            # The reader of a turn that is done still waits for on_event, and so has yet to hear how it ended.
            too_late = turn is None or (turn.done and request is not None)
            if turn is None or too_late or turn.origin == "agent" or turn.failure is not None:
                _log.error("a handler raised", exc_info=error)
            if turn is not None and not too_late:
                turn.stop.ask(error)
        state.inbox.poke()


def _context(turn: TurnState | None) -> Context:
    return copy_context() if turn is None else turn.context.copy()
