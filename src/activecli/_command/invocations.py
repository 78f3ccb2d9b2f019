"""Calls in flight: the CLI's of the user's tools and hooks, and the user's of the adapter."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from activecli.adapter import Adapter, Invoke

if TYPE_CHECKING:
    from activecli._command.turn import TurnState


class ToolInvocation:
    def __init__(self, invoke: Invoke, turn: TurnState | None) -> None:
        self.invoke = invoke
        self.turn = turn
        self.outcome: tuple[object, BaseException | None] | None = None
        self.cancel: Callable[[], object] | None = None
        """Set once it has a job."""

    def give_up(self) -> None:
        """Nobody waits for it any more. A plain function runs on, as a thread cannot be stopped."""
        if self.outcome is None:
            self.outcome = None, InterruptedError("the call was interrupted")
            if self.cancel:
                self.cancel()


class AdapterCall:
    """A call of the adapter on a caller's behalf. `action` gets the adapter and a function to call with the answer."""

    def __init__(self, action: Callable[[Adapter, Callable[[object], None]], object], turn: TurnState | None) -> None:
        self.action = action
        self.turn = turn
        """If given, the call is made only while this turn runs."""
        self.begun = False
        self.done = False
        self.value: object = None
        """`None` if the turn or the process ended first."""
