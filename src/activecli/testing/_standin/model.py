"""The call to the scripted model. A bare socket will do for that one server, and `http.client` is slow to import."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Callable

from .host import Host, Json

_KINDS = {401: "authentication_failed", 403: "authentication_failed", 404: "model_not_found", 429: "rate_limit"}


class ApiError(Exception):
    def __init__(self, text: str, status: int | None = None, code: str | None = None) -> None:
        super().__init__(text)
        self.status = status
        self.code = code
        server_side = status is None or status >= 500
        self.kind = _KINDS.get(status or 0, "server_error" if server_side else "unknown")
        self.retryable = server_side or status in (401, 429)
        if code == "no_credential":
            self.kind, self.retryable = "authentication_failed", False


def key_source() -> str:
    return "ANTHROPIC_API_KEY" if os.environ.get("ANTHROPIC_API_KEY") else "none"


def stream(host: Host, body: Json, on_event: Callable[[Json], None]) -> None:
    """Send a request, and pass on each event of the reply."""
    if key_source() == "none":
        raise ApiError("Not logged in · Please run /login", code="no_credential")
    address, _, prefix = os.environ.get("ANTHROPIC_BASE_URL", "").removeprefix("http://").partition("/")
    name, _, port = address.partition(":")
    if name != "127.0.0.1" or not port.isdigit():
        raise ApiError("API Error: the stand-in talks only to a scripted model on 127.0.0.1", code="connection_failed")
    data = json.dumps(body).encode()
    head = f"POST /{prefix}/v1/messages HTTP/1.1\r\nhost: {address}\r\ncontent-length: {len(data)}\r\n\r\n"
    try:
        with socket.socket() as sock, host.abortable(lambda: sock.shutdown(socket.SHUT_RDWR)):
            sock.connect((name, int(port)))
            host.check()  # An interrupt cannot shut a socket that is not yet connected.
            sock.sendall(head.encode() + data)
            with sock.makefile("rb") as reply:
                status = int(reply.readline()[9:12])
                while reply.readline().strip():
                    pass
                if status != 200:
                    raise ApiError(f"API Error: {status} {json.load(reply)['error']['message']}", status)
                for line in reply:
                    host.check()
                    if line.startswith(b"data:"):
                        event = json.loads(line[5:])
                        on_event(event)
                        if event["type"] == "message_stop":
                            return
                raise ConnectionError("the reply broke off")
    except (OSError, ValueError) as error:
        raise ApiError(f"API Error: Connection error ({error})", code="connection_failed") from error
