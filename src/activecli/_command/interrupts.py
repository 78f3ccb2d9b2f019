"""Interrupts the CLI when a turn is to stop or runs out of time, and notices a CLI that ignores it."""

from __future__ import annotations

from time import monotonic

from activecli._command.requests import WITHDRAWN
from activecli._command.router import Router
from activecli._command.state import CommandState
from activecli._command.turn import Phase, TurnState
from activecli._host.faults import Faults
from activecli.adapter import Adapter

_SHORTEST_PATIENCE = 1.0


class Interrupter:
    """Watches the turns and the background work of one process. Only the driver uses an interrupter."""

    def __init__(self, state: CommandState, router: Router, adapter: Adapter, faults: Faults) -> None:
        self.ignored = False
        """Whether the CLI has let an interrupt go unheeded for too long, so that its process has to go."""
        self._state, self._router, self._adapter, self._faults = state, router, adapter, faults
        self._patience = max(router.spec.provider.kill_grace, _SHORTEST_PATIENCE)
        self._quiet_by: float | None = None  # When interrupted background work has to be over.

    def service(self, now: float) -> list[float]:
        """Interrupt what is due. Return the times at which to look again."""
        inbox, router, adapter = self._state.inbox, self._router, self._adapter
        if inbox.interrupt_background or router.limits.background_overspent:
            if agent_turn := self._state.status.agent_turn:
                agent_turn.stop.ask()
            elif router.turn is None and router.held is None:  # the wish holds until the turns have ended
                inbox.interrupt_background = router.limits.background_overspent = False
                self._quiet_by = now + self._patience
                if adapter.busy:
                    adapter.interrupt()
        times = [self._watch(turn, now) for turn in router.turns]
        if not adapter.busy:
            self._quiet_by = None
        self.ignored |= self._quiet_by is not None and now >= self._quiet_by
        return [when for when in (*times, self._quiet_by) if when is not None]

    def excuse(self, seconds: float) -> None:
        """This program has not run for so long, which counts against no limit."""
        for turn in self._router.turns:
            turn.attempt.excuse(seconds)
        if self._quiet_by is not None:
            self._quiet_by += seconds

    def _watch(self, turn: TurnState, now: float) -> float | None:
        state, attempt = self._state, turn.attempt
        if not turn.halting:
            attempt.pause(bool(state.requests.pending))
            if not all(one.invoke.own for one in state.status.invocations.values()):
                attempt.heard = now
            limit = attempt.deadline(self._adapter.compacting)
            if limit is None or now < limit[0]:
                return limit[0] if limit else None
            turn.stop.ask(self._faults.add_context(limit[1]))
        if turn.phase is Phase.RUNNING:
            self._interrupt(turn)
        self.ignored |= attempt.give_up_at is not None and now >= attempt.give_up_at
        return attempt.give_up_at

    def _interrupt(self, turn: TurnState) -> None:
        attempt, waiting = turn.attempt, self._state.requests.of(turn)
        turn.move(Phase.INTERRUPTING)
        attempt.give_up_at = monotonic() + self._patience
        attempt.cut_short = any(attempt.calls[call].kind == "execute" for call in attempt.running)
        self._router.withdraw(waiting)
        self._adapter.interrupt()
        self._router.calls.interrupt(turn)
        for request in waiting:
            if request.answer is WITHDRAWN:
                self._adapter.answer(request.event.request_id, WITHDRAWN)
