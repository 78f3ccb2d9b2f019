"""Where a tracer attaches to turns. It is never shown a delta, and with none installed a turn pays one test."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from activecli._command.turn import TurnState
    from activecli.events import Event
    from activecli.results import Result

_log = logging.getLogger("activecli")


class Trace(Protocol):
    """One turn's. The driver calls it, so it must not wait."""

    def note(self, event: Event) -> None: ...

    def end(self, result: Result[Any], error: BaseException | None) -> None: ...


tracer: Callable[[TurnState], Trace] | None = None
"""Called as each turn is made: for a user's turn, in the sender's context."""


def guarded(function: Callable[..., Any], *args: object) -> Any:
    """A fault in tracing must not fail the turn."""
    try:
        return function(*args)
    except Exception:
        _log.exception("tracing failed")
        return None
