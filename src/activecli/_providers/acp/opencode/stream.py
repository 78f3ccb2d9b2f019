"""The first layer of OpenCode's adapter: its HTTP server, and the order between that server's events and ACP's frames.

OpenCode makes its ACP frames from the same events, and leaves out most of what they say. Either channel can overtake
the other. So a frame waits, with all after it, until the stream has shown what it is about. The stream never waits.
An event is encoded when it is sent, so it can show a later state of its message than the one that it announces.

The server is first called after the reply to `initialize`, which OpenCode sends only once it listens. So the password
goes to no other program that took the port.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from activecli._fetch import Fetched
from activecli._providers.acp.adapter import AcpAdapter
from activecli._providers.acp.opencode.server import Server
from activecli._providers.acp.profile import AcpProfile
from activecli._providers.jsonrpc import Reply
from activecli.adapter import Alarm, Fetch, Json, Line, Setup, as_object, as_objects, as_text
from activecli.errors import UnsupportedError

# The stream repeats each delta, which is dropped undecoded. Within a string a quote is escaped, so no text matches.
_TYPES = (
    rb"server\.connected|session\.(?:status|error)|permission\.(?:asked|replied)|tui\.toast\.show|"
    rb"message\.(?:part\.)?updated|activecli\.output"
)
_WITHOUT_DELTAS = re.compile(rb'"type":"(?:%s)"' % _TYPES)
_WITH_DELTAS = re.compile(rb'"type":"(?:%s|message\.part\.delta)"' % _TYPES)
# In seconds:
_TIME_TO_EXIT = 1.0  # If the server is gone because the process is, that is the better error.
_USUAL_LAG = 0.2
_LONGEST_LAG = 30.0


class StreamLayer(AcpAdapter):
    def __init__(self, setup: Setup, profile: AcpProfile) -> None:
        super().__init__(setup, profile)
        self.server: Server | None = None
        """From `start()` on, unless the adapter was given no launch and has only ACP to go by."""
        self._stream: Fetch | None = None
        self._server_lost = False
        self._on_connected: Callable[[], object] | None = None
        self._early: Json | None = None  # The frame that waits for the stream.
        self._waiting: list[Line] = []  # Its line, and those after it.
        self._marker = ""  # What has been sent through the stream to learn that it has nothing more to show.
        self._excused: Line | None = None  # A line that waits no longer.
        self._aborts = 0  # Those that the server has yet to answer.
        self._after_aborts: Callable[[], object] | None = None

    # The server

    def get(self, path: str, then: Callable[[Any], object], **more: Any) -> None:
        """Have `then` called with a response's body. A failure ends the process."""
        self.fetch(path, lambda got: self.lose_server(path, got) if got.problem else then(got.body), **more)

    def fetch(self, path: str, then: Callable[[Fetched], object], **more: Any) -> None:
        if self.server is not None and not self._server_lost:
            self.output.append(self.server.fetch(path, self.setup.working_dir, then, **more))

    def expect_reply(self, then: Callable[[Reply], object]) -> int:
        """The id for a reply that the adapter will make itself, from an answer of the server."""
        self._last_id += 1
        self._awaited[self._last_id] = then
        return self._last_id

    def subscribe(self, then: Callable[[], object]) -> None:
        if self.server is not None:
            path, self._on_connected = "/global/event", then
            options: Json = {"on_event": self._receive_event, "wanted": _WITHOUT_DELTAS}
            self._stream = self.server.fetch(path, self.setup.working_dir, partial(self.lose_server, path), **options)
            self.output.append(self._stream)

    def follow_deltas(self, wanted: bool) -> None:
        """From the next event on."""
        if self._stream is not None:
            self._stream.wanted = _WITH_DELTAS if wanted else _WITHOUT_DELTAS

    def lose_server(self, path: str, got: Fetched) -> None:
        self._server_lost = True
        error = UnsupportedError(
            f"OpenCode's own server failed at {path}: {got.problem or 'it ended the stream'}.{complaint(got.body)}\n"
            "  The library needs that server on 127.0.0.1. Check that `opencode debug config` runs in this folder."
        )
        self.output.append(Alarm(0 if got.status >= 400 else _TIME_TO_EXIT, partial(self.give_up, error)))

    def on_event(self, kind: str, about: Json) -> None:
        """Take an event of the stream, by its `type` and `properties`."""
        if kind == "server.connected" and (then := self._on_connected):
            self._on_connected = None
            then()
        elif kind == "session.error" and not about.get("sessionID"):  # A plugin or a skill did not load.
            self.notice(f"OpenCode:{complaint(about.get('error'))}")
        elif kind == "tui.toast.show" and about.get("variant") in ("warning", "error"):
            self.notice(f"OpenCode: {as_text(about.get('message'))}")
        elif kind == "tui.toast.show" and self._waiting and about.get("message") == self._marker:
            self._excused = self._waiting[0]

    def move_on(self) -> None:
        """Do what has waited for either channel. It is called after each event, and after each frame but text."""

    def _receive_event(self, event: object) -> None:
        payload = as_object(as_object(event).get("payload"))
        self.on_event(as_text(payload.get("type")), as_object(payload.get("properties")))
        if self._early is not None and not self._must_wait(self._early, self._waiting[0]):
            self._take_waiting_lines()
        self.move_on()

    # Interrupts

    def send_cancel(self) -> None:
        """ACP's cancel has no reply. If the turn ended by itself while that was under way, it would hit the next."""
        if self.server is None or self._server_lost:
            return super().send_cancel()
        self._aborts += 1
        self.fetch(f"/session/{self.session_id}/abort", self._on_aborted, method="POST")

    def _on_aborted(self, got: Fetched) -> None:
        self._aborts -= 1
        if not self._aborts and (then := self._after_aborts):
            self._after_aborts = None
            then()

    def settle(self, then: Callable[[], object], waits: int = 0) -> None:
        if self._aborts:
            self._after_aborts = then
        else:
            then()

    # The order

    def is_early(self, frame: Json) -> bool:
        """Whether the stream has yet to show what a frame of the running turn is about."""
        return False

    def is_last(self, frame: Json) -> bool:
        """Whether a frame is the reply that ends the turn."""
        return "method" not in frame and frame.get("id") == self.prompt_id

    def handle(self, frame: Json, line: Line) -> bool:
        if self._early is None:
            if not self._must_wait(frame, line):
                known = super().handle(frame, line)
                self.move_on()
                return known
            self.leave_fast_path()
            self._early, self._marker = frame, self.new_id()
            self.output.append(Alarm(_USUAL_LAG, partial(self._send_marker, self._marker)))
        self._waiting.append(line)
        return True

    def hang_up(self) -> None:
        self._server_lost = True
        # Without the stream it cannot be told how the turn ended, so the reply goes on waiting.
        if self._early is not None and not self.is_last(self._early):
            self._take_waiting_lines()
        super().hang_up()

    def _must_wait(self, frame: Json, line: Line) -> bool:
        if self._stream is None or not self.prompt_id or line is self._excused:
            return False
        return (not self._server_lost or self.is_last(frame)) and self.is_early(frame)

    def _take_waiting_lines(self) -> None:
        lines, self._waiting, self._early, self._marker = self._waiting, [], None, ""
        self.receive(lines)

    def _send_marker(self, marker: str) -> None:
        """The stream may have nothing to show, as for a prompt that failed before its work began."""
        if marker == self._marker:
            path, body = "/tui/show-toast", {"message": marker, "variant": "info", "duration": 1}
            self.fetch(path, lambda got: self.lose_server(path, got) if got.problem else None, method="POST", body=body)
            self.output.append(Alarm(_LONGEST_LAG, partial(self._check_marker, marker)))

    def _check_marker(self, marker: str) -> None:
        if marker == self._marker:
            self.lose_server("/global/event", Fetched(problem=f"the stream was silent for {_LONGEST_LAG:g} s"))


def complaint(error: object) -> str:
    """What one of OpenCode's errors says, after a space."""
    data = as_object(as_object(error).get("data"))
    parts = [as_object(error).get("name"), data.get("path"), data.get("message")]
    parts += (issue.get("message") for issue in as_objects(data.get("issues")))
    words = ": ".join(filter(None, map(as_text, parts)))
    # OpenCode quotes the whole of a configuration file that it cannot parse, keys and all.
    return words and " " + re.sub(r"(?s)\s*--- JSONC Input ---.*", " it is not valid JSON", words)[:1000]
