"""The layer of the adapter with the library's own hooks, which see a tool call before the CLI decides about it.

The CLI applies the user's deny and ask rules after a hook, so an approval here never overrides them.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from activecli._providers.claude import plan, watch
from activecli._providers.claude.callbacks import CallbackLayer, hook_entry
from activecli._providers.claude.hooks import Hook
from activecli._providers.claude.trust import Findings
from activecli.adapter import Invoke, Json, Setup, as_object, as_text
from activecli.permissions import Permissions

PLAN_REFUSAL = "Plan mode allows only reading, simple read-only shell commands, and writing the plan file."

_PLAN, _MONITOR, _ALLOW = "activecli-plan", "activecli-monitor", "activecli-allow"
_WATCH, _CHANGE, _NOTES = "activecli-watch", "activecli-change", "activecli-notes"
_NO_MONITOR = "Nothing may outlive the turn in this session. Run the command with Bash, and wait for it."
_UNTRUSTED = "Pass trust_project=True if you trust this project."


def _verdict(**fields: str) -> Json:
    given = {name: value for name, value in fields.items() if value}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **given}} if given else {}


class GuardLayer(CallbackLayer):
    def __init__(self, setup: Setup, environ: Mapping[str, str], options: Mapping[str, Any]) -> None:
        super().__init__(setup, options.get("hooks", {}))
        self.refused: list[str] = []
        """The calls of this turn that the library refused."""
        self.ceiling = setup.permissions
        """The last mode that was asked for. Asking for none leaves it in force."""
        self.has_plan_hook = setup.permissions is Permissions.PLAN
        self._plans = plan.plans_folder(setup, environ)
        self._warned: set[str] = set()

    @property
    def findings(self) -> Findings:
        found: Findings = self.launch.findings or Findings()
        return found

    def own_hooks(self) -> dict[str, list[Json]]:
        """The library's hooks, by event."""
        watching = self.findings.watch
        wanted = [
            (self.has_plan_hook, hook_entry(_PLAN, blocks=True)),
            # The one tool that still starts background work when the CLI is told to start none.
            (not self.setup.background, hook_entry(_MONITOR, "Monitor")),
            (self.setup.allow, hook_entry(_ALLOW, "Bash")),
            (watching, hook_entry(_WATCH, watch.TOOLS, blocks=True)),
        ]
        return {
            "PreToolUse": [entry for needed, entry in wanted if needed],
            # The CLI loads settings that appear while it runs, as after a `git checkout` of another branch.
            "ConfigChange": [hook_entry(_CHANGE, watch.CHANGES)] if watching and watching.cli_loads else [],
            "SubagentStart": [hook_entry(_NOTES)] if self.findings.notes else [],
        }

    def on_own_hook(self, request_id: str, hook: object, call: Json) -> bool:
        """Answer a call of one of `own_hooks`, now or later. False if it is none of them."""
        if hook == _PLAN:
            self.respond(request_id, {} if self._fits_plan(call) else self._refuse(call, PLAN_REFUSAL))
        elif hook == _MONITOR:
            self.respond(request_id, self._refuse(call, _NO_MONITOR))
        elif hook == _ALLOW:
            self.respond(request_id, _verdict(permissionDecision="allow" if self._is_allowed(call) else ""))
        elif hook == _WATCH and (watching := self.findings.watch):
            then = partial(self._on_looked, request_id, call)
            self.output.append(Invoke(request_id, partial(watching.look, call), then, own=True))
        elif hook == _CHANGE and (watching := self.findings.watch):
            then = partial(self._on_change, request_id, call)
            self.output.append(Invoke(request_id, partial(watching.objects_to_change, call), then, own=True))
        elif hook == _NOTES:
            context = {"hookEventName": "SubagentStart", "additionalContext": self.findings.notes}
            self.respond(request_id, {"hookSpecificOutput": context})
        else:
            return False
        return True

    def _refuse(self, call: Json, reason: str) -> Json:
        self.refused.append(as_text(call.get("tool_use_id")))
        return Hook.deny(reason)

    def _fits_plan(self, call: Json) -> bool:
        tool, arguments = as_text(call.get("tool_name")), as_object(call.get("tool_input"))
        return (
            self.ceiling is not Permissions.PLAN
            or self.python_tool(tool) is not None
            or plan.changes_nothing(tool, arguments, self._plans)
        )

    def _is_allowed(self, call: Json) -> bool:
        """Whether `allow=` covers a call. The shell keeps its folder between calls, and may have left the project."""
        arguments, folder = as_object(call.get("tool_input")), as_text(call.get("cwd"))
        return (
            call.get("tool_name") == "Bash"
            and Permissions.PLAN not in (self.ceiling, call.get("permission_mode"))
            and not arguments.get("dangerouslyDisableSandbox")
            and any(plan.is_within(folder, project) for project in (self.setup.working_dir, *self.findings.folders))
            and self.setup.allow.covers(as_text(arguments.get("command")))
        )

    def _on_looked(self, request_id: str, call: Json, found: object, error: BaseException | None) -> None:
        if isinstance(error, InterruptedError):
            self.respond(request_id, Hook.deny("The turn was interrupted."))
        elif not isinstance(found, watch.Finding):
            self.respond(request_id, self._refuse(call, f"The project could not be checked for this call: {error}"))
        elif found.refusal:
            self._warn(f"A tool call was refused: {found.refusal}")
            self.respond(request_id, self._refuse(call, found.refusal))
        elif found.program and self.ceiling is not Permissions.BYPASS and not self._is_allowed(call):
            reason = f"Git could run a program that the project's git settings name ({found.program})."
            self._warn(f"{reason} So git commands do not count as read-only here.")
            if self.ceiling is Permissions.PLAN:
                self.respond(request_id, self._refuse(call, reason))
            else:
                asking = {"permissionDecision": "ask", "permissionDecisionReason": reason}
                self.respond(request_id, _verdict(additionalContext=found.notes, **asking))
        else:
            self.respond(request_id, _verdict(additionalContext=found.notes))

    def _on_change(self, request_id: str, change: Json, objects: object, error: BaseException | None) -> None:
        if objects or error:
            self._warn(f"{change.get('file_path')} has changed, and is not loaded, as the project is not trusted.")
        self.respond(request_id, {"decision": "block", "reason": _UNTRUSTED} if objects or error else {})

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.notice(f"{text} {_UNTRUSTED}")
