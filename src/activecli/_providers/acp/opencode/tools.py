"""The third layer of OpenCode's adapter: tool calls as the stream shows them, and the events of subagents.

A subagent is a session of its own, of which ACP sends nothing. Its `agent_id` is that session's id.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial

from activecli import _wire
from activecli._providers.acp import frames
from activecli._providers.acp.opencode.messages import Message, MessageLayer
from activecli._providers.acp.profile import Profile
from activecli.adapter import Json, Prompt, Setup, TurnEnded, as_object, as_text
from activecli.events import RetryEvent, ToolCallEvent, ToolResultEvent

KINDS = {
    "bash": "execute",
    "read": "read",
    "webfetch": "fetch",
    **dict.fromkeys(("edit", "write", "patch", "apply_patch"), "edit"),
    **dict.fromkeys(("grep", "glob"), "search"),
}
"""ACP's kind, by the name of a tool or of a permission."""

_DENIED_BY_RULE = "The user has specified a rule which prevents you"


class ToolLayer(MessageLayer):
    def __init__(self, setup: Setup, profile: Profile) -> None:
        super().__init__(setup, profile)
        self.running: dict[str, str] = {}
        """The session of each call that the stream has shown to begin, and not to end."""
        self.uncertain: set[str] = set()
        """Those of them that may end only with their message: their input is incomplete, or the API runs them."""
        self.denied: list[str] = []
        """The calls of this turn that a rule has refused."""
        self._ended: set[str] = set()
        self._delegations: set[str] = set()  # The main agent's calls of `task` that ACP has yet to announce.
        self._below: list[Callable[[], object]] = []  # Subagents' events, which wait for those.

    def call_id(self, session: str, own_id: object) -> str:
        """The id that events give a call. Some models number their calls, and so use the same id in each session."""
        return as_text(own_id) if session == self.session_id else f"{session}:{as_text(own_id)}"

    def prompt(self, prompt: Prompt) -> None:
        for each in self.running, self.uncertain, self.denied, self._ended, self._delegations, self._below:
            each.clear()
        super().prompt(prompt)

    def on_part(self, message: Message, part: Json) -> None:
        super().on_part(message, part)
        is_main = message.session == self.session_id
        if part.get("type") == "step-finish" and not is_main and not message.is_summary:
            self._below.append(partial(self._say, message.session, "".join(message.texts.values()), part))
        if part.get("type") != "tool":
            return
        call_id, state = self.call_id(message.session, part.get("callID")), as_object(part.get("state"))
        if state.get("status") == "pending" or as_object(part.get("metadata")).get("providerExecuted"):
            self.uncertain.add(call_id)
        else:
            self.uncertain.discard(call_id)
        if state.get("status") in ("pending", "running"):
            self.running[call_id] = message.session
            self._ended.discard(call_id)
        else:
            self.running.pop(call_id, None)
            self._ended.add(call_id)
            if as_text(state.get("error")).startswith(_DENIED_BY_RULE):
                self.denied.append(call_id)
        if not is_main:
            self._below.append(partial(self._on_subagents_call, message, call_id, part))
        elif part.get("tool") == "task" and state.get("status") == "running":
            self._delegations.add(call_id)

    def on_repeat(self, message: Message, retry: RetryEvent, *, hopeless: bool) -> None:
        for call_id in [call_id for call_id, session in self.running.items() if session == message.session]:
            del self.running[call_id]  # OpenCode says that it has failed only when the message ends.
            self._ended.add(call_id)
        super().on_repeat(message, retry, hopeless=hopeless)

    def is_early(self, frame: Json) -> bool:
        update = as_object(as_object(frame.get("params")).get("update"))
        if not (call_id := as_text(update.get("toolCallId"))):
            return super().is_early(frame)
        ends = update.get("status") in ("completed", "failed")
        return call_id not in self._ended and (ends or call_id not in self.running)

    def move_on(self) -> None:
        super().move_on()
        self._delegations = {
            each for each in self._delegations if not (each in self.calls and self.calls[each].announced)
        }
        if self.in_turn and not self._delegations:
            while self._below:
                self._below.pop(0)()

    def amend(self, ended: TurnEnded) -> None:
        super().amend(ended)
        ended.denied = tuple(self.denied)

    def _say(self, session: str, text: str, part: Json) -> None:
        self.finish_block(session, text, _wire.dumps(part), agent_id=session)

    def _on_subagents_call(self, message: Message, call_id: str, part: Json) -> None:
        session, name, state = message.session, as_text(part.get("tool")), as_object(part.get("state"))
        status, arguments = state.get("status"), as_object(state.get("input"))
        call = self.call({"toolCallId": call_id, "title": name}, begins=status == "pending")
        if status == "pending" or call.ended or (status == "running" and call.announced):
            return
        line = _wire.dumps(part)
        if not call.announced:
            path = as_text(arguments.get("filePath") or arguments.get("path"))
            place = {"path": path and os.path.join(message.folder, path)}
            call.fields = {"title": name, "kind": KINDS.get(name), "rawInput": arguments, "locations": [place]}
            call.announced, fields = True, frames.call_fields(call.name, call.fields, self.profile)
            self.output.append(ToolCallEvent(id=call_id, agent_id=session, _line=line, **fields))
        if status != "running":
            text = as_text(state.get("output") or state.get("error"))
            failed = status == "error" or self.profile.went_wrong({"rawOutput": state}, text)
            self.output.append(ToolResultEvent(id=call_id, text=text, is_error=failed, agent_id=session, _line=line))
            call.ended, call.fields = True, {}
