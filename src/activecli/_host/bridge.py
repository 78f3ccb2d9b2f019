"""Carries MCP messages between this process and a CLI that can reach tools only through an MCP server.

One port serves both transports. The CLI either starts `bridge_relay.py`, which joins its stdio to the port, or speaks
HTTP to it. Either way it proves itself with a random token, which reaches the CLI on its stdin and so is in no other
program's sight.
"""

from __future__ import annotations

import hmac
import os
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from http import HTTPStatus
from io import BufferedIOBase
from queue import Empty, SimpleQueue
from typing import TypeVar

from activecli import _wire
from activecli._host.discovery import own_python
from activecli._runtime.base import start_thread
from activecli._runtime.refusals import SHORTAGES, trying_to
from activecli._wire import Json
from activecli.errors import UnsupportedError

_T = TypeVar("_T")

RELAY = os.path.join(os.path.dirname(__file__), "bridge_relay.py")
_TIME_TO_PROVE = 5.0
_LOOK_AGAIN = 0.05
_KEEP_ALIVE = 2.0


class Bridge:
    @trying_to("open a socket for the Python tools")
    def __init__(
        self,
        line_limit: int,
        on_message: Callable[[], object],
        *,
        python: str | None = None,
        script: list[str] | None = None,
        port: int | None = None,
    ) -> None:
        """For a CLI elsewhere, the last three are its interpreter, the arguments that run the relay, and its port."""
        if (python := python or own_python()) is None:
            raise UnsupportedError(
                "This CLI reaches tools through a Python script, which a frozen or embedded program has no interpreter "
                "to run. Offer the tools from an MCP server, or use another provider."
            )
        self.inbox: deque[tuple[Json, Callable[[Json], object]]] = deque()
        """Each message, and a way to reply that does not block."""
        self._on_message = on_message
        self._limit = line_limit
        self._token = os.urandom(32).hex()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = {self._listener}
        self._outboxes: set[SimpleQueue[Json | None]] = set()
        self._closed = False
        self.port: int = self._listener.getsockname()[1]
        address = f"{port or self.port}:{self._token}"
        self.server: Json = {
            "command": python,
            "args": ["-I", "-S", *(script or [RELAY])],
            "env": {"ACTIVECLI_BRIDGE_TOKEN": address},
        }
        self.http_server: Json = {
            "type": "http",
            "url": f"http://127.0.0.1:{port or self.port}/mcp",
            "headers": {"Authorization": f"Bearer {self._token}"},
        }
        try:
            start_thread(self._accept, "activecli-bridge")
        except OSError:
            self.close()
            raise

    @property
    def closed(self) -> bool:
        return self._closed

    def close(self) -> None:
        self._closed = True
        for one in self._sockets.copy():
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
        for outbox in self._outboxes.copy():
            outbox.put(None)
        self._listener.close()

    def _patiently(self, call: Callable[..., _T], *args: object) -> _T:
        """Wait out a shortage of descriptors or threads, as a CLI whose connection fails goes on without the tools."""
        while True:
            try:
                return call(*args)
            except OSError as error:
                if self._closed or error.errno not in SHORTAGES:
                    raise
            time.sleep(_LOOK_AGAIN)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                with ExitStack() as unserved:
                    connection = unserved.enter_context(self._patiently(self._listener.accept)[0])
                    self._patiently(start_thread, partial(self._read, connection), "activecli-bridge")
                    unserved.pop_all()

    def _read(self, connection: socket.socket) -> None:
        outbox: SimpleQueue[Json | None] = SimpleQueue()
        self._sockets.add(connection)
        self._outboxes.add(outbox)
        with connection, connection.makefile("rb") as lines, suppress(OSError):
            connection.settimeout(_TIME_TO_PROVE)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            first = b"" if self._closed else lines.readline(100).strip()
            if first.endswith(b" HTTP/1.1"):
                self._serve_http(connection, first, lines, outbox)
            elif hmac.compare_digest(first, self._token.encode()):
                connection.settimeout(None)
                self._patiently(start_thread, partial(_write, connection, outbox), "activecli-bridge")
                while (line := lines.readline(self._limit)).endswith(b"\n"):
                    self.inbox.append((_wire.as_object(_wire.loads(line)), outbox.put))
                    self._on_message()
        outbox.put(None)
        self._sockets.discard(connection)
        self._outboxes.discard(outbox)

    def _serve_http(
        self, connection: socket.socket, first: bytes, stream: BufferedIOBase, outbox: SimpleQueue[Json | None]
    ) -> None:
        from activecli._host import bridge_http as http

        try:
            headers = http.authorised(first, stream, self._token)
            connection.settimeout(None)
            message = http.message(headers, stream, self._limit)
        except http.Refused as refused:
            connection.sendall(http.empty_response(refused.args[0]))
            connection.shutdown(socket.SHUT_WR)
            stream.read(1 << 16)  # To close with input unread would reset the connection, and lose the response.
            return
        self.inbox.append((message, outbox.put))
        self._on_message()
        if message.get("id") is None or message.get("method") is None:
            connection.sendall(http.empty_response(HTTPStatus.ACCEPTED))
            return
        connection.sendall(http.OPENING)
        while True:
            try:
                reply = outbox.get(timeout=_KEEP_ALIVE)
            except Empty:
                connection.sendall(http.chunk(b" "))
            else:
                if reply is not None:
                    connection.sendall(http.chunk(_wire.dumps(reply)) + http.chunk(b""))
                return


def _write(connection: socket.socket, outbox: SimpleQueue[Json | None]) -> None:
    with suppress(OSError):
        while (message := outbox.get()) is not None:
            connection.sendall(_wire.dumps(message) + b"\n")
