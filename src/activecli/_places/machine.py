"""A `Machine` whose CLI runs in a place."""

from __future__ import annotations

import os
import posixpath
import socket
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from activecli._host.child import Child, Stdin
from activecli._host.machine import Machine
from activecli._host.pipes import Sink
from activecli._places import replies
from activecli._places.changes import Changes
from activecli._places.child import SHIPPED, PlaceChild
from activecli._places.link import Link
from activecli._places.site import Dial, Site, to_port
from activecli.adapter import Setup
from activecli.errors import PlaceError
from activecli.provider import Provider

if TYPE_CHECKING:
    from activecli._host.bridge import Bridge
    from activecli._host.loopback_http import LoopbackHttp


class PlaceMachine(Changes, Machine):
    """`give_up` says that nobody wants the start that is under way."""

    def __init__(self, site: Site, urls: Sequence[str] = (), give_up: Callable[[], bool] = bool) -> None:
        super().__init__(site, give_up)
        self._urls, site.give_up = urls, give_up
        self._shipped: dict[str, str] = {}
        self._bridges: dict[int, Bridge] = {}  # By the place's port, until a CLI takes them.

    def close(self) -> None:
        self._links.close()

    def environment(self, provider: Provider) -> dict[str, str]:
        return self.site.environment(self.site.surroundings(self, self.greeting.environ))

    def expanded(self, working_dir: str) -> str:
        if not working_dir.startswith("~"):
            return working_dir
        return posixpath.normpath(self.site.login_home(self) + working_dir[1:])

    def settled(self, setup: Setup) -> Setup:
        servers = self.site.servers(self, setup.mcp_servers, self._urls)
        return replace(setup, working_dir=self.expanded(setup.working_dir), mcp_servers=servers)

    def child(
        self,
        provider: Provider,
        on_stdout: Sink,
        on_change: Callable[[], object],
        *,
        on_stderr: Sink | None = None,
        stdin: Stdin = "pipe",
    ) -> Child:
        return PlaceChild(self, provider, on_stdout, on_change, on_stderr, stdin)

    def shipped(self, path: str) -> str:
        there = posixpath.join(SHIPPED, os.path.basename(os.path.dirname(path)), os.path.basename(path))
        self._shipped[there] = path
        return there

    def bridge(self, line_limit: int, on_message: Callable[[], object]) -> Bridge:
        from activecli._host.bridge import RELAY, Bridge

        with open(RELAY, encoding="utf-8") as file:
            relay = ["-c", file.read()]
        port = self.free_port()
        self._bridges[port] = Bridge(line_limit, on_message, python=self.greeting.python, script=relay, port=port)
        return self._bridges[port]

    def http(self, on_change: Callable[[], object], child: Child) -> LoopbackHttp:
        from activecli._host.loopback_http import LoopbackHttp

        assert isinstance(child, PlaceChild)
        return LoopbackHttp(on_change, dial=partial(_dial_there, child))

    # What a `PlaceChild` needs

    def take_link(self) -> Link:
        return self._links.take()

    def gives_up(self) -> bool:
        return self._give_up()

    def scripts(self) -> dict[str, str]:
        return self._shipped.copy()

    def open_ports(self, link: Link, environ: dict[str, str]) -> None:
        bridges, self._bridges = self._bridges, {}
        own = {port: _to_bridge(bridge) for port, bridge in bridges.items() if not bridge.closed}
        wanted = {**self.site.services(self, environ, self._urls, link.notice), **own}
        if not wanted:
            return
        outcomes = link.call(list[replies.Errno], "listen", list(wanted), give_up=self._give_up)
        if len(outcomes) != len(wanted):
            raise link.reject()
        for (port, dial), code in zip(wanted.items(), outcomes, strict=True):
            if not code:
                link.services[port] = dial
            elif port in own or not self.site.does_without(port, code, link.notice):
                raise PlaceError(f"Port {port} cannot be opened in {self.site.name}: {os.strerror(code)}.")


def _to_bridge(bridge: Bridge) -> Dial:
    def dial() -> socket.socket:
        if bridge.closed:  # Its port may be another program's by now.
            raise ConnectionRefusedError
        return to_port(bridge.port)()

    return dial


def _dial_there(child: PlaceChild, port: int) -> socket.socket:
    assert child.link is not None
    own, other = socket.socketpair()
    child.link.connect(other.detach(), port)
    return own
