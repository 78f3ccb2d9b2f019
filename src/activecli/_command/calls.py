"""What passes to and from a process beside its events and requests: tools, hooks, controls and calls to its port."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from activecli._command.core import Core
from activecli._command.invocations import AdapterCall, ToolInvocation
from activecli._command.turn import TurnState
from activecli._runtime.base import Watch
from activecli.adapter import Adapter, Fetch, Invoke

if TYPE_CHECKING:
    from activecli._host.bridge import Bridge
    from activecli._host.loopback_http import LoopbackHttp
    from activecli._providers.mcp import ToolServer


class Calls:
    """A part of a link, so only the driver uses it."""

    def __init__(self, core: Core, adapter: Adapter) -> None:
        self._core = core
        self._adapter = adapter
        self._bridge: tuple[Bridge, ToolServer] | None = None
        self._http: LoopbackHttp | None = None

    def open_bridge(self, line_limit: int) -> None:
        from activecli._host.bridge import Bridge
        from activecli._providers.mcp import ToolServer

        bridge = Bridge(line_limit, self._core.poke)
        self._bridge = bridge, ToolServer(self._adapter)
        self._adapter.bridge = bridge.server

    def invoke(self, invoke: Invoke, turn: TurnState | None) -> None:
        invocation = self._core.invocations[invoke.id] = ToolInvocation(invoke, turn)
        if turn is not None:
            turn.attempt.acted |= not invoke.own
            if turn.ending:
                invocation.give_up()

    def fetch(self, fetch: Fetch) -> None:
        if self._http is None:
            from activecli._host.loopback_http import LoopbackHttp

            self._http = LoopbackHttp(self._core.poke)
        self._http.start(fetch)

    def watches(self) -> list[Watch]:
        return [] if self._http is None else self._http.watches()

    def withdraw(self, invocation_id: str) -> None:
        if invocation := self._core.invocations.get(invocation_id):
            invocation.give_up()

    def interrupt(self, turn: TurnState) -> None:
        for invocation in list(self._core.invocations.values()):
            if invocation.turn is turn:
                invocation.give_up()
        self._core.poke()

    def service(self, running: TurnState | None) -> None:
        core = self._core
        if self._http is not None:
            self._http.deliver()
        if self._bridge is not None:
            bridge, server = self._bridge
            while bridge.inbox:
                server.handle(*bridge.inbox.popleft())
        for invocation in list(core.invocations.values()):
            if invocation.outcome is not None:
                del core.invocations[invocation.invoke.id]
                invocation.invoke.then(*invocation.outcome)
        for control in core.controls[:]:
            if control.begun:
                continue
            control.begun = True
            if control.turn is None or (control.turn is running and not control.turn.ending):
                control.action(self._adapter, partial(self._finish, control))
            else:
                self._finish(control, None)

    def close(self) -> None:
        if self._http is not None:
            self._http.close()
        if self._bridge is not None:
            self._bridge[0].close()
        while self._core.invocations:
            self._core.invocations.popitem()[1].give_up()
        for control in self._core.controls[:]:
            self._finish(control, None)

    def _finish(self, control: AdapterCall, value: object) -> None:
        core = self._core
        with core.lock:
            if not control.done:
                control.value, control.done = value, True
                core.controls.remove(control)
        core.changed.notify()
