"""Where Copilot CLI's frames differ from the protocol."""

from __future__ import annotations

from types import MappingProxyType

from activecli.adapter import AcpProfile, Json, Setup, as_object, as_objects, as_text
from activecli.permissions import Permissions

EXTENSION = "github.com/copilot"
_MODES = "https://agentclientprotocol.com/protocol/session-modes#"
_EVENTS = (
    *("assistant.turn_start", "assistant.message_delta", "assistant.reasoning_delta", "assistant.intent"),
    *("assistant.usage", "assistant.turn_retry", "model.call_failure", "tool.execution_start", "permission.requested"),
    *("session.info", "session.warning", "session.error", "session.compaction_start", "session.compaction_complete"),
    *("session.mcp_server_status_changed", "session.mcp_servers_loaded", "session.idle"),
    "session.managed_settings_resolved",
    *("subagent.started", "subagent.completed", "subagent.failed"),
)
"""The CLI's own events that the adapter reads. Each comes just before the ACP update that is made of it."""


class CopilotProfile(AcpProfile):
    label = "Copilot CLI"
    login_advice = (
        "Run `copilot login` or set COPILOT_GITHUB_TOKEN. With your own model, check COPILOT_PROVIDER_API_KEY."
    )
    instructions_in_prompt = False
    attaches_mentions = resumes_unfinished = False
    settling_time = frames_patience = 0
    diff_patience = commands_patience = None
    asks_twice = stops_at_refusal = True
    speaks_in_text = hides_servers = keeps_refused_login = False
    client_capabilities = MappingProxyType({"_meta": {EXTENSION: {"events": _EVENTS}}})
    tool_transports = ("http",)
    tools_patience = 30.0
    connects_late = False

    def mode(self, permissions: Permissions) -> str:
        # `autopilot` goes on by itself after an answer. So the looser modes are `agent`, with the library answering.
        return _MODES + ("plan" if permissions is Permissions.PLAN else "agent")

    def launch_key(self, setup: Setup) -> object:
        return setup.permissions is None, setup.permissions is Permissions.BYPASS  # A launch checks that it is allowed.

    def command(self, call: Json) -> str | None:
        return as_text(as_object(call.get("rawInput")).get("command")) or None

    def went_wrong(self, update: Json, output: str) -> bool:
        return any(each.get("exitCode") for each in as_objects(as_object(update.get("rawOutput")).get("contents")))
