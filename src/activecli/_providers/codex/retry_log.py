"""Reads the retries that Codex shows only in its log on stderr.

No frame tells of its first retries after an HTTP 5xx or a failed connection, nor of how long any retry waits. The
setting that would turn those retries off is refused for the built-in provider.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from activecli.adapter import Json

VARIABLE = "RUST_LOG"
# The events that have one of these fields: one for each request, and one before each wait. They hold no secret.
_EVENTS = "codex_otel.trace_safe[{http.response.status_code}]=info,codex_otel.trace_safe[{retry.delay_ms}]=trace"
_COLOURS = re.compile(rb"\x1b\[\d+m")
_FIELD = re.compile(r'(?<![\w.])([\w.]+)"?[=:]"?([\w.-]+)')  # As text, or as JSON under LOG_FORMAT=json.
_REQUESTS = "codex.api_request", "codex.websocket_connect"
_LONGEST_LINE = 1 << 14


class Retry(NamedTuple):
    thread: str
    status: int | None
    """Of the request that failed, if it had a response."""
    delay: float
    is_reported: bool
    """Whether Codex also sends an `error` notification."""


def variables(environ: Mapping[str, str]) -> dict[str, str]:
    """What turns the log on, beside whatever the user has Codex log."""
    return {VARIABLE: f"{environ.get(VARIABLE) or 'error'},{_EVENTS}"}


def kept_from_commands(policy: Json) -> Json:
    """What to add to a `shell_environment_policy`, so that the agent's commands do not inherit the variable."""
    if policy.get("filters"):  # Codex refuses a mix of the two forms.
        return {"filters": {VARIABLE: "exclude"}}
    return {"exclude": [*(policy.get("exclude") or ()), VARIABLE]}


class Lines:
    """Cuts the log into lines without colours. One that is too long is left out."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, chunk: bytes) -> list[str]:
        *lines, rest = (self._rest + chunk).split(b"\n")
        self._rest = rest[:_LONGEST_LINE]
        return [_COLOURS.sub(b"", line).decode(errors="replace") for line in lines if len(line) < _LONGEST_LINE]


class RetryLog:
    """A retry's line names no thread, but it follows that of the request that failed."""

    def __init__(self) -> None:
        self._failed: dict[str, dict[str, str]] = {}  # By thread, the latest last.

    def feed(self, lines: list[str]) -> Iterator[Retry]:
        for line in lines:
            if "codex_otel.trace_safe" not in line:
                continue
            fields = dict(_FIELD.findall(line))
            if fields.get("event.name") in _REQUESTS:
                self._failed.pop(thread := fields.get("conversation.id", ""), None)
                if "error.message" in fields:
                    self._failed[thread] = fields
            elif self._failed and (delay := fields.get("retry.delay_ms", "")).isdecimal():
                thread, request = self._failed.popitem()
                status = request.get("http.response.status_code", "")
                first_on_socket = request["event.name"] == _REQUESTS[1] and fields.get("retry.attempt") == "1"
                is_reported = fields.get("retry.layer") != "http" and not first_on_socket
                yield Retry(thread, int(status) if status.isdecimal() else None, int(delay) / 1000, is_reported)
