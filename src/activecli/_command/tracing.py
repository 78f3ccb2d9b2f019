"""Where a tracer attaches to turns. It is never shown a delta, and a fault in it never fails a turn."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextvars import Context
from typing import Any, NamedTuple, Protocol

from activecli._command.spec import TurnSpec
from activecli.events import Event
from activecli.results import Result

_log = logging.getLogger("activecli")


class Traced(NamedTuple):
    """What a tracer is shown of a turn that begins. `steered` grows while the turn runs."""

    spec: TurnSpec
    origin: str
    steered: list[str]
    context: Context


class Trace(Protocol):
    """A tracer's record of one turn. The driver calls it, so it must not wait."""

    def note(self, event: Event) -> None: ...

    def end(self, result: Result[Any], error: BaseException | None) -> None: ...


tracer: Callable[[Traced], Trace] | None = None
"""Called as each turn is made: for a user's turn, in the sender's context."""


class TurnTrace:
    """Passes a turn on to the tracer, if there is one."""

    def __init__(self, turn: Traced) -> None:
        self._trace: Trace | None = _guarded(tracer, turn) if tracer else None

    def note(self, event: Event) -> None:
        if self._trace is not None:
            _guarded(self._trace.note, event)

    def end(self, result: Result[Any], error: BaseException | None) -> None:
        trace, self._trace = self._trace, None
        if trace is not None:
            _guarded(trace.end, result, error)


def _guarded(function: Callable[..., Any], *args: object) -> Any:
    try:
        return function(*args)
    except Exception:
        _log.exception("tracing failed")
        return None
