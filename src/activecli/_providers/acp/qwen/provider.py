"""The provider for Qwen Code, and the quirks of its frames."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import ClassVar, Unpack

from activecli import _checks
from activecli._providers.acp.qwen.footprint import FOOTPRINT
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
    as_text,
)
from activecli.permissions import Permissions
from activecli.provider import Binary, Capabilities, LaunchOptions

PLAN = "plan"
"""The name under which the adapter keeps the plan that is asked about. The CLI has no file for it."""


class QwenProfile(AcpProfile):
    label = "Qwen Code"
    login_advice = "Run `qwen` and enter /auth, or set OPENAI_API_KEY, OPENAI_BASE_URL and OPENAI_MODEL."
    instructions_in_prompt = False
    attaches_mentions = resumes_unfinished = False
    settling_time = frames_patience = 0
    speaks_in_text = False
    client_capabilities = MappingProxyType({})
    shows_output = False
    commands_patience = None
    tool_transports = ("stdio",)
    connects_late = False

    def mode(self, permissions: Permissions) -> str:
        # Its `auto-edit` also writes outside the project, and `yolo` skips the user's ask rules. So the looser modes
        # are `default`, with the library answering.
        return "plan" if permissions is Permissions.PLAN else "default"

    def launch_key(self, setup: Setup) -> object:
        return setup.permissions is None, setup.model  # Choosing a model over ACP rewrites the user's settings.

    def command(self, call: Json) -> str | None:
        # The adapter holds the argument `directory` against the project.
        script = as_object(call.get("rawInput")).get("command")
        return as_text(script) if self.true_name(call) == "run_shell_command" else None

    def plan_file(self, name: str, call: Json) -> str | None:
        return PLAN if name == "exit_plan_mode" else None


class Qwen(AcpProvider):
    """Qwen Code, as `qwen --acp`. It needs Node 22.15 or newer.

    Args:
        binary: The program, or a launcher with its arguments. By default `qwen` is looked for on `PATH`.
        todos: Turn on its to-do tool, which it leaves off.
        **options: The launch options that every provider takes, such as `env`.
    """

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
