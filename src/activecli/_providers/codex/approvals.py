"""The second layer of the adapter: Codex's requests, and their answers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import msgspec

from activecli._providers import edits
from activecli._providers.codex import frames, modes, shell
from activecli._providers.codex.content import ContentLayer
from activecli._providers.jsonrpc import RpcId
from activecli.adapter import Answer, Json, Line, Setup, Withdrawn, as_object, as_objects, as_text
from activecli.events import PermissionRequestEvent, QuestionEvent
from activecli.permissions import Permissions


def _decision(answer: Answer) -> Json:
    # Never `acceptForSession` or an amendment: the engine remembers, and Codex would write to the user's rules.
    return {"decision": "accept" if answer.outcome == "approved" else "decline"}


def _action(answer: Answer) -> Json:
    return {"action": "accept", "content": {}} if answer.outcome == "approved" else {"action": "decline"}


def _grant(wanted: Json, answer: Answer) -> Json:
    return {"permissions": wanted if answer.outcome == "approved" else {}, "scope": "turn"}


def _answers(questions: list[Json], answer: Answer) -> Json:
    chosen = answer.answers or {}
    texts = {as_text(question.get("id")): as_text(question.get("question")) for question in questions}
    return {"answers": {name: {"answers": chosen[text]} for name, text in texts.items() if text in chosen}}


class ApprovalLayer(ContentLayer):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._asked: dict[str, tuple[RpcId, Callable[[Answer], Json]]] = {}
        self._matched: set[tuple[str, str]] = set()  # The open MCP calls that have had their request.

    def on_request(self, rpc_id: RpcId, method: str, params: Json, line: Line) -> bool:
        thread, item = as_text(params.get("threadId")), as_text(params.get("itemId"))
        about: Json = {"request_id": self.new_id(), "agent_id": self.agent(thread), "_line": line}
        respond: Callable[[Answer], Json] = _decision
        granted = False
        match method:
            case "item/commandExecution/requestApproval":
                fields, granted = self._command(params, self.calls.get((thread, item)))
            case "item/fileChange/requestApproval":
                # The request has no paths: they came with the item.
                fields = self.calls.get((thread, item)) or {"name": "apply_patch", "kind": "edit"}
                granted = (
                    self.setup.permissions is Permissions.AUTO_EDIT
                    and not params.get("grantRoot")
                    and edits.stay_in_project(fields.get("paths", ()), self.setup.working_dir)
                )
            case "mcpServer/elicitation/request":
                meta = as_object(params.get("_meta"))
                if meta.get("codex_approval_kind") != "mcp_tool_call":  # A server's own form, which nobody can fill.
                    self.reply(rpc_id, {"action": "decline"})
                    return True
                fields = frames.mcp_fields(params.get("serverName"), meta.get("tool_name"), meta.get("tool_params"))
                item, respond = self._mcp_call(thread, fields), _action
            case "item/permissions/requestApproval":
                wanted = as_object(params.get("permissions"))
                fields, respond = {"name": "request_permissions", "input": wanted}, partial(_grant, wanted)
            case "item/tool/requestUserInput":
                questions = as_objects(params.get("questions"))
                self.output.append(QuestionEvent(questions=tuple(map(frames.question, questions)), **about))
                self._asked[about["request_id"]] = rpc_id, partial(_answers, questions)
                return True
            case "item/tool/call":
                from activecli._providers.mcp import call_tool

                def reply(content: list[Json], failed: bool) -> None:
                    self.reply(rpc_id, frames.tool_reply(content, failed))

                call_tool(self, as_text(params.get("tool")), params.get("arguments"), reply)
                return True
            case _:
                return False
        if granted:
            self.reply(rpc_id, respond(Answer("approved")))
            return True
        # The event has a copy of its own, so that a handler that changes it does not change what is granted.
        fields = {**fields, "input": msgspec.to_builtins(fields.get("input", {}))}
        self.output.append(PermissionRequestEvent(id=item or about["request_id"], **fields, **about))
        self._asked[about["request_id"]] = rpc_id, respond
        return True

    def answer(self, request_id: str, answer: Answer) -> None:
        if request_id in self._asked:
            rpc_id, respond = self._asked.pop(request_id)
            self.reply(rpc_id, respond(answer))

    def on_resolved(self, thread: str, params: Json, line: Line) -> None:
        for request_id, (rpc_id, _) in list(self._asked.items()):
            if rpc_id == params.get("requestId"):
                del self._asked[request_id]
                self.output.append(Withdrawn(request_id))

    def _command(self, params: Json, call: Json | None) -> tuple[Json, bool]:
        """The fields of the request, and whether it is only there because the mode has Codex ask about everything."""
        fields = frames.command_fields(params) if params.get("command") or call is None else call
        more = {
            name: params[name]
            for name in ("reason", "networkApprovalContext", "additionalPermissions")
            if params.get(name)
        }
        if more or params.get("kind") not in (None, "command"):
            return {**fields, "input": {**fields["input"], **more}}, False
        mode = self.setup.permissions
        routine = mode is not None and modes.POLICIES[mode]["approvalPolicy"] == "untrusted"
        return fields, routine and shell.only_reads(as_text(params.get("command")), git=mode is Permissions.PLAN)

    def _mcp_call(self, thread: str, fields: Json) -> str:
        """The id of the call that an approval is about, which the request leaves out."""
        self._matched.intersection_update(self.calls)
        for key, call in self.calls.items():
            if key[0] == thread and call == fields and key not in self._matched:
                self._matched.add(key)
                return key[1]
        return ""
