"""The third layer of OpenCode's adapter: tool calls as the stream shows them, and the events of subagents.

A subagent is a session of its own, of which ACP sends nothing. Its `agent_id` is that session's id.
The guard script adds commands' output to the stream, and what each edit has written.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial

from activecli import _wire
from activecli._providers.acp import changes, frames, reports
from activecli._providers.acp.content import Call
from activecli._providers.acp.opencode import edits
from activecli._providers.acp.opencode.messages import Message, MessageLayer
from activecli._providers.acp.profile import AcpProfile
from activecli._providers.jsonrpc import Reply
from activecli.adapter import Json, Line, Prompt, Setup, TurnEnded, as_object, as_text
from activecli.events import Event, LaggedEvent, RetryEvent, TodoEvent, ToolOutputEvent

KINDS = {
    "bash": "execute",
    "read": "read",
    "webfetch": "fetch",
    **dict.fromkeys(("edit", "write", "patch", "apply_patch"), "edit"),
    **dict.fromkeys(("grep", "glob"), "search"),
}
"""ACP's kind, by the name of a tool or of a permission."""

_DENIED_BY_RULE = "The user has specified a rule which prevents you"
_MOST_UNTOLD = 4 << 20  # Characters of a command's output that wait for its event.


class ToolLayer(MessageLayer):
    def __init__(self, setup: Setup, profile: AcpProfile) -> None:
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
        self._tasks: dict[str, str] = {}  # The session of each subagent that runs, by its call.
        self._diffs: dict[str, str | None] = {}  # Of the edits that have been made, until their events.
        self._untold: dict[str, list[Event]] = {}  # By call, the output that has overtaken its event.

    def call_id(self, session: str, own_id: object) -> str:
        """The id that events give a call. Some models number their calls, and so use the same id in each session."""
        return as_text(own_id) if session == self.session_id else f"{session}:{as_text(own_id)}"

    def begin_turn(self, prompt: Prompt, instructions: str | None) -> Callable[[Reply], None]:
        for each in self.running, self.uncertain, self.denied, self._ended, self._delegations, self._below:
            each.clear()
        self._diffs, self._untold, self._tasks = {}, {}, {}
        return super().begin_turn(prompt, instructions)

    def on_event(self, kind: str, about: Json) -> None:
        if kind == "activecli.output":
            self._on_printed(about)
            return
        if kind == "message.part.updated" and "activecli" in about:
            part = as_object(about.get("part"))
            call_id = self.call_id(as_text(part.get("sessionID")), part.get("callID"))
            if not ((call := self.calls.get(call_id)) and call.announced and not call.ended):
                self._diffs[call_id] = changes.diff(edits.made(about["activecli"]), self.setup)
        super().on_event(kind, about)

    def _on_printed(self, about: Json) -> None:
        session = as_text(about.get("sessionID"))
        call_id, agent_id = self.call_id(session, about.get("callID")), None if session == self.session_id else session
        if not self.in_turn or call_id not in self.running:
            return
        call = self.calls.get(call_id)
        events: list[Event] = [LaggedEvent(missed=1)] if about.get("skipped") else []
        events.append(ToolOutputEvent(id=call_id, text=as_text(about.get("text")), agent_id=agent_id))
        if call and call.announced and not call.ended:
            self.output += events
        else:
            untold = self._untold.setdefault(call_id, [])
            untold += events
            if sum(len(getattr(event, "text", "")) for event in untold) > _MOST_UNTOLD:
                untold[:] = LaggedEvent(missed=len(untold) - 1), untold[-1]

    def announce(self, call: Call, line: Line | None, *, ended: bool = False) -> None:
        call.diff = self._diffs.pop(call.id, call.diff)
        super().announce(call, line, ended=ended)
        if call.announced:
            self.output += self._untold.pop(call.id, ())

    def start_call(self, call: Call, line: Line | None) -> None:
        call.diff = self._diffs.pop(call.id, call.diff)
        super().start_call(call, line)

    def stated_diff(self, call: Call, update: Json) -> str | None:
        return None  # Its blocks have only the piece that was replaced.

    def end_call(self, call: Call, text: str, line: Line, *, failed: bool) -> None:
        given = as_object(call.fields.get("rawInput"))
        super().end_call(call, text, line, failed=failed)
        if call.name == "todowrite" and not (failed or call.python):
            self.output.append(TodoEvent(items=reports.todos(given.get("todos")), agent_id=call.agent_id, _line=line))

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
        if part.get("tool") == "task":
            self._on_task(call_id, part, state)
        self._tell_of_subagents()

    def _on_task(self, call_id: str, part: Json, state: Json) -> None:
        if state.get("status") != "running":
            if session := self._tasks.pop(call_id, None):
                self._below.append(partial(self.end_subagent, session, _wire.dumps(part)))
        elif session := as_text(as_object(state.get("metadata")).get("sessionId")):
            self._tasks[call_id], description = session, as_text(as_object(state.get("input")).get("description"))
            self._below.append(partial(self.start_subagent, session, description, _wire.dumps(part)))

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
        if call_id in self._ended:
            return False
        # So that later calls do not overtake an edit, whose event waits for its diff.
        edits_now = update.get("status") == "in_progress" and frames.kind(update) == "edit"
        return ends or call_id not in self.running or (edits_now and not self.has_requests())

    def has_requests(self) -> bool:
        """Whether OpenCode waits for an answer. No frame may then wait for an edit, which could be waiting too."""
        return False

    def move_on(self) -> None:
        super().move_on()
        self._tell_of_subagents()

    def _tell_of_subagents(self) -> None:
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
        if status == "pending" or call.ended or (status == "running" and call.started):
            return
        line = _wire.dumps(part)
        if not call.started:
            path = as_text(arguments.get("filePath") or arguments.get("path"))
            place = {"path": path and os.path.join(message.folder, path)}
            call.fields = {"title": name, "kind": KINDS.get(name), "rawInput": arguments, "locations": [place]}
            call.agent_id = session
        if status == "running":
            self.start_call(call, line)
        else:
            self.announce(call, line)
            text = as_text(state.get("output") or state.get("error"))
            failed = status == "error" or self.profile.went_wrong({"rawOutput": state}, text)
            self.end_call(call, text, line, failed=failed)
