"""The middle layer of Copilot CLI's adapter: its tool calls, the requests about them, and its subagents."""

from __future__ import annotations

import os
import re

from activecli._providers import edits
from activecli._providers.acp import changes, frames
from activecli._providers.acp.copilot.observed import ObservedLayer
from activecli._providers.acp.copilot.profile import EXTENSION
from activecli.adapter import (
    TOOL_SERVER,
    AcpCall,
    AcpProfile,
    Json,
    Line,
    Prompt,
    Reply,
    RpcId,
    Setup,
    TurnEnded,
    as_object,
    as_objects,
    as_text,
)
from activecli.permissions import Permissions

_PATCHED = r"(?m)^\s*\*\*\* (?:(?:Add|Update|Delete) File|Move to):\s*(.+?)\s*$"


class ToolLayer(ObservedLayer):
    def __init__(self, setup: Setup, profile: AcpProfile) -> None:
        super().__init__(setup, profile)
        self._names: dict[str, str] = {}  # By call. An ACP frame has only a title, which the model may have written.
        self._wishes: dict[str, Json] = {}  # By call, the CLI's own account of the request that is about to come.
        self._denied: list[str] = []
        self.policy_asks = True
        """Whether an administrator has ask rules. A request does not show whether it is by one of those."""

    def on_event(self, kind: str, data: Json, agent: str, line: Line) -> None:
        call_id = as_text(data.get("toolCallId"))
        if kind == "tool.execution_start":
            self._names[call_id] = as_text(data.get("toolName"))
        elif kind == "permission.requested":
            wish = as_object(data.get("permissionRequest"))
            self._wishes[as_text(wish.get("toolCallId"))] = wish
        elif kind == "subagent.started" and self.in_turn:
            self.start_subagent(call_id, as_text(data.get("agentDescription")), line)
        elif kind in ("subagent.completed", "subagent.failed"):
            for thinking in True, False:
                self.finish_block((agent, thinking))
            self.end_subagent(agent, line)
        else:
            super().on_event(kind, data, agent, line)

    def on_call(self, update: Json, line: Line) -> bool:
        call_id = as_text(update.get("toolCallId"))
        if update.get("sessionUpdate") != "tool_call":
            if as_object(update.get("rawOutput")).get("code") == "denied":
                self._denied.append(call_id)
            return super().on_call(update, line)
        name = self._names.pop(call_id, "") or _large_call(update)
        update = {
            **update,
            "name": name,
            "status": "in_progress",
        }  # Its input is whole, and no frame says that it runs.
        if "-" in name:  # An MCP tool, whose kind the CLI guesses from its name.
            update["kind"] = "other"
        if name == "apply_patch":  # A request names only the file to which another is moved.
            update["locations"] = [{"path": path} for path in patched_paths(update, self.setup.working_dir)]
        known = super().on_call(update, line)
        if len(as_objects(update.get("locations"))) > 1:  # Each file has a request, so no diff of them all will come.
            self.announce(self.calls[call_id], line)
        return known

    def call(self, fields: Json, *, begins: bool = False) -> AcpCall:
        call = super().call(fields, begins=begins)
        agent = as_text(as_object(as_object(fields.get("_meta")).get(EXTENSION)).get("agentId"))
        call.agent_id = call.agent_id or self.agents.get(agent, agent) or None
        return call

    def stated_diff(self, call: AcpCall, update: Json) -> str | None:
        """That of an edit has only the piece that is replaced."""
        if call.name != "create":
            return None
        return changes.diff((each._replace(before=None) for each in changes.stated(update)), self.setup)

    def asked_diff(self, call: AcpCall, about: Json) -> str | None:
        if not (files := as_objects(self._wishes.get(call.id, {}).get("fileEdits"))):
            call.diff = call.diff if call.name == "create" else None  # A patch's is that of another file.
            return super().asked_diff(call, about) if call.name == "edit" else None
        found = []
        for file in files:
            before, after = as_object(file.get("before")), as_object(file.get("after"))
            old, new = as_text(before.get("path")), as_text(after.get("path"))
            if old and old != new:
                found.append(changes.Change(old, as_text(before.get("content")), None))
            if new:
                was = as_text(before.get("content")) if old == new else None
                found.append(changes.Change(new, was, as_text(after.get("content"))))
        return changes.diff(found, self.setup)

    def on_request(self, rpc_id: RpcId, method: str, params: Json, line: Line) -> bool:
        about = as_object(params.get("toolCall"))
        if call := self.calls.get(call_id := as_text(about.get("toolCallId"))):
            params = {**params, "sessionId": call.agent_id or params.get("sessionId")}
            if call.fields.get("rawInput") and frames.kind(call.fields) == "other":  # It would take the request's kind.
                params["toolCall"] = {**about, "kind": None}
        known = super().on_request(rpc_id, method, params, line)
        self._wishes.pop(call_id, None)
        return known

    def is_granted(self, call: AcpCall, about: Json, paths: tuple[str, ...]) -> bool:
        wish = self._wishes.get(call.id, {})
        if wish.get("requestSandboxBypass"):
            return False
        if call.python:
            return as_text(wish.get("serverName", TOOL_SERVER)) == TOOL_SERVER
        if call.approved and call.name != "apply_patch":  # It asks about a path or an address, and then about the call.
            return True
        if frames.kind(call.fields) != "edit":
            return False
        if self.setup.permissions is Permissions.PLAN:
            return bool(paths) and all(self.setup.machine.realpath(path) == self.plan_path() for path in paths)
        is_free = self.setup.permissions is Permissions.AUTO_EDIT and not self.policy_asks
        return is_free and edits.stay_in_project(paths, self.setup)

    def plan_path(self) -> str:
        """The one file that the plan mode writes."""
        raise NotImplementedError

    def is_allowable(self, call: AcpCall, about: Json, script: str) -> bool:
        wish = self._wishes.get(call.id, {})
        return call.name == "bash" and bool(wish) and not (wish.get("requestSandboxBypass") or self.policy_asks)

    def on_ended(self, prompt: Prompt, instructions: str | None, spent_before: float | None, reply: Reply) -> None:
        super().on_ended(prompt, instructions, spent_before, reply)
        ended = self.output[-1]
        assert isinstance(ended, TurnEnded)
        ended.denied, self._denied = tuple(self._denied), []
        self._names.clear()
        self._wishes.clear()


def patched_paths(call: Json, folder: str) -> list[str]:
    named = re.findall(_PATCHED, as_text(frames.raw_input(call).get("input")))
    return [os.path.normpath(os.path.join(folder, path)) for path in named]


def _large_call(update: Json) -> str:
    """The name of a call whose event came without its data. Its title may be the model's `description`."""
    given, title, kind = frames.raw_input(update), as_text(update.get("title")), frames.kind(update)
    if "description" not in given and " " not in title:
        return title
    if kind == "edit":
        return "create" if "file_text" in given else "edit"
    return "bash" if kind == "execute" and "command" in given else "tool"
