"""The caller's handle on one turn."""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic
from typing import Generic, Self

from activecli import _checks
from activecli._async.command.engine import AsyncEngine
from activecli._command.inbox import AdapterCall
from activecli._command.options import unsupported
from activecli._command.queues import DELTAS
from activecli._command.turn import TurnState
from activecli._runtime import AsyncBackend
from activecli.adapter import Adapter
from activecli.events import Event, RequestEvent
from activecli.results import Result, T


class AsyncTurn(Generic[T]):
    """One message and the agent's work on it, as `send()` returns it. Iterate over it to get its events.

    Only one consumer can read a turn at a time. Leaving its `with` block before the turn has ended interrupts it.
    """

    def __init__(self, engine: AsyncEngine, state: TurnState) -> None:
        self._engine = engine
        self._state = state
        self._ready = state.queue.ready
        self._plain = False  # whether a delta can be handed over with no more ado

    @property
    def done(self) -> bool:
        """Whether the turn has ended. It may still have unread events."""
        return self._state.done

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        ready = self._ready
        if self._plain and ready and type(ready[0]) in DELTAS:
            return ready.popleft()
        event = await self.next_event()
        assert event is not None
        return event

    async def next_event(self, timeout: float | None = None) -> Event | None:
        """Return the next event. After the last one, this raises as iteration does.

        Args:
            timeout: The most seconds to wait. If they pass, the result is `None`.
        """
        seconds = _checks.seconds("timeout", timeout, zero=True)
        state, engine = self._state, self._engine
        engine.handlers.refuse_inside("Reading a turn")
        if state.reader.present:
            raise RuntimeError("a turn has one consumer at a time: to observe it from elsewhere, use events()")
        state.reader.present, self._plain = True, False
        try:
            backend = engine.backend()
            self._move_on(warn=False)
            deadline = None if seconds is None else monotonic() + seconds
            if not state.queue and not await engine.wait(
                backend, state.signal, lambda: state.queue or state.done, deadline
            ):
                return None
            if event := await self._take(backend):
                self._plain = state.reader.held is None and not (
                    backend.runs_handlers_inline and engine.state.options.on_event
                )
                return event
            await engine.raise_if_failed(backend, state)
            raise StopAsyncIteration
        except KeyboardInterrupt:
            await self.interrupt()
            raise
        finally:
            state.reader.present, state.reader.left_at = False, monotonic()

    async def result(self) -> Result[T]:
        """Wait for the turn to end, and return its result. Unread events are dropped, and unanswered requests denied.

        Raises:
            TurnFailedError: The CLI reported a failure, such as `AuthError` or `RateLimitError`.
            CliExitedError: The CLI ended in the middle of the turn.
            DeadlineError: `timeout` or `idle_timeout` passed.
            MaxTurnsError: The agent needed more model calls than `max_turns`.
            BudgetExceededError: The budget ran out.
            StructuredOutputError: The answer does not fit `output`.
        """
        state, engine = self._state, self._engine
        engine.handlers.refuse_inside("result()")
        try:
            backend = engine.backend()
            if state.reader.present:  # the events are that consumer's
                await engine.watch(lambda: state.done, None, deny=True)
            else:
                while True:
                    done = state.done
                    self._move_on(warn=True)
                    if not await self._take(backend, skip=True):
                        if done:
                            break
                        await engine.wait(backend, state.signal, lambda: state.queue or state.done)
            await engine.raise_if_failed(backend, state)
        except KeyboardInterrupt:
            await self.interrupt()
            raise
        assert state.result is not None
        return state.result

    async def steer(self, message: str) -> bool:
        """Add a message to the running turn. The agent then answers that message too.

        Args:
            message: What to tell the agent.

        Returns:
            False if the turn has ended or is ending, so that the agent did not get the message.

        Raises:
            UnsupportedError: The CLI takes no message during a turn.
        """
        state, provider = self._state, self._state.spec.provider
        if not _checks.instance("message", message, str).strip():
            raise ValueError("the message must not be blank")
        if not provider.capabilities.steer:
            raise unsupported(provider, "steer()")

        def steer(adapter: Adapter, finish: Callable[[object], None]) -> None:
            def then(taken: bool) -> None:  # The driver calls it.
                if taken:
                    state.note_steered(message)
                finish(taken)

            if state.spec.provider.capabilities.steer:  # A fallback may have taken over meanwhile.
                adapter.steer(message, then)
            else:
                finish(False)

        return not (state.done or state.spec.compact) and bool(
            await self._engine.call_adapter(AdapterCall(steer, state), "steer()", provider.startup_timeout)
        )

    async def interrupt(self) -> None:
        """End the turn, and return once it and its commands have stopped. You can call this at any time."""
        await self._engine.interrupt(self._state)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.interrupt()

    def __repr__(self) -> str:
        state = self._state
        outcome = "failed" if state.error or state.failure or not state.result else state.result.status
        status = outcome if state.done else "running"
        return f"<{type(self).__name__} {state.spec.provider.name} {status}>"

    def _move_on(self, *, warn: bool) -> None:
        reader = self._state.reader
        held, reader.held = reader.held, None
        if held is not None:
            held._request.deny_if_unanswered(warn=warn)

    async def _take(self, backend: AsyncBackend, *, skip: bool = False) -> Event | None:
        """The next event; with `skip`, the next request or else the last event at hand."""
        ready, handlers = self._ready, self._engine.handlers
        if not self._state.queue.refill():
            return None
        try:
            event = ready.popleft()
            while skip and ready and not isinstance(event, RequestEvent):
                event = ready.popleft()
        except IndexError:  # result() on another thread was quicker
            return None
        request = event._request if isinstance(event, RequestEvent) else None
        if request is not None and request.hand_to_reader():
            self._state.reader.held = request.event
        if backend.runs_handlers_inline:
            await handlers.catch_up(backend, event.seq, request)
        return event
