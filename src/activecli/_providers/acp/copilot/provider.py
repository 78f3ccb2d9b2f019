"""The provider for GitHub Copilot CLI, and the quirks of its frames."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Unpack

from activecli._providers.acp.copilot.footprint import FOOTPRINT
from activecli.adapter import (
    AcpProfile,
    AcpProvider,
    Adapter,
    Json,
    Launch,
    SessionStore,
    Setup,
    StoreAccess,
    as_object,
    as_objects,
    as_text,
)
from activecli.permissions import Permissions
from activecli.provider import Binary, Capabilities, LaunchOptions

EXTENSION = "github.com/copilot"
_MODES = "https://agentclientprotocol.com/protocol/session-modes#"
_EVENTS = (
    *("assistant.turn_start", "assistant.message_delta", "assistant.reasoning_delta", "assistant.intent"),
    *("assistant.usage", "assistant.turn_retry", "model.call_failure", "tool.execution_start", "permission.requested"),
    *("session.info", "session.warning", "session.error", "session.compaction_start", "session.compaction_complete"),
    *("session.mcp_server_status_changed", "session.mcp_servers_loaded", "session.idle"),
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
    speaks_in_text = False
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


class Copilot(AcpProvider):
    """GitHub Copilot CLI, as `copilot --acp`."""

    name = "copilot"
    executable = "copilot"
    footprint = FOOTPRINT
    install_hint = "npm install -g @github/copilot@latest"
    oldest = "1.0.102"
    profile = CopilotProfile()
    capabilities = Capabilities(
        modes=frozenset(Permissions) - {Permissions.AUTO},
        model=True,
        instructions=True,
        images=True,
        mcp_servers=True,
        trust_project=True,
        allow=True,
        expand=True,
        resume=True,
        tools=True,
        usage=True,
        tool_output=True,
        context=True,
        subagents=True,
        compact=True,
        compact_instructions=True,
        slash_commands=True,
        mcp_status=True,
        native_fork=True,
        native_rewind=True,
        sessions=True,
    )

    def __init__(self, binary: Binary | None = None, **options: Unpack[LaunchOptions]) -> None:
        """Record the settings. Nothing runs yet.

        Args:
            binary: The program, or a launcher with its arguments. By default `copilot` is looked for on `PATH`.
            **options: The launch options that every provider takes, such as `env`.
        """
        super().__init__(binary, **options)

    @property
    def toolkit(self) -> object:
        from activecli._providers.acp.copilot.toolkit import CopilotToolkit

        return CopilotToolkit()

    def launch(self, setup: Setup, environ: Mapping[str, str]) -> Launch:
        from activecli._providers.acp.copilot.launch import for_session

        return for_session(setup, environ, self.args)

    def adapter(self, setup: Setup, environ: Mapping[str, str]) -> Adapter:
        from activecli._providers.acp.copilot.adapter import CopilotAdapter

        return CopilotAdapter(setup, self.profile, environ)

    def session_store(self, access: StoreAccess) -> SessionStore:
        from activecli._providers.acp.copilot.store import CopilotStore

        return CopilotStore(access)
