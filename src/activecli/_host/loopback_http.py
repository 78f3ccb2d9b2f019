"""HTTP requests to a CLI's own server, as descriptors that the driver waits on. Nothing here blocks or uses a proxy.

Each request has a connection of its own, and is sent as HTTP/1.0. So no idle connection can expire under a request, and
a response has no chunks to parse: a stream of events costs one search for each read.
"""

from __future__ import annotations

import os
import re
import select
import socket
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from urllib.parse import quote, urlencode

from activecli import _wire
from activecli._fetch import Fetch, Fetched
from activecli._host.pipes import CHUNK
from activecli._runtime.base import READY, Watch, start_thread
from activecli._runtime.refusals import raise_if_shortage

_LONGEST_HEAD = 1 << 16

Dial = Callable[[int], socket.socket]
"""Begins to connect to a port, without a wait."""


class LoopbackHttp:
    """One process's requests. Only the driver calls it. `changed` tells the driver to call `deliver` and `watches`."""

    def __init__(
        self, changed: Callable[[], object], *, threads: bool = sys.platform == "win32", dial: Dial | None = None
    ) -> None:
        self._changed, self._dial = changed, dial or _dial
        self._kind = _ThreadConnection if threads else _Connection
        self._connections: list[_Connection] = []
        self._due: deque[Callable[[], object]] = deque()

    def start(self, fetch: Fetch) -> None:
        """Raises if this host has no socket to give. Any other failure is the request's, and goes to its callback."""
        try:
            self._connections.append(self._kind(fetch, self._dial(fetch.port), self._queue, self._changed))
        except OSError as error:
            raise_if_shortage("connect to the CLI's own server", error)
            self._queue(partial(fetch.then, Fetched(problem=str(error))))
        self._changed()

    def watches(self) -> list[Watch]:
        return [watch for connection in self._connections for watch in connection.watches()]

    @property
    def has_news(self) -> bool:
        """Whether `deliver` has anything to do."""
        return bool(self._due) or any(each.done for each in self._connections)

    def deliver(self) -> None:
        """Call back for what has arrived. Only between waits, as a descriptor must not be closed during one."""
        for connection in [each for each in self._connections if each.done]:
            self._connections.remove(connection)
            connection.close()
        while self._due:
            self._due.popleft()()

    def close(self) -> None:
        self._due.clear()
        while self._connections:
            self._connections.pop().close()

    def _queue(self, call: Callable[[], object]) -> None:
        self._due.append(call)
        self._changed()


class _Connection:
    """One request, and its response."""

    def __init__(
        self,
        fetch: Fetch,
        connection: socket.socket,
        queue: Callable[[Callable[[], object]], None],
        changed: Callable[[], object],
    ) -> None:
        self.done = False
        self._fetch = fetch
        self._queue = queue
        self._changed = changed
        self._unsent = memoryview(_request(fetch))
        self._received = bytearray()
        self._status = 0
        self._headers: dict[str, str] = {}
        self._events: _wire.LineFramer | None = None
        self._undelivered = 0  # Batches of lines. Until they are delivered, it is not known which lines are wanted.
        self._socket = connection
        connection.setblocking(False)

    def watches(self) -> list[Watch]:
        if self.done:
            return []
        return [
            (
                self._socket.fileno(),
                bool(self._unsent),
                partial(self._serve, self._send if self._unsent else self._read),
            )
        ]

    def close(self) -> None:
        self.done = True
        self._socket.close()

    def _serve(self, step: Callable[[], None]) -> None:
        try:
            if not self.done:
                step()
        except BlockingIOError:
            pass
        except (OSError, ValueError) as error:
            self._finish(str(error))
        except _wire.LineTooLong:
            self._finish(f"an event has more than {self._fetch.limit:,} bytes")

    def _send(self) -> None:
        if code := self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(code, os.strerror(code))
        if self._unsent:
            self._unsent = self._unsent[self._socket.send(self._unsent) :]
            if not self._unsent:
                self._changed()

    def _read(self) -> None:
        chunk = self._socket.recv(CHUNK)
        if self._events is not None:
            return self._take_events(self._events, chunk) if chunk else self._finish()
        self._received += chunk
        if not self._status and not self._take_head():
            if not chunk:
                self._finish("the connection closed before a response came")
        elif self._fetch.on_event is not None and self._status == 200:
            self._events, first, self._received = _wire.LineFramer(self._fetch.limit), self._received, bytearray()
            if first:
                self._take_events(self._events, bytes(first))
        else:
            self._check_body(closed=not chunk)

    def _take_head(self) -> bool:
        head, ended, rest = self._received.partition(b"\r\n\r\n")
        if len(head) > _LONGEST_HEAD:
            raise ValueError("the response's head is too long")
        if not ended:
            return False
        first, *lines = head.decode("latin-1").split("\r\n")
        self._headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        if not (status := re.match(r"HTTP/1\.[01] ([1-5]\d\d)\b", first)) or "transfer-encoding" in self._headers:
            raise ValueError("the response is not one to an HTTP/1.0 request")
        self._status, self._received = int(status[1]), rest
        return True

    def _check_body(self, *, closed: bool) -> None:
        length = 0 if self._status == 204 else int(self._headers.get("content-length", -1))
        if max(length, len(self._received)) > self._fetch.limit:
            raise ValueError(f"the response has more than {self._fetch.limit:,} bytes")
        if closed and len(self._received) < length:
            raise ValueError("the response was cut short")
        if closed or 0 <= length <= len(self._received):
            body = _wire.loads(self._received) if self._received else None
            self._finish(None if self._status // 100 == 2 else f"the status was {self._status}", body)

    def _take_events(self, framer: _wire.LineFramer, chunk: bytes) -> None:
        lines, wanted = framer.feed(chunk), self._fetch.wanted
        if self._undelivered or wanted is None or any(map(wanted.search, lines)):
            self._undelivered += 1
            self._queue(partial(self._deliver, lines))

    def _deliver(self, lines: list[_wire.Line]) -> None:
        fetch = self._fetch
        assert fetch.on_event is not None
        self._undelivered -= 1
        for line in lines:
            if line.startswith(b"data:") and (fetch.wanted is None or fetch.wanted.search(line)):
                fetch.on_event(_wire.loads(line[5:]))

    def _finish(self, problem: str | None = None, body: object = None) -> None:
        self.done, self._received = True, bytearray()
        fetched = Fetched(status=self._status, headers=self._headers, body=body, problem=problem)
        self._queue(partial(self._fetch.then, fetched))


class _ThreadConnection(_Connection):
    """For Windows, where a watch has no descriptor. A thread does the waiting, and the driver still all the rest."""

    _turn: threading.Semaphore | None = None  # Released each time that the thread is to wait again.
    _ready = False

    def watches(self) -> list[Watch]:
        if self._turn is None:
            self._turn = threading.Semaphore()
            start_thread(partial(self._wait, self._turn), "activecli-http")
        return [(READY, False, partial(self._step, self._turn))] if self._ready else []

    def _wait(self, turn: threading.Semaphore) -> None:
        while turn.acquire() and not self.done:
            own = [self._socket]
            with suppress(OSError, ValueError):  # It has been closed. Windows reports a refusal in the third list.
                select.select([] if self._unsent else own, own if self._unsent else [], own)
            self._ready = True
            self._changed()

    def _step(self, turn: threading.Semaphore) -> None:
        self._serve(self._send if self._unsent else self._read)
        self._ready = False
        turn.release()

    def close(self) -> None:
        self.done = True
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        super().close()
        if self._turn is not None:
            self._turn.release()


def _dial(port: int) -> socket.socket:
    connection = socket.socket()
    try:
        connection.setblocking(False)
        with suppress(BlockingIOError):
            connection.connect(("127.0.0.1", port))
    except OSError:
        connection.close()
        raise
    return connection


def _request(fetch: Fetch) -> bytes:
    query = urlencode(fetch.query, quote_via=quote, errors="surrogateescape")
    body = b"" if fetch.body is None else _wire.dumps(fetch.body)
    path = quote(fetch.path, safe="/%")
    lines = [f"{fetch.method} {path}{query and '?'}{query} HTTP/1.0", f"Host: 127.0.0.1:{fetch.port}"]
    if fetch.authorization:
        lines.append(f"Authorization: {fetch.authorization}")
    if body:
        lines.append("Content-Type: application/json")
    return "\r\n".join([*lines, f"Content-Length: {len(body)}", "", ""]).encode() + body
