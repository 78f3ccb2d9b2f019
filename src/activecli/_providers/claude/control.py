"""The next layer of the adapter: the control channel, with the handshake, the settings and the CLI's requests."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from activecli._providers.claude import credentials, frames, reports, settings
from activecli._providers.claude.guards import PLAN_REFUSAL, GuardLayer
from activecli._providers.claude.options import MODE_FLAGS
from activecli.adapter import TOOL_SERVER, Answer, Broken, Json, Line, Setup, Withdrawn, as_object, as_objects, as_text
from activecli.errors import ActiveCliError, UnsupportedError
from activecli.events import Event, FormEvent, PermissionRequestEvent, PlanEvent, QuestionEvent
from activecli.permissions import Permissions
from activecli.results import Model, SlashCommand
from activecli.status import McpServer

_REFUSALS = {
    Permissions.PLAN: PLAN_REFUSAL,
    Permissions.DONT_ASK: "This needs permission, and the current mode does not ask for it.",
}
# Otherwise MCP_TOOL_TIMEOUT, which is meant for servers, would end a Python tool. This is the longest, in ms.
_PYTHON_TOOLS = {"timeout": 2**31 - 1, "disableAutoBackground": True}
_DENIED = "The user did not allow this."


class ControlLayer(GuardLayer):
    def __init__(self, setup: Setup, environ: Mapping[str, str], options: Mapping[str, Any]) -> None:
        super().__init__(setup, environ, options)
        self.options = options
        """The provider's."""
        self.broken = False
        self.account: Json = {}
        self.commands: frozenset[str] = frozenset()
        """The names of the slash commands."""
        self.errands: set[object] = set()
        """What has been asked for that belongs ahead of the turn's end. Call `go_on()` once one is taken out."""
        self._listing: Json = {}  # The CLI's latest frame that lists the slash commands.
        self._forms: set[str] = set()  # The ids of those that are open.
        self._sandboxed: object = None  # What the handshake says of the sandbox.
        self._unchosen_auto = False  # For some accounts the CLI starts in that mode when nothing names another.
        self._unanswered = 0  # Requests of the handshake.
        self._mode = MODE_FLAGS[setup.permissions] if setup.permissions else None  # In the CLI's words.
        self._granted: tuple[Permissions | None, str] | None = None  # What was asked at launch, and what came of it.
        self._models: list[Model] = []
        self._awaited: dict[str, Callable[[Json], None]] = {}
        self._asked: dict[str, tuple[str, Json]] = {}  # The tool and the input of each open request.

    def start(self) -> None:
        if self.findings.error:
            self.give_up(self.findings.error)
            return
        for remark in self.findings.remarks:
            self.notice(remark, level="info")
        hooks = self.declare_hooks()
        for event, entries in self.own_hooks().items():
            if entries:
                hooks.setdefault(event, []).extend(entries)
        fields = {
            "hooks": hooks,
            "sdkMcpServers": self.setup.tools and [TOOL_SERVER],
            "sdkMcpServerConfigs": {TOOL_SERVER: _PYTHON_TOOLS} if self.setup.tools else None,
            "jsonSchema": self.setup.output_schema,
        }
        self.request("initialize", self._on_initialized, **{name: value for name, value in fields.items() if value})
        self._unanswered = 1
        if self.findings.checks_settings:  # With `-p`, the CLI silently ignores a source that has one invalid value.
            self._unanswered += 1
            self.request("get_settings", self._on_settings)

    def list_models(self, then: Callable[[list[Model]], object]) -> None:
        then(list(self._models))

    def list_slash_commands(self, then: Callable[[list[SlashCommand]], object]) -> None:
        then(reports.slash_commands(self._listing))

    def list_mcp_servers(self, then: Callable[[list[McpServer] | ActiveCliError], object]) -> None:
        def on_status(response: Json) -> None:
            if response.get("subtype") == "success":
                then(list(map(reports.mcp_server, as_objects(as_object(response.get("response")).get("mcpServers")))))
            else:
                then(UnsupportedError(f"Claude Code did not list its MCP servers: {response.get('error')}"))

        self.request("mcp_status", on_status)

    def is_replaced(self, command: str) -> bool:
        """Whether a command of the user's or the project's has taken the name of one of the CLI's own."""
        listed = as_objects(self._listing.get("commands"))
        marks = any(one.get("builtin") for one in listed)  # An old version does not tell them apart.
        return marks and any(one.get("name") == command and not one.get("builtin") for one in listed)

    def note_commands(self, listing: Json) -> None:
        self._listing, self.commands = listing, frames.command_names(listing)

    def go_on(self) -> None:
        """Take a result that was held back, if it waits for nothing more."""
        if self.backlog is not None and not self.errands:
            lines, self.backlog = self.backlog, None
            self.receive(lines)

    def put_request(self, request: PermissionRequestEvent) -> None:
        if request.request_id in self._asked:  # The CLI may have withdrawn it meanwhile.
            self.output.append(request)

    def needs_restart(self, setup: Setup) -> bool:
        wanted = setup.permissions
        if setup.output_schema != self.setup.output_schema:  # A process keeps its schema for every turn.
            return True
        if wanted is None:  # Any other mode may stay, but this one must not outlast the wish for it.
            return self.ceiling is Permissions.BYPASS
        if wanted is Permissions.PLAN and not self.has_plan_hook:
            return True
        # If the CLI made something else of a mode, as of `auto` where there is none, a restart would do so again.
        return MODE_FLAGS[wanted] != self._mode and (wanted, self._mode) != self._granted

    def configure(self, setup: Setup) -> bool:
        if self.needs_restart(setup):
            return False
        if setup.model != self.setup.model:
            self.ready = False
            self.request("set_model", self._on_model_set, model=None if setup.model == "default" else setup.model)
        self.setup = setup
        self.ceiling = setup.permissions or self.ceiling
        return True

    def answer(self, request_id: str, answer: Answer) -> None:
        if request_id in self._forms:
            self._forms.remove(request_id)
            refusal = {"action": "cancel" if answer.outcome == "withdrawn" else "decline"}
            self.respond(
                request_id, refusal if answer.values is None else {"action": "accept", "content": answer.values}
            )
        if request_id not in self._asked:
            return
        tool, arguments = self._asked.pop(request_id)
        if answer.outcome not in ("approved", "answered"):
            self.respond(request_id, {"behavior": "deny", "message": answer.message or _DENIED})
            return
        if answer.updated_input is not None:
            arguments = answer.updated_input
        if answer.answers is not None:
            arguments = {**arguments, "answers": {text: ", ".join(labels) for text, labels in answer.answers.items()}}
        # The CLI's `permission_suggestions` are never echoed: it would write them to the project's settings.
        reply: Json = {"behavior": "allow", "updatedInput": arguments}
        if tool == "ExitPlanMode":
            self.ceiling = mode = answer.permissions or Permissions.ASK_BEFORE_EDIT
            self.setup = msgspec.structs.replace(self.setup, permissions=mode)
            reply["updatedPermissions"] = [{"type": "setMode", "mode": MODE_FLAGS[mode], "destination": "session"}]
        self.respond(request_id, reply)

    def request(self, subtype: str, then: Callable[[Json], None] | None = None, **fields: Any) -> None:
        request_id = self.new_id()
        if then:
            self._awaited[request_id] = then
        self.send({"type": "control_request", "request_id": request_id, "request": {"subtype": subtype, **fields}})

    def give_up(self, error: ActiveCliError) -> None:
        self.broken = True
        self.output.append(Broken(error))

    def note_mode(self, frame: Json) -> None:
        if mode := as_text(frame.get("permissionMode")):
            self._mode = mode
            self._granted = self._granted or (self.setup.permissions, mode)

    def on_control_response(self, frame: Json, line: Line) -> bool:
        response = as_object(frame.get("response"))
        if then := self._awaited.pop(as_text(response.get("request_id")), None):
            then(response)
        return bool(response)

    def on_control_cancel_request(self, frame: Json, line: Line) -> bool:
        request_id = as_text(frame.get("request_id"))
        self._asked.pop(request_id, None)
        self._forms.discard(request_id)
        if request_id:
            self.output.append(Withdrawn(request_id))
        return bool(request_id)

    def on_control_request(self, frame: Json, line: Line) -> bool:
        request_id, request = frame.get("request_id"), as_object(frame.get("request"))
        subtype = request.get("subtype")
        if isinstance(request_id, str):
            if subtype == "can_use_tool" and self._on_can_use_tool(request_id, request, line):
                return True
            if subtype == "elicitation":
                self._on_elicitation(request_id, request, line)
                return True
            hook, call = request.get("callback_id"), as_object(request.get("input"))
            if subtype == "hook_callback" and self.on_own_hook(request_id, hook, call):
                return True
            if self.on_callback(request_id, request):
                return True
        if request_id is not None:
            error = {"subtype": "error", "request_id": request_id, "error": f"Unsupported control request: {subtype}"}
            self.send({"type": "control_response", "response": error})
        return False

    def _on_can_use_tool(self, request_id: str, request: Json, line: Line) -> bool:
        tool, arguments = as_text(request.get("tool_name")), request.get("input")
        if not tool or not isinstance(arguments, dict):
            return False
        call = as_text(request.get("tool_use_id")) or request_id
        about: Json = {"request_id": request_id, "agent_id": as_text(request.get("agent_id")) or None, "_line": line}
        event: Event
        if self.python_tool(tool):  # The user's own rules can make the CLI ask all the same.
            self.respond(request_id, {"behavior": "allow", "updatedInput": arguments})
            return True
        if tool == "AskUserQuestion":
            event = QuestionEvent(questions=frames.questions(arguments), **about)
        elif tool == "ExitPlanMode":
            event = PlanEvent(text=as_text(arguments.get("plan")), **about)
        elif refusal := self._refusal(tool):
            self.refused.append(call)
            self.respond(request_id, {"behavior": "deny", "message": refusal})
            return True
        else:
            # The event has a copy of its own, so that a handler that changes it does not change what is approved.
            fields = frames.call_fields(tool, msgspec.to_builtins(arguments))
            event = PermissionRequestEvent(id=call, can_edit=True, **fields, **about)
        self._asked[request_id] = tool, arguments
        if isinstance(event, PermissionRequestEvent):
            self.put_request(event)
        else:
            self.output.append(event)
        return True

    def _on_elicitation(self, request_id: str, request: Json, line: Line) -> None:
        server, message = as_text(request.get("mcp_server_name")), as_text(request.get("message"))
        if request.get("mode") not in (None, "form"):  # Its address may hold a token, and a notice is logged.
            self.respond(request_id, {"action": "decline"})
            self.notice(f"The MCP server {server!r} asked for a web page to be opened, which was declined.", line)
            return
        self._forms.add(request_id)
        schema = as_object(request.get("requested_schema"))
        self.output.append(FormEvent(request_id=request_id, server=server, message=message, schema=schema, _line=line))

    def _refusal(self, tool: str) -> str | None:
        """Why the mode does not let the user be asked about this tool. The CLI's plan mode would ask about an edit."""
        if self.ceiling is Permissions.PLAN and frames.TOOL_KINDS.get(tool) in ("read", "search", "fetch"):
            return None
        return _REFUSALS.get(self.ceiling) if self.ceiling else None

    def _on_initialized(self, response: Json) -> None:
        about = as_object(response.get("response"))
        self.account = as_object(about.get("account"))
        self.note_commands(about)
        self.version = as_text(about.get("claude_code_version")) or None
        self.may_be_old = bool(about) and self.version is None
        self._sandboxed = about.get("sandbox_enabled")
        chosen = self.setup.permissions or self.findings.raw_mode or "agent" in self.options
        self._unchosen_auto = about.get("current_permission_mode") == "auto" and not chosen
        if error := self._objection(response, about):
            self.give_up(error)
            return
        self._models = [
            Model(id=value, name=as_text(one.get("displayName")) or value, description=as_text(one.get("description")))
            for one in as_objects(about.get("models"))
            if (value := as_text(one.get("value")))
        ]
        self._end_handshake()

    def _on_settings(self, response: Json) -> None:
        if self.broken:
            return
        report = as_object(response.get("response"))
        self._unchosen_auto &= not settings.default_mode(as_object(report.get("effective")))
        try:
            for warning in settings.review(report, self.findings.files, self._sandboxed):
                self.notice(warning)
        except UnsupportedError as error:
            self.give_up(error)
        else:
            self._end_handshake()

    def _end_handshake(self) -> None:
        self._unanswered -= 1
        if not self._unanswered and self._unchosen_auto:
            self._unanswered, self._unchosen_auto = 1, False
            self.request("set_permission_mode", self._on_mode_set, mode=MODE_FLAGS[Permissions.ASK_BEFORE_EDIT])
        self.ready = not self._unanswered

    def _on_mode_set(self, response: Json) -> None:
        if response.get("subtype") == "success":
            self._end_handshake()
        else:
            why = response.get("error")
            self.give_up(UnsupportedError(f"Claude Code began in its auto mode, and refused to leave it: {why}"))

    def _objection(self, response: Json, about: Json) -> ActiveCliError | None:
        """What the answer to `initialize` shows that this process cannot honour."""
        # Any answer shows that the CLI is listening. Only what was declared depends on its being a yes.
        declared = self.has_plan_hook or self.hooks or self.setup.allow or self.setup.tools or self.setup.output_schema
        if declared and response.get("subtype") != "success":
            what = "the hook that keeps the plan mode read-only" if self.has_plan_hook else "its hooks, tools or schema"
            advice = "Update it, or leave that out."
            return UnsupportedError(f"Claude Code refused {what}: {response.get('error')}\n  {advice}")
        if (self.has_plan_hook or "PreToolUse" in self.hooks) and about.get("hook_on_failure_supported") is False:
            return UnsupportedError("This Claude Code would run a tool whose hook has failed.\n  Update it.")
        agent, agents = self.options.get("agent"), [as_text(one.get("name")) for one in as_objects(about.get("agents"))]
        if agent and agents and agent not in agents:  # The CLI would carry on without it.
            return UnsupportedError(f"Claude Code has no agent {agent!r}. It has {', '.join(agents)}.")
        return credentials.mismatch(self.account) if self.options.get("subscription_only") else None

    def _on_model_set(self, response: Json) -> None:
        if response.get("subtype") != "success":
            self.give_up(UnsupportedError(f"Claude Code refused to change its model: {response.get('error')}"))
        else:
            self.model = as_text(as_object(response.get("response")).get("model")) or self.setup.model
            self.ready = True
