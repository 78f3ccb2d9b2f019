"""The lower layer of OpenCode's adapter: its HTTP server, whose events tell what each model call used.

ACP reports the last call of a turn only, and nothing of subagents. The server is first called after the reply to
`initialize`, which OpenCode sends only once it listens. So the password goes to no other program that took the port.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from activecli._fetch import Fetched
from activecli._providers.acp.adapter import AcpAdapter
from activecli._providers.acp.opencode.server import Server
from activecli._providers.acp.profile import Profile
from activecli._providers.jsonrpc import Reply
from activecli.adapter import Alarm, Json, Prompt, Setup, Spent, TurnEnded, as_float, as_int, as_object, as_text
from activecli.errors import UnsupportedError
from activecli.results import Usage

# The stream repeats each delta and each output of a tool. Within a string a quote is escaped, so none of those matches.
_WANTED = re.compile(
    rb'"type":"(?:server\.connected|session\.status|session\.error|permission\.asked|tui\.toast\.show|'
    rb'message\.updated|step-finish)"'
)
_TIME_TO_EXIT = 1.0  # Seconds. If the server is gone because the process is, that is the better error.


class StreamLayer(AcpAdapter):
    def __init__(self, setup: Setup, profile: Profile) -> None:
        super().__init__(setup, profile)
        self.server: Server | None = None
        """From `start()` on, unless the adapter was given no launch and has only ACP to go by."""
        self.agents: dict[str, str] = {}
        """By session, the agent that last answered in it."""
        self._server_lost = False
        self._on_connected: Callable[[], object] | None = None
        self._used: Usage | None = None
        self._cost = 0.0
        self._status = ""  # The session's, as the stream has told it since the prompt.
        self._on_idle: Callable[[], object] | None = None

    def get(self, path: str, then: Callable[[Any], object]) -> None:
        """Have `then` called with a response's body. A failure ends the process."""
        self.fetch(path, lambda got: self._lose_server(path, got) if got.problem else then(got.body))

    def fetch(self, path: str, then: Callable[[Fetched], object], *, directory: str = "", **more: Any) -> None:
        if self.server is not None and not self._server_lost:
            self.output.append(self.server.fetch(path, directory or self.setup.working_dir, then, **more))

    def subscribe(self, then: Callable[[], object]) -> None:
        """Follow the events of all folders: a resumed session stays in the one that it began in."""
        self._on_connected = then
        self.fetch(
            "/global/event", partial(self._lose_server, "/global/event"), on_event=self._on_event, wanted=_WANTED
        )

    def on_asked(self, request: Json) -> None:
        """A session, perhaps a subagent's, waits for a permission. `directory` in it is the session's folder."""

    def _lose_server(self, path: str, got: Fetched) -> None:
        self._server_lost = True
        error = UnsupportedError(
            f"OpenCode's own server failed at {path}: {got.problem or 'it ended the stream'}.{_complaint(got.body)}\n"
            "  The library needs that server on 127.0.0.1. Check that `opencode debug config` runs in this folder."
        )
        self.output.append(Alarm(0 if got.status >= 400 else _TIME_TO_EXIT, partial(self._give_up, error)))

    def _on_event(self, event: object) -> None:
        payload = as_object(as_object(event).get("payload"))
        about = as_object(payload.get("properties"))
        session = as_text(about.get("sessionID"))
        match payload.get("type"):
            case "server.connected" if self._on_connected:
                then, self._on_connected = self._on_connected, None
                then()
            case "message.part.updated" if (part := as_object(about.get("part"))).get("type") == "step-finish":
                self._on_model_call(part)
            case "message.updated" if (message := as_object(about.get("info"))).get("role") == "assistant":
                self.agents[as_text(message.get("sessionID"))] = as_text(message.get("agent"))
            case "session.status" if session == self.session_id:
                self._on_status(as_text(as_object(about.get("status")).get("type")))
            case "permission.asked":
                self.on_asked({**about, "directory": as_text(as_object(event).get("directory"))})
            case "session.error" if not session:  # A plugin or a skill did not load. A session's error fails its turn.
                self.notice(f"OpenCode:{_complaint(about.get('error'))}")
            case "tui.toast.show" if about.get("variant") in ("warning", "error"):
                self.notice(f"OpenCode: {as_text(about.get('message'))}")

    def _on_model_call(self, part: Json) -> None:
        tokens = as_object(part.get("tokens"))
        cache, output, reasoning = as_object(tokens.get("cache")), tokens.get("output"), tokens.get("reasoning")
        usage = Usage(
            input_tokens=as_int(tokens.get("input")),
            cache_read_tokens=as_int(cache.get("read")),
            cache_write_tokens=as_int(cache.get("write")),
            output_tokens=(as_int(output) or 0) + (as_int(reasoning) or 0),  # OpenCode counts the two apart.
            reasoning_tokens=as_int(reasoning),
        )
        self._used = usage if self._used is None else self._used + usage
        self._cost += as_float(part.get("cost")) or 0.0
        goes_on = part.get("reason") == "tool-calls" or part.get("sessionID") != self.session_id
        self.output.append(Spent(usage=self._used, cost_usd=self._cost, goes_on=goes_on and bool(self._turn)))

    def _on_status(self, status: str) -> None:
        if self._status or status != "idle":  # One that comes before any work is the last turn's.
            self._status = status
        if self._status == "idle" and (then := self._on_idle):
            self._on_idle = None
            then()

    def prompt(self, prompt: Prompt) -> None:
        self._status, self._on_idle = "", None
        super().prompt(prompt)

    def settle(self, then: Callable[[], object], waits: int = 0) -> None:
        """End a turn only when the stream has caught up with the reply, or its last model call would be missed."""
        if self.server is None or not self.in_turn or self._status == "idle":
            then()
        else:
            self._on_idle = then
            self.get("/session/status", partial(self._on_statuses, then))

    def _on_statuses(self, then: Callable[[], object], working: object) -> None:
        # By now the stream has shown any work that there was. A prompt can fail before its work begins, or during it.
        if not self._status or self.session_id in as_object(working):
            then()

    def _on_ended(self, prompt: Prompt, instructions: str | None, spent_before: float | None, reply: Reply) -> None:
        super()._on_ended(prompt, instructions, spent_before, reply)
        ended = self.output[-1]
        if self.server is not None and isinstance(ended, TurnEnded):
            ended.usage, ended.cost_usd = self._used or Usage(), self._cost
            self._used, self._cost = None, 0.0
            self.agents.clear()


def _complaint(error: object) -> str:
    """What one of OpenCode's errors says, after a space."""
    data = as_object(as_object(error).get("data"))
    issues = data.get("issues")
    parts = [as_object(error).get("name"), data.get("path"), data.get("message")]
    parts += (as_object(issue).get("message") for issue in (issues if isinstance(issues, list) else ()))
    words = ": ".join(filter(None, map(as_text, parts)))
    # OpenCode quotes the whole of a configuration file that it cannot parse, keys and all.
    return words and " " + re.sub(r"(?s)\s*--- JSONC Input ---.*", " it is not valid JSON", words)[:1000]
