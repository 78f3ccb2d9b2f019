"""The proxy through which a confined place reaches the hosts that are listed for it.

It listens nowhere: each connection is a socket pair from `dial()`, with a thread that ends when the place's end closes.
"""

from __future__ import annotations

import re
import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic

from activecli._hosts import LOOPBACK, Host
from activecli._places.network import messages
from activecli._places.network.messages import END, BadMessage, Request
from activecli._places.network.relay import CHUNK, Flow, relay
from activecli._places.network.rules import Rules
from activecli._places.network.upstream import Upstream, upstream
from activecli._runtime.base import start_thread

MOST_CONNECTIONS = 128
MOST_NOTICES = 20
_PATIENCE = 30.0
"""Seconds for a head to arrive."""
_TIME_TO_CONNECT = 10.0
_MOST_ADDRESSES = 6
_FORBIDDEN, _BAD_GATEWAY = "403 Forbidden", "502 Bad Gateway"


class _Refusal(Exception):
    """Its arguments are a status and a text."""


class Proxy:
    def __init__(self, allowed: Sequence[Host], environ: Mapping[str, str], notice: Callable[[str], object]) -> None:
        self._rules, self._environ, self._notice = Rules(allowed), environ, notice
        self._slots = threading.BoundedSemaphore(MOST_CONNECTIONS)
        self._lock = threading.Lock()
        self._told: set[str] = set()

    def dial(self) -> socket.socket:
        """It never waits."""
        theirs, ours = socket.socketpair()
        if not self._slots.acquire(blocking=False):
            with ours:
                ours.send(messages.reply("503 Service Unavailable", f"{MOST_CONNECTIONS} connections are open."))
            return theirs
        try:
            start_thread(partial(self._serve, ours), "activecli-proxy")
        except Exception:  # The link goes on, and the client sees its connection end.
            ours.close()
            self._slots.release()
        return theirs

    def _serve(self, client: socket.socket) -> None:
        try:
            with client, suppress(OSError):
                try:
                    self._carry(client)
                except BadMessage as error:
                    client.sendall(messages.reply("400 Bad Request", str(error)))
                except _Refusal as refusal:
                    client.sendall(messages.reply(*refusal.args))
        finally:
            self._slots.release()

    def _carry(self, client: socket.socket) -> None:
        head, rest = _read_head(client)
        request = messages.parse(head)
        target, tunnel = request.target, request.method == "CONNECT"
        if not self._rules.allow(target):
            entry = _entry(target)
            raise self._refuse(f'The agent was kept from reaching {entry}. To allow that, add "{entry}" to network=.')
        body = None if tunnel else messages.Body(request)
        via = upstream(self._environ, target, tunnel=tunnel)
        with self._connect(target, via) as server:
            if body is None:
                early = self._open_tunnel(server, request, via) if via else b""
                up, down = Flow(client, server, rest), Flow(server, client, b"HTTP/1.1 200 OK" + END + early)
            else:
                up = Flow(client, server, request.head(via.headers if via else None) + body.feed(rest), body.feed)
                down = Flow(server, client, b"", messages.Response().feed)
            with suppress(BadMessage):  # It is too late for a reply.
                relay(up, down)

    def _connect(self, target: Host, via: Upstream | None) -> socket.socket:
        try:
            if via is None:
                return _first_to_answer(self._addresses(target), target.port)
            if via.host is None:
                raise self._refuse(
                    f"{via.variable} must be an http:// URL for a confined agent to use it.", _BAD_GATEWAY
                )
            with suppress(socket.gaierror):  # Behind a proxy, it may be that only the proxy can look names up.
                self._addresses(target)
            return _first_to_answer([via.host.name], via.host.port)
        except OSError as error:
            what = f"The proxy in {via.variable}" if via else target
            raise _Refusal(_BAD_GATEWAY, f"{what} cannot be reached: {error.strerror or error}.") from None

    def _addresses(self, target: Host) -> list[str]:
        """Those that may be used. A name is looked up once, so that the address that is checked is the one used."""
        found = [str(entry[4][0]) for entry in socket.getaddrinfo(target.name, target.port, type=socket.SOCK_STREAM)]
        if allowed := [address for address in found if self._rules.allow_address(target, address)]:
            return allowed
        entry = Host(found[0].partition("%")[0], target.port)
        raise self._refuse(
            f"The agent was kept from reaching {_entry(target)}, which has the private address {entry.name}. "
            f'To allow that, add "{entry}" to network=.',
            key=f"private {target}",
        )

    def _open_tunnel(self, server: socket.socket, request: Request, via: Upstream) -> bytes:
        """Return what has come through it already."""
        try:
            server.sendall(request.head(via.headers))
            head, rest = _read_head(server)
        except (OSError, BadMessage):
            head = rest = b""
        status = re.match(rb"HTTP/1\.[01] ([0-9]{3})", head)
        if status and status[1].startswith(b"2"):
            return rest
        answer = f"answered {status[1].decode()}" if status else "gave no answer"
        raise _Refusal(_BAD_GATEWAY, f"The proxy in {via.variable} {answer} for {request.target}.")

    def _refuse(self, text: str, status: str = _FORBIDDEN, key: str = "") -> _Refusal:
        with self._lock:
            if (key or text) not in self._told and len(self._told) <= MOST_NOTICES:
                self._told.add(key or text)
                last = "The agent was kept from reaching further hosts that are not in network=. No more are reported."
                self._notice(text if len(self._told) <= MOST_NOTICES else last)
        return _Refusal(status, text)


def _entry(target: Host) -> str:
    """What `network=` would need. It is printable and short, as a `Host` is."""
    return str(Host(target.name, None) if target.port in (80, 443) and target.name not in LOOPBACK else target)


def _read_head(source: socket.socket) -> tuple[bytes, bytes]:
    """A head, and what has followed it."""
    received, deadline, searched = bytearray(), monotonic() + _PATIENCE, 0
    while (end := received.find(END, searched, messages.LONGEST_HEAD)) < 0:
        if len(received) >= messages.LONGEST_HEAD:
            raise BadMessage("The request's head is too long.")
        searched = max(0, len(received) - len(END))
        source.settimeout(max(deadline - monotonic(), 0.001))
        if not (data := source.recv(CHUNK)):
            raise ConnectionAbortedError
        received += data
    return bytes(received[:end]), bytes(received[end + len(END) :])


def _first_to_answer(addresses: Sequence[str], port: int | None) -> socket.socket:
    *others, last = addresses[:_MOST_ADDRESSES]
    for address in others:
        with suppress(OSError):
            return _first_to_answer([address], port)
    server = socket.create_connection((last, port or 0), _TIME_TO_CONNECT)
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return server
