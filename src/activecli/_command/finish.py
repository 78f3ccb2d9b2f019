"""The end of an attempt, and the one place where a turn is finished. Only the driver calls these."""

from __future__ import annotations

import logging

from msgspec.structs import replace

from activecli._command.entries import Entry
from activecli._command.placed import advise_login
from activecli._command.state import CommandState
from activecli._command.turn import Phase, TurnState
from activecli.errors import ActiveCliError, AuthError, ClosedError, StructuredOutputError
from activecli.events import ResultEvent, TurnFailedEvent

_log = logging.getLogger("activecli")


def settle(state: CommandState, turn: TurnState) -> None:
    """End the turn's attempt, unless that has been done: make `turn.result`, and add its cost to the conversation."""
    if turn.phase in (Phase.SETTLING, Phase.DONE):
        return
    turn.move(Phase.SETTLING)
    attempt, ended, budget = turn.attempt, turn.attempt.end(), state.inbox.budget
    turn.result = turn.summary(state.transcript.session(attempt.spec.provider).id)
    if attempt.prompted:
        # A budget's `price` has nothing to price in an attempt that failed before any usage was reported.
        priced = budget is not None and budget.price is not None
        unused = priced and turn.result.status == "interrupted" and ended.usage.total_tokens is None
        state.transcript.charge((ended.cost_usd or 0.0) if unused else ended.cost_usd)


def read_answer(turn: TurnState) -> BaseException | None:
    """Put the typed answer into the result of a settled turn, or return why there is none."""
    output, ended, result = turn.attempt.spec.output, turn.attempt.end(), turn.result
    if output is not None and result is not None and not ended.interrupted:
        try:
            turn.result = replace(result, output=output.decode(result.text, ended.output))
        except BaseException as error:  # a mismatch, or whatever a validator of the user's raises
            if isinstance(error, StructuredOutputError):
                turn.result = replace(result, output=None)
            return error
    return None


def finish(state: CommandState, turn: TurnState, error: BaseException | None) -> None:
    """Take a turn from any phase to `DONE`, and wake all who wait for it, even if recording it fails."""
    with state.lock:
        if turn.done:
            return
        if turn is state.inbox.turn:
            state.inbox.turn = None
        elif turn is state.status.agent_turn:
            state.status.agent_turn = None
        try:
            settle(state, turn)
            _record(state, turn, turn.failure or turn.attempt.aborted or error)
        except BaseException as fault:
            turn.error = fault
            raise
        finally:
            turn.move(Phase.DONE)
            if turn.visit is not None:
                turn.visit.leave()
            turn.signal.notify()
            state.changed.notify()


def _record(state: CommandState, turn: TurnState, error: BaseException | None) -> None:
    assert turn.result is not None
    result = turn.result = turn.result if turn.changes is None else replace(turn.result, changes=turn.changes)
    if error is None and state.inbox.closing and result.status == "interrupted":
        error = ClosedError("The command was closed during the turn.")
    if isinstance(error, ActiveCliError):
        error._fill(provider=result.provider, session_id=result.session_id, result=result)
    if isinstance(error, AuthError):
        advise_login(state.options.place, turn.spec.provider, error)
    turn.error, failed = error, None if error is None else type(error).__name__
    if turn.written and not (turn.attempt.end().withheld or turn.spec.compact):
        message = "\n\n".join([turn.spec.message, *turn.steered])
        anchor = turn.attempt.end().anchor if result.session_id else None
        state.transcript.add(turn.spec.provider, Entry(message, result, failed, anchor, turn.checkpoint))
    if failed and turn.origin == "agent":
        _log.warning("a turn that the agent took by itself failed with %s", failed)
    _log.debug("a turn of %s ended after %.1f s: %s", result.provider, result.duration, failed or result.status)
    turn.trace.end(result, error)
    last = ResultEvent(result=result, _line=result._line) if error is None else TurnFailedEvent(error=error)
    state.feed.publish([*(state.keeper.keep() if state.keeper else ()), last], turn)
