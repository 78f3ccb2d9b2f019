# Generated from src/activecli/_async/command/ports.py by build_sync.py. Do not edit.
"""The sockets between this program and one CLI: the bridge to the Python tools, and calls to the CLI's own port."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from activecli._host.child import Child
from activecli._host.machine import Machine
from activecli._runtime.base import Watch
from activecli.adapter import Adapter, Fetch
from activecli.errors import UnsupportedError

if TYPE_CHECKING:
    from activecli._host.bridge import Bridge
    from activecli._host.loopback_http import LoopbackHttp
    from activecli._providers.mcp import ToolServer


class Ports:
    """A part of a connection. Each socket is opened on first use."""

    def __init__(self, machine: Machine, on_change: Callable[[], object]) -> None:
        self._machine, self._on_change = machine, on_change
        self._bridge: tuple[Bridge, ToolServer] | None = None
        self._http: LoopbackHttp | None = None

    def open_bridge(self, adapter: Adapter, line_limit: int) -> None:
        from activecli._providers.mcp import ToolServer

        try:
            bridge = self._machine.bridge(line_limit, self._on_change)
        except UnsupportedError:
            if adapter.setup.tools:
                raise
            return  # A frozen program has no Python for the relay, and its servers are started without.
        self._bridge = bridge, ToolServer(adapter)
        adapter.bridge, adapter.http_bridge = bridge.server, bridge.http_server

    def fetch(self, fetch: Fetch, child: Child) -> None:
        self._http = self._http or self._machine.http(self._on_change, child)
        self._http.start(fetch)

    def watches(self) -> list[Watch]:
        return [] if self._http is None else self._http.watches()

    @property
    def has_news(self) -> bool:
        return bool((self._http and self._http.has_news) or (self._bridge and self._bridge[0].inbox))

    def deliver(self) -> None:
        """Give the adapter what has come."""
        if self._http is not None:
            self._http.deliver()
        if self._bridge is not None:
            bridge, server = self._bridge
            while bridge.inbox:
                server.handle(*bridge.inbox.popleft())

    def close(self) -> None:
        if self._http is not None:
            self._http.close()
        if self._bridge is not None:
            self._bridge[0].close()
