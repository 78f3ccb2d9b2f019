"""The call to the scripted model. A bare socket will do for that one server, and `http.client` is slow to import."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from .host import Host, Json

_KINDS = {401: "authentication_failed", 404: "model_not_found", 429: "rate_limit"}
_WINDOWS = {"five_hour": "5h", "seven_day": "7d"}
_LONGEST_WAIT = 60  # Seconds. Claude Code gives up at once on a limit that lasts longer.


class ApiError(Exception):
    """A request has failed. `fields` are what the CLI adds to its report of that."""

    def __init__(self, text: str, status: int | None = None, *, kind: str = "", wait: float = 0, **fields: str) -> None:
        super().__init__(text)
        self.status, self.wait, self.fields = status, wait, fields
        server_side = status is None or status >= 500
        self.kind = kind or _KINDS.get(status or 0, "server_error" if server_side else "unknown")
        self.retryable = not kind and wait <= _LONGEST_WAIT and (server_side or status in (401, 429))


class StreamBroke(ApiError):
    """A reply that had begun to stream did not reach its end."""


def key_source() -> str:
    return "ANTHROPIC_API_KEY" if os.environ.get("ANTHROPIC_API_KEY") else "none"


def has_subscription() -> bool:
    return key_source() == "none" and bool(os.environ.get("CLAUDE_CODE_OAUTH_TOKEN"))


def stream(host: Host, body: Json, on_event: Callable[[Json], None], headers: str = "") -> None:
    """Send a request, and pass on each event of the reply."""
    with _post(host, {**body, "stream": True}, headers) as reply:
        for line in reply:
            host.check()
            if line.startswith(b"data:"):
                event = json.loads(line[5:])
                if event["type"] == "error":
                    raise StreamBroke("API Error: Server error mid-response. The response above may be incomplete.")
                on_event(event)
                if event["type"] == "message_stop":
                    return
        raise StreamBroke("API Error: Connection to the API was lost.", api_error="connection_failed")


def fetch(host: Host, body: Json) -> Json:
    """Send a request, and return the whole reply."""
    with _post(host, body) as reply:
        return dict(json.load(reply))


def _tell_quota(host: Host, headers: dict[str, str]) -> None:
    told = {name.removeprefix("anthropic-ratelimit-unified-"): value for name, value in headers.items()}
    windows = {
        name: {"utilization": float(told[f"{span}-utilization"]), "resetsAt": int(told[f"{span}-reset"])}
        for name, span in _WINDOWS.items()
        if f"{span}-utilization" in told
    }
    limits = {"status": told.get("status", "allowed"), "resetsAt": int(told.get("reset", 0)), "unifiedWindows": windows}
    if has_subscription() and limits != host.quota:
        host.quota = limits
        host.emit("rate_limit_event", rate_limit_info=limits)


@contextmanager
def _post(host: Host, body: Json, headers: str = "") -> Iterator[BinaryIO]:
    if key_source() == "none" and not has_subscription():
        raise ApiError("Not logged in · Please run /login", kind="authentication_failed", api_error="no_credential")
    address, _, prefix = os.environ.get("ANTHROPIC_BASE_URL", "").removeprefix("http://").partition("/")
    name, _, port = address.partition(":")
    if name != "127.0.0.1" or not port.isdigit():
        words = "API Error: the stand-in talks only to a scripted model on 127.0.0.1"
        raise ApiError(words, api_error="connection_failed")
    data = json.dumps(body).encode()
    head = f"POST /{prefix}/v1/messages HTTP/1.1\r\nhost: {address}\r\n{headers}content-length: {len(data)}\r\n\r\n"
    try:
        with socket.socket() as sock, host.abortable(lambda: sock.shutdown(socket.SHUT_RDWR)):
            sock.connect((name, int(port)))
            host.check()  # An interrupt cannot shut a socket that is not yet connected.
            sock.sendall(head.encode() + data)
            with sock.makefile("rb") as reply:
                status = int(reply.readline()[9:12])
                lines = iter(lambda: reply.readline().decode().strip(), "")
                told = dict(line.split(": ", 1) for line in lines)
                wait = float(told.get("retry-after", 0))
                _tell_quota(host, told)
                if status != 200:
                    error = json.load(reply)["error"]
                    raise ApiError(
                        f"API Error: {status} {error['message']}", status, wait=wait, api_error_type=error["type"]
                    )
                yield reply
    except (OSError, ValueError) as error:
        raise ApiError(f"API Error: Connection error ({error})", api_error="connection_failed") from error
