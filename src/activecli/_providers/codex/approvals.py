"""The third layer of the adapter: Codex's requests, and their answers."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial

import msgspec

from activecli._providers import edits
from activecli._providers.codex import forms, frames, patches, rules, shell
from activecli._providers.codex.escalation import EscalationLayer
from activecli._providers.codex.limits import Limits
from activecli._providers.codex.policy import Policy
from activecli._providers.jsonrpc import RpcId
from activecli.adapter import Answer, Json, Line, Setup, Withdrawn, as_object, as_objects, as_text
from activecli.events import FormEvent, PermissionRequestEvent, QuestionEvent
from activecli.permissions import Permissions

_LEAVES = {"leaves_sandbox": True}
_DESTRUCTIVE = {"rm"}  # Codex asks about this even inside its sandbox.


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


class ApprovalLayer(EscalationLayer):
    limits: Limits
    """From the opening of the thread on."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.policy = Policy()
        self._looked_up: set[RpcId] = set()  # Requests that wait for word on whether they leave the sandbox.
        self._asked: dict[str, tuple[RpcId, Callable[[Answer], Json]]] = {}
        self._forms: dict[str, set[tuple[str, str]]] = {}  # For each form, its server's calls that are still open.
        self._matched: set[tuple[str, str]] = set()  # The open MCP calls that have had their request.

    def asks_about_patches(self) -> bool:
        return self.policy.asks_always

    def may_read(self, path: str) -> bool:
        sandbox = self.limits.narrowed(self.limits.own)
        return sandbox is None or sandbox.can_read(path, self.limits.places)

    def on_request(self, rpc_id: RpcId, method: str, params: Json, line: Line) -> bool:
        thread, item = as_text(params.get("threadId")), as_text(params.get("itemId"))
        about: Json = {"request_id": self.new_id(), "agent_id": self.agent(thread), "_line": line}
        respond: Callable[[Answer], Json] = _decision
        match method:
            case "item/commandExecution/requestApproval":
                self._looked_up.add(rpc_id)
                decide = partial(self._on_command, rpc_id, params, about)
                if self.policy.sandbox is None:
                    decide(False)
                else:
                    self.may_leave(thread, item, decide)
                return True
            case "item/fileChange/requestApproval":
                # The request has no paths: they came with the item.
                fields = self.calls.get((thread, item)) or {"name": "apply_patch", "kind": "edit", "input": {}}
                paths, sandbox = fields.get("paths", ()), self.policy.sandbox
                if sandbox and not all(sandbox.can_write(path, self.limits.places) for path in paths):
                    fields = {**fields, "input": {**fields["input"], **_LEAVES}}
                elif (
                    self.policy.grants_edits
                    and not params.get("grantRoot")
                    and edits.stay_in_project(paths, self.setup)
                ):
                    self.reply(rpc_id, {"decision": "accept"})
                    return True
                if not self.asks_about_patches():  # Only now is it sure that the files are as they were.
                    changes = as_objects(fields["input"].get("changes"))
                    fields = {**fields, "diff": patches.diff(changes, self.setup, self.may_read, pending=True)}
            case "mcpServer/elicitation/request":
                if not forms.approves_a_tool(params):
                    self._on_form(rpc_id, params, about)
                    return True
                meta = as_object(params.get("_meta"))
                fields = frames.mcp_fields(params.get("serverName"), meta.get("tool_name"), meta.get("tool_params"))
                item, respond = self._mcp_call(thread, fields), _action
            case "item/permissions/requestApproval":
                wanted = as_object(params.get("permissions"))
                fields, respond = (
                    {"name": "request_permissions", "input": {**wanted, **_LEAVES}},
                    partial(_grant, wanted),
                )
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
        self._ask(rpc_id, item, fields, about, respond)
        return True

    def _ask(self, rpc_id: RpcId, item: str, fields: Json, about: Json, respond: Callable[[Answer], Json]) -> None:
        if self.policy.never_asks and not (fields.get("_allowable") and self.setup.allow.covers(fields["command"])):
            self.reply(rpc_id, respond(Answer("denied")))
            return
        # The event has a copy of its own, so that a handler that changes it does not change what is granted.
        fields = {**fields, "input": msgspec.to_builtins(fields.get("input", {}))}
        self.output.append(PermissionRequestEvent(id=item or about["request_id"], **fields, **about))
        self._asked[about["request_id"]] = rpc_id, respond

    def _on_form(self, rpc_id: RpcId, params: Json, about: Json) -> None:
        if reason := forms.why_declined(params):
            self.reply(rpc_id, {"action": "decline"})
            self.notice(reason)
            return
        server, message = as_text(params.get("serverName")), as_text(params.get("message"))
        schema = as_object(params.get("requestedSchema"))
        self.output.append(FormEvent(server=server, message=message, schema=schema, **about))
        self._asked[about["request_id"]] = rpc_id, forms.reply
        if calls := {key for key, call in self.calls.items() if call["name"].startswith(f"mcp__{server}__")}:
            self._forms[about["request_id"]] = calls

    def end_call(self, key: tuple[str, str], text: str, failed: bool, line: Line | None = None) -> None:
        """Codex does not say when a server gives up on a form, so a form ends with the calls that it may be for."""
        for request_id, calls in list(self._forms.items()):
            calls.discard(key)
            if not calls:
                del self._forms[request_id]
                if request_id in self._asked:
                    self.answer(request_id, Answer("withdrawn"))
                    self.output.append(Withdrawn(request_id))
        super().end_call(key, text, failed, line)

    def answer(self, request_id: str, answer: Answer) -> None:
        if request_id in self._asked:
            rpc_id, respond = self._asked.pop(request_id)
            self.reply(rpc_id, respond(answer))

    def on_resolved(self, thread: str, params: Json, line: Line) -> None:
        self._looked_up.discard(params.get("requestId"))
        for request_id, (rpc_id, _) in list(self._asked.items()):
            if rpc_id == params.get("requestId"):
                del self._asked[request_id]
                self.output.append(Withdrawn(request_id))

    def _on_command(self, rpc_id: RpcId, params: Json, about: Json, leaves: bool) -> None:
        if rpc_id not in self._looked_up:  # Codex has withdrawn it.
            return
        self._looked_up.remove(rpc_id)
        item, wrapped = as_text(params.get("itemId")), as_text(params.get("command"))
        call = self.calls.get((as_text(params.get("threadId")), item))
        fields = frames.command_fields(params) if wrapped or call is None else call
        more = {
            name: params[name]
            for name in ("reason", "networkApprovalContext", "additionalPermissions")
            if params.get(name)
        }
        if leaves or more.keys() - {"reason"}:
            more |= _LEAVES
        script = shell.unwrap(wrapped)
        rule = rules.Rules(self.limits.own_rules.rules + self.limits.project_rules.rules).strictest(script or wrapped)
        if rule and rule.decision == "forbidden":
            self.reply(rpc_id, {"decision": "decline"})
            return
        if rule:
            more.setdefault("reason", f"{rule.path} asks about `{rule}`")
        fields = {**fields, "input": {**fields["input"], **more}}
        if script is not None and not more and self._is_routine(params, script):
            cwd = as_text(params.get("cwd"))
            if self._is_granted(wrapped, script, cwd):
                self.reply(rpc_id, {"decision": "accept"})
                return
            fields["_allowable"] = edits.stay_in_project([cwd], self.setup)
        self._ask(rpc_id, item, fields, about, _decision)

    def _is_routine(self, params: Json, script: str) -> bool:
        """Whether Codex asks only because no rule covers a command, and the script's programs are what they seem."""
        if params.get("kind") not in (None, "command") or params.get("environmentId") not in (None, "local"):
            return False
        # Codex proposes the whole script as a rule if it could not split it, and then it has applied no rule.
        proposed = params.get("proposedExecpolicyAmendment")
        if self.limits.own_rules.unread and (not proposed or proposed[1:] in (["-c", script], ["-lc", script])):
            return False
        trusted, cwd = self.limits.level == "trusted", as_text(params.get("cwd"))
        return trusted or not shell.is_shadowed(self.setup.machine, script, cwd, self.limits.findings.path)

    def _is_granted(self, wrapped: str, script: str, cwd: str) -> bool:
        """Whether the request is only there because the mode has Codex ask about everything."""
        if self.policy.grants_confined:
            return not any(os.path.basename(words[0]) in _DESTRUCTIVE for words in rules.commands(script))
        # Only the repository of the working directory has been looked at, and only `plan` keeps it as it was.
        git = self.setup.permissions is Permissions.PLAN and (
            self.limits.level == "trusted"
            or (self.limits.findings.git_is_safe and self.setup.machine.realpath(cwd) == self.limits.places.real("."))
        )
        return self.policy.grants_reading and shell.only_reads(wrapped, git=git)

    def _mcp_call(self, thread: str, fields: Json) -> str:
        """The id of the call that an approval is about, which the request leaves out."""
        self._matched.intersection_update(self.calls)
        for key, call in self.calls.items():
            if key[0] == thread and call == fields and key not in self._matched:
                self._matched.add(key)
                return key[1]
        return ""
