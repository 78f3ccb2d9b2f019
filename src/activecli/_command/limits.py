"""Ends a turn that may make no further model call: for its budget, for `max_turns`, or for a long rate limit."""

from __future__ import annotations

import logging
from collections.abc import Callable
from copy import copy
from functools import partial

from activecli._command.meter import Meter
from activecli._command.state import CommandState
from activecli._command.turn import TurnState
from activecli.adapter import Adapter, Spent, TurnEnded
from activecli.errors import MaxTurnsError, RateLimitError
from activecli.events import Event, RetryEvent, ToolCallEvent

_log = logging.getLogger("activecli")


class Limits:
    """Charges what one process spends, and asks for the end of a turn that is over a limit.

    `turn` is `None` for work between turns.
    """

    def __init__(self, state: CommandState, adapter: Adapter) -> None:
        self.background_overspent = False
        """Whether the budget ran out during work that outlives its turn, and that has yet to be interrupted."""
        self._state, self._inbox = state, state.inbox
        self._adapter = adapter
        self._meter = Meter(lambda: state.inbox.budget)

    def on_event(self, event: Event, turn: TurnState | None) -> None:
        """Call once the turn has taken note of the event."""
        if isinstance(event, ToolCallEvent):  # The model will be called with its result.
            self._stop_if_overspent(turn)
        if turn is None:
            return
        if isinstance(event, RetryEvent) and isinstance(error := event._cause, RateLimitError):
            if error.resets_at is None:
                error._resetting(None, event.delay)
            if event.delay is not None and not error.retryable:  # The CLI would sit out the limit in silence.
                turn.abort(copy(error))
        if not (self._adapter.counts_calls or turn.attempt.running):
            self._stop_at_max_turns(turn, turn.attempt.rounds + 1)

    def on_spent(self, spent: Spent, turn: TurnState | None) -> None:
        self._charge(partial(self._meter.note, spent, self._adapter.model), turn)
        goes_on = spent.goes_on
        if turn is not None:
            attempt = turn.attempt
            # A hook or a cut-off reply can make a turn go on with no tool call to announce it.
            goes_on |= attempt.at_limit and attempt.spent is not None and attempt.spent.usage != spent.usage
            attempt.spent, attempt.at_limit = spent, bool(self._inbox.budget and self._inbox.budget._breach())
            if spent.calls is not None:
                self._stop_at_max_turns(turn, spent.calls + spent.goes_on)
        if goes_on:
            self._stop_if_overspent(turn)

    def on_ended(self, ended: TurnEnded, turn: TurnState) -> None:
        self._charge(partial(self._meter.close, ended, self._adapter.model), turn)

    def _charge(self, charge: Callable[[], object], turn: TurnState | None) -> None:
        try:
            charge()
            if self._state.keeper is not None:
                self._state.keeper.keep_spend()
        except BaseException as error:  # from one of the user's callbacks
            if turn is None:
                _log.error("a callback of the budget raised", exc_info=error)
            else:
                turn.stop.ask(error)

    def _stop_at_max_turns(self, turn: TurnState, needed: int) -> None:
        limit = turn.attempt.spec.setup.max_turns
        if limit and needed > limit and not self._adapter.counts_turns:
            turn.stop.ask(
                MaxTurnsError(f"The agent needs more than {limit} model calls. Raise max_turns.", max_turns=limit)
            )

    def _stop_if_overspent(self, turn: TurnState | None) -> None:
        """Call when another model call is due."""
        if self._inbox.budget is None or (error := self._inbox.budget._refusal()) is None:
            return
        if turn is not None and not turn.stop.wanted:
            turn.overspent = error
            turn.stop.ask(error)
        self.background_overspent |= self._adapter.busy
        self._inbox.poke()
