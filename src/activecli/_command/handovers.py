"""Hands a turn over to its fallbacks, one after another. Only the driver uses this."""

from __future__ import annotations

import logging
from copy import copy

from msgspec.structs import replace

from activecli._command import entries
from activecli._command.attempt import Attempt
from activecli._command.fallback import Chain, Choice
from activecli._command.options import check_supported
from activecli._command.spec import TurnSpec
from activecli._command.state import CommandState
from activecli._command.turn import TurnState
from activecli.adapter import Setup
from activecli.errors import UnsupportedError
from activecli.events import NoticeEvent, ProviderChangedEvent

_log = logging.getLogger("activecli")


def for_choice(state: CommandState, spec: TurnSpec, choice: Choice) -> TurnSpec:
    """The spec for another provider. Raises `UnsupportedError` if that cannot honour it, or the budget."""
    provider = choice.provider
    session = state.transcript.sessions.get(provider.name)
    model = choice.model or (session.model if session else None)
    schema = None if spec.output is None else provider.native_schema(spec.output.schema)
    setup = replace(spec.setup, model=None if model == "default" else model, output_schema=schema)
    setup = replace(setup, machine=state.machine(provider))
    check_supported(provider, setup)
    if budget := state.inbox.budget:
        budget._check_countable(provider)
    return replace(spec, provider=provider, setup=setup)


class Handovers:
    """The fallbacks of one turn."""

    def __init__(self, state: CommandState, turn: TurnState) -> None:
        self.last_word: BaseException | None = None
        """The turn's error, once no fallback is left."""
        self._state, self._turn = state, turn
        self._chain = Chain(state.options.fallback, state.policy.exhausted)
        self._choice = Choice(turn.spec.provider, turn.spec.setup.model)
        self._cause: BaseException | None = None  # Why the last provider that had the prompt was left.
        self._began: float | None = None

    def next_attempt(self, error: BaseException | None, setup: Setup | None) -> Attempt | None:
        """The attempt of the next provider, if this error calls for one. `setup` is that of the failed process."""
        state, turn, attempt = self._state, self._turn, self._turn.attempt
        budget, ended = state.inbox.budget, attempt.ended
        if error is None or turn.stop.wanted or state.stopping or turn.spec.is_command or (budget and budget._breach()):
            return None
        if attempt.aborted and ended and not (ended.interrupted or ended.error):
            return None
        if not self._chain.applies_to(error, prompted=attempt.prompted):
            return None
        if attempt.prompted or self._cause is None:
            self._cause = error
        else:
            self._pass_over(error)
        # An approved plan may have changed the mode.
        mode = setup.permissions if setup and attempt.prompted else attempt.spec.setup.permissions
        assert turn.result is not None
        spec = replace(
            turn.spec,
            setup=replace(turn.spec.setup, permissions=mode),
            message="\n\n".join([turn.spec.message, *turn.steered]),
            handover=entries.handover(turn.result),
        )
        earlier = 0.0 if self._began is None or attempt.spec.handover is not None else attempt.started - self._began
        while (choice := self._chain.next(self._choice, error)) is not None:
            self._choice = choice
            try:
                return attempt.hand_over(for_choice(state, spec, choice), earlier)
            except UnsupportedError as refusal:
                self._pass_over(error := refusal)
        self.last_word = self._chain.last_word(error)
        return None

    def note_retry(self) -> None:
        """The attempt is about to be repeated, with a new clock. A fallback's clock counts from the first."""
        if self._began is None and self._turn.attempt.prompted:
            self._began = self._turn.attempt.started

    def take_effect(self) -> ProviderChangedEvent | None:
        """Call as a prompt goes out. If it is a fallback's first, move the command there, and return the event."""
        cause, self._cause = self._cause, None
        if cause is None:
            return None
        state, turn, spec = self._state, self._turn, self._turn.attempt.spec
        with state.lock:
            state.transcript.note_model(spec.provider, spec.setup.model)
            state.inbox.fall_back(turn.spec.provider, spec.provider)
            turn.spec = replace(turn.spec, provider=spec.provider)
            for call in state.inbox.calls:  # These were meant for the provider before, which can do other things.
                if call.turn is turn:
                    call.stop.ask()
        _log.warning("a turn goes on with %s after %s", spec.provider.name, type(cause).__name__)
        reason, model = str(cause.args[0]), spec.setup.model
        return ProviderChangedEvent(provider=spec.provider.name, reason=reason, _cause=copy(cause), _model=model)

    def _pass_over(self, error: BaseException) -> None:
        text = f"The fallback {self._choice.provider.name} is passed over. {error.args[0]}"
        self._state.policy.notice_log.write(notice := NoticeEvent(text=text))
        self._state.feed.publish([notice], self._turn)
