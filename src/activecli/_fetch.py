"""How an adapter asks the engine for an HTTP request to its own CLI's port."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

import msgspec


class Fetched(msgspec.Struct, frozen=True, kw_only=True):
    """How a request ended."""

    status: int = 0
    """0 if no response came."""
    headers: Mapping[str, str] = {}
    """By their names in lower case."""
    body: Any = None
    """Its JSON value, or its text if it is not JSON. `None` if it is empty, or was a stream of events."""
    problem: str | None = None
    """Why the request failed, for a person. `None` after a whole response with a status of 2xx."""


class Fetch(msgspec.Struct, kw_only=True):
    """An HTTP request to the CLI's own server on loopback. It has no deadline, and ends with the process.

    Another program may hold the port until the CLI listens on it. So put one out only once the CLI is known to.
    """

    port: int
    path: str
    """It may have `%` escapes. Other characters are escaped as needed."""
    then: Callable[[Fetched], object]
    """Called once when the response is over, unless the process ends first."""
    method: str = "GET"
    query: Mapping[str, str] = {}
    body: Any = None
    """Sent as JSON."""
    authorization: str = ""
    on_event: Callable[[Any], object] | None = None
    """For a stream of server-sent events, each one line of JSON: gets each value as it comes."""
    wanted: re.Pattern[bytes] | None = None
    """An event whose line does not hold this is dropped before it is decoded. `on_event` may change it for the
    events that follow.
    """
    limit: int = 256 << 20
    """The most bytes of a body, or of one event."""

    def __repr__(self) -> str:
        return f"<Fetch {self.method} {self.path}>"
