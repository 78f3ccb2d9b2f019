"""The provider for Qwen Code."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar, Unpack

from activecli import _checks
from activecli._providers.acp.qwen.footprint import FOOTPRINT
from activecli._providers.acp.qwen.profile import QwenProfile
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


class Qwen(AcpProvider):
    """Qwen Code, as `qwen --acp`. It needs Node 22.15 or newer."""

    name = "qwen"
    executable = "qwen"
    footprint = FOOTPRINT
    install_hint = "npm install -g @qwen-code/qwen-code@latest"
    oldest = "0.24.4"  # `qwen-preload.cjs` relies on the names in its bundle.
    profile = QwenProfile()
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
        questions=True,
        plans=True,
        tools=True,
        models=True,
        usage=True,
        tool_output=True,
        context=True,
        todos=True,
        subagents=True,
        compact=True,
        compact_instructions=True,
        slash_commands=True,
        mcp_status=True,
        native_fork=True,
        native_rewind=True,
        sessions=True,
    )
    _option_checks: ClassVar = {"todos": _checks.boolean}

    def __init__(
        self, binary: Binary | None = None, *, todos: bool | None = None, **options: Unpack[LaunchOptions]
    ) -> None:
        """Record the settings. Nothing runs yet.

        Args:
            binary: The program, or a launcher with its arguments. By default `qwen` is looked for on `PATH`.
            todos: Turn on its to-do tool, which it leaves off.
            **options: The launch options that every provider takes, such as `env`.
        """
        super().__init__(binary, todos=todos, **options)

    @property
    def toolkit(self) -> object:
        from activecli._providers.acp.qwen.toolkit import QwenToolkit

        return QwenToolkit()

    def launch(self, setup: Setup, environ: Mapping[str, str]) -> Launch:
        from activecli._providers.acp.qwen.launch import for_session

        return for_session(setup, environ, self.args, todos=bool(self.options.get("todos")))

    def adapter(self, setup: Setup, environ: Mapping[str, str]) -> Adapter:
        from activecli._providers.acp.qwen.adapter import QwenAdapter

        return QwenAdapter(setup, self.profile, environ)

    def session_store(self, access: StoreAccess) -> SessionStore:
        from activecli._providers.acp.qwen.chats.store import QwenStore

        return QwenStore(access)
