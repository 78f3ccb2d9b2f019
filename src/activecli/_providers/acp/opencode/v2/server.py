"""The first layer of the adapter for OpenCode 2: its HTTP API, and the plugin's lines on stdout.

Orders go over HTTP. Events and the plugin's questions come on stdout, in one order, and answers go to stdin.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from activecli._fetch import Fetched
from activecli._providers.acp.opencode.v2.launch import Password, port_of
from activecli.adapter import Adapter, Alarm, Broken, Fetch, Json, Line, Setup, as_object, as_text
from activecli.errors import ActiveCliError, UnsupportedError

LABEL = "OpenCode"
_TIME_TO_EXIT = 1.0  # Seconds. If the server is gone because the process is, that is the better error.
_STARTING = 0.02  # Seconds between two requests to a server that listens, and is not ready.


class ServerLayer(Adapter):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.directory = setup.working_dir
        self.is_guarded = False
        """Whether the plugin is loaded."""
        self._password, self._port = Password(), 0
        self._echoes: dict[str, Callable[[], object]] = {}

    def start(self) -> None:
        self.directory = self.launch.findings.directory
        self.send(self._password.frame)

    def on_listening(self) -> None:
        """The server takes requests."""

    def receive_line(self, line: Line) -> None:
        if line[:1] == b"{":  # OpenCode logs the start of each MCP server here, with its arguments.
            super().receive_line(line)

    def handle(self, frame: Json, line: Line) -> bool:
        if not self._port and (port := port_of(frame)):
            self._port = port
            self.on_listening()
            return True
        return self.on_event(as_text(frame.get("type")), as_object(frame.get("data")), line)

    def on_event(self, kind: str, about: Json, line: Line) -> bool:
        """Take one of OpenCode's events, or one of the plugin's. Return `False` if it is not recognised."""
        if kind == "activecli.loaded":
            self.is_guarded = True
        elif kind == "activecli.unloaded":
            self.is_guarded = False
            if self.ready:
                why = as_text(about.get("reason")) or "as it does when one of its plugins changes"
                self.give_up(UnsupportedError(f"OpenCode unloaded the library's plugin ({why}). Ask again."))
        elif kind == "activecli.echo":
            self._echoes.pop(as_text(about.get("echo")), bool)()
        else:
            return kind.startswith(("session.", "form.", "permission."))
        return True

    def after_events(self, then: Callable[[], object], servers: Sequence[str] = ()) -> None:
        """Call `then` once the events that are published by now have come, and OpenCode has these servers' tools."""
        self._echoes[echo := self.new_id()] = then
        self.send({"echo": echo, "servers": servers})

    def give_up(self, error: ActiveCliError) -> None:
        self.output.append(Broken(error))

    def fetch(self, method: str, path: str, then: Callable[[Fetched], object], **more: Any) -> None:
        """Have `then` called with any response. With none, the process is given up."""

        def on_response(got: Fetched) -> None:
            if as_object(got.body).get("code") == "service_starting":
                self.output.append(Alarm(_STARTING, partial(self.fetch, method, path, then, **more)))
            elif got.status:
                then(got)
            else:
                self.lose_server(path, got)

        secret, fields = self._password.authorization, {"query": {"location[directory]": self.directory}, **more}
        self.output.append(
            Fetch(port=self._port, method=method, path=f"/api{path}", then=on_response, authorization=secret, **fields)
        )

    def call(self, method: str, path: str, then: Callable[[Any], object], **more: Any) -> None:
        """Have `then` called with a response's `data`. A failure ends the process."""
        self.fetch(method, path, lambda got: self.lose_server(path, got) if got.problem else then(data(got)), **more)

    def lose_server(self, path: str, got: Fetched) -> None:
        advice = "Use a released build, and let a launcher pass on its environment and its stdin."
        error = UnsupportedError(f"OpenCode's own server failed at /api{path}: {complaint(got)}\n  {advice}")
        self.output.append(Alarm(0 if got.status else _TIME_TO_EXIT, partial(self.give_up, error)))


def data(got: Fetched) -> Any:
    return as_object(got.body).get("data", got.body)


def complaint(got: Fetched) -> str:
    """Why a request failed, in OpenCode's words if it has any."""
    return as_text(as_object(got.body).get("message"))[:1000] or got.problem or ""
