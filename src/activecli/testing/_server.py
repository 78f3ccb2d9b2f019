"""The HTTP server on loopback. It knows no model API, and it never opens a connection of its own.

Every wait also watches a socket that `close()` makes readable, so closing takes no polling interval.
"""

from __future__ import annotations

import contextlib
import json
import selectors
import socket
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from typing import Any

_CLOSE_TIMEOUT = 5.0


@dataclass(frozen=True)
class HttpRequest:
    path: str  # without the query
    headers: Mapping[str, str]  # names in lower case
    body: Any  # decoded JSON, else None


@dataclass(frozen=True)
class Pause:
    """Silence within a stream. With `None` it lasts until the client leaves."""

    seconds: float | None


@dataclass(frozen=True)
class JsonResponse:
    status: int
    body: Any
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0


@dataclass(frozen=True)
class EventStream:
    """Server-sent events. A dict is JSON, named by its "type" if it has one; a str is data; bytes go out unframed."""

    events: Iterable[dict[str, Any] | str | bytes | Pause]
    headers: Mapping[str, str] = field(default_factory=dict)
    dropped: bool = False
    """Whether the client is to see the connection break after the last event, and not an orderly end."""


Response = JsonResponse | EventStream


class Server:
    """Listens from construction until `close()`, with a thread for each connection."""

    def __init__(self, respond: Callable[[HttpRequest], Response], on_error: Callable[[BaseException], None]) -> None:
        self.respond = respond
        self.refused: list[str] = []
        self._on_error = on_error
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        self._listener.setblocking(False)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._closed, self._closer = socket.socketpair()
        self._lock = threading.Lock()
        self._connections: set[socket.socket] = set()
        self._workers: list[threading.Thread] = []
        self._acceptor = threading.Thread(target=self._accept, name="activecli-script", daemon=True)
        self._acceptor.start()

    def wait(self, sock: socket.socket, timeout: float | None) -> set[object]:
        """Those of `sock` and the closing signal that are readable within `timeout`."""
        with selectors.DefaultSelector() as selector:
            selector.register(sock, selectors.EVENT_READ)
            selector.register(self._closed, selectors.EVENT_READ)
            return {key.fileobj for key, _ in selector.select(timeout)}

    def close(self) -> None:
        self._closer.close()
        self._acceptor.join()
        self._listener.close()
        with self._lock:
            for connection in self._connections:
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
        deadline = time.monotonic() + _CLOSE_TIMEOUT
        for worker in self._workers:
            worker.join(max(0, deadline - time.monotonic()))
        self._closed.close()
        if any(worker.is_alive() for worker in self._workers):
            raise RuntimeError(f"a function step was still running {_CLOSE_TIMEOUT:g} s after its script was closed")

    def _accept(self) -> None:
        while self._closed not in self.wait(self._listener, None):
            try:
                connection, _ = self._listener.accept()
            except (BlockingIOError, ConnectionError):
                continue
            with self._lock:
                self._connections.add(connection)
            worker = threading.Thread(target=self._serve, args=(connection,), name="activecli-script", daemon=True)
            self._workers = [*filter(threading.Thread.is_alive, self._workers), worker]
            worker.start()

    def _serve(self, connection: socket.socket) -> None:
        try:
            connection.setblocking(True)
            if self._closed not in self.wait(connection, None):
                _Handler(connection, self)
        except OSError:
            pass  # A CLI hangs up when it is interrupted or killed.
        except Exception as error:
            self._on_error(error)
        finally:
            with self._lock:
                self._connections.discard(connection)
                connection.close()


class _Handler(BaseHTTPRequestHandler):
    """Serves one request, then closes the connection, which also marks the end of a stream."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = 1 << 16

    def __init__(self, connection: socket.socket, owner: Server) -> None:
        self._owner = owner
        super().__init__(connection, ("127.0.0.1", 0), owner)  # type: ignore[arg-type]

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def finish(self) -> None:
        # The base class skips `rfile` when the last flush fails, and that would keep the descriptor open.
        with self.rfile, self.wfile:
            pass

    def _handle(self) -> None:
        length = int(self.headers.get("content-length", 0))
        data = self.rfile.read(length)
        if len(data) < length:
            raise ConnectionAbortedError
        if not self.path.startswith("/"):  # The client takes this server for its proxy.
            self._owner.refused.append(self.path)
            return self._send(JsonResponse(403, {"error": "activecli.testing lets no request through to another host"}))
        try:
            body = json.loads(data)
        except ValueError:
            body = None
        headers = {name.lower(): value for name, value in self.headers.items()}
        self._send(self._owner.respond(HttpRequest(self.path.partition("?")[0], headers, body)))

    do_CONNECT = do_DELETE = do_GET = do_HEAD = do_PATCH = do_POST = do_PUT = _handle

    def _send(self, response: Response) -> None:
        if isinstance(response, JsonResponse):
            if response.delay and self._owner.wait(self.connection, response.delay):
                return
            data = json.dumps(response.body).encode()
            headers = {"content-type": "application/json", "content-length": str(len(data))}
            self._begin(response.status, {**headers, **response.headers})
            if self.command != "HEAD":
                self.wfile.write(data)
            return
        promised = {"content-length": str(1 << 30)} if response.dropped else {}
        self._begin(200, {"content-type": "text/event-stream", **promised, **response.headers})
        for event in response.events:
            if isinstance(event, Pause):
                self.wfile.flush()
                # The request has been read whole, so a readable connection means that the client has left.
                if self._owner.wait(self.connection, event.seconds):
                    return
            elif isinstance(event, bytes):
                self.wfile.write(event)
            elif isinstance(event, str):
                self.wfile.write(f"data: {event}\n\n".encode())
            else:
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def _begin(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in {**headers, "connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()
