"""The address and password of the HTTP server that `opencode acp` runs beside ACP."""

from __future__ import annotations

import os
from binascii import b2a_base64
from collections.abc import Callable, Sequence
from typing import Any

from activecli._fetch import Fetch, Fetched
from activecli.adapter import Files
from activecli.errors import UnsupportedError

_HOST = "127.0.0.1"


class Server:
    """For one process. OpenCode does not announce its port, so one is chosen here if the user's `args` have none."""

    def __init__(self, machine: Files, users_args: Sequence[str]) -> None:
        host, port = _value(users_args, "--hostname"), _value(users_args, "--port")
        if host not in (None, _HOST, "0.0.0.0") or not (port is None or (port.isdecimal() and 0 < int(port) < 1 << 16)):
            raise UnsupportedError(
                f"The library has to reach OpenCode's server on {_HOST}, at a port that it knows. "
                "Leave --hostname and --port out of args, or give such an address."
            )
        self.port_is_ours = port is None
        self.port = machine.free_port() if port is None else int(port)
        self.args = [*(() if host else ("--hostname", _HOST)), *(() if port else ("--port", str(self.port)))]
        # Without a password any local user could run commands.
        password = os.urandom(24).hex()
        self.env = {"OPENCODE_SERVER_PASSWORD": password, "OPENCODE_SERVER_USERNAME": None}
        self._authorization = "Basic " + b2a_base64(f"opencode:{password}".encode(), newline=False).decode()

    def fetch(self, path: str, directory: str, then: Callable[[Fetched], object], **more: Any) -> Fetch:
        query = {"directory": directory, **more.pop("query", {})}
        return Fetch(port=self.port, path=path, query=query, then=then, authorization=self._authorization, **more)


def _value(args: Sequence[str], flag: str) -> str | None:
    for argument, following in zip(args, (*args[1:], ""), strict=False):
        name, equals, value = argument.partition("=")
        if name == flag:
            return value if equals else following
    return None
