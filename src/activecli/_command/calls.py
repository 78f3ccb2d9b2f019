"""Calls in flight: the CLI's of the user's tools and hooks, and the user's of the adapter. A part of the router."""

from __future__ import annotations

from activecli._command.inbox import AdapterCall
from activecli._command.state import CommandState
from activecli._command.status import ToolInvocation
from activecli._command.turn import TurnState
from activecli.adapter import Adapter, Invoke


class Calls:
    def __init__(self, state: CommandState, adapter: Adapter) -> None:
        self._inbox = state.inbox
        self._invocations = state.status.invocations
        self._adapter = adapter
        self._begun: list[AdapterCall] = []

    def invoke(self, invoke: Invoke, turn: TurnState | None) -> None:
        invocation = self._invocations[invoke.id] = ToolInvocation(invoke, turn)
        if turn is not None:
            turn.attempt.has_side_effects |= not invoke.own
            if turn.halting:
                invocation.give_up()

    def withdraw(self, invocation_id: str) -> None:
        if invocation := self._invocations.get(invocation_id):
            invocation.give_up()

    def interrupt(self, turn: TurnState) -> None:
        for invocation in list(self._invocations.values()):
            if invocation.turn is turn:
                invocation.give_up()
        self._inbox.poke()

    def service(self, running: TurnState | None) -> None:
        """Give the adapter the outcomes of tools, and the calls that are in the inbox."""
        for invocation in list(self._invocations.values()):
            if invocation.outcome is not None:
                del self._invocations[invocation.invoke.id]
                invocation.invoke.then(*invocation.outcome)
        while self._inbox.calls:
            call = self._inbox.calls.popleft()
            if call.stop.wanted or (call.turn is not None and (call.turn is not running or call.turn.halting)):
                call.reply(None)
            else:
                self._begun = [call, *(earlier for earlier in self._begun if not earlier.done)]
                call.action(self._adapter, call.reply)

    def close(self) -> None:
        while self._invocations:
            self._invocations.popitem()[1].give_up()
        while self._inbox.calls:
            self._inbox.calls.popleft().reply(None)
        while self._begun:
            self._begun.pop().reply(None)
