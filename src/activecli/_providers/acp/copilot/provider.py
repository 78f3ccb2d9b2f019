"""The provider for GitHub Copilot CLI."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Unpack

from activecli._providers.acp.copilot.footprint import FOOTPRINT
from activecli._providers.acp.copilot.profile import CopilotProfile
from activecli.adapter import (
    AcpProvider,
    Adapter,
    Launch,
    SessionStore,
    Setup,
    StoreAccess,
)
from activecli.permissions import Permissions
from activecli.provider import Binary, Capabilities, LaunchOptions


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

        return CopilotAdapter(setup, self.profile, environ, self.startup_timeout)

    def session_store(self, access: StoreAccess) -> SessionStore:
        from activecli._providers.acp.copilot.store import CopilotStore

        return CopilotStore(access)
