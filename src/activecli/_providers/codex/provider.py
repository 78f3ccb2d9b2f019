"""How Codex is launched, and what a message to it looks like."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias, Unpack

from msgspec.structs import replace

from activecli import _checks, _wire
from activecli._providers.codex import commands
from activecli._providers.codex.footprint import FOOTPRINT
from activecli._providers.codex.modes import PLAN_ARGS, POLICIES, stock
from activecli.adapter import Adapter, Json, Launch, PrivateFile, Prompt, SessionStore, Setup, StoreAccess
from activecli.errors import UnsupportedError
from activecli.permissions import Permissions
from activecli.provider import Binary, Capabilities, LaunchOptions, Provider

Summary: TypeAlias = Literal["auto", "concise", "detailed", "none"]


class CodexOptions(LaunchOptions, total=False):
    """The keyword arguments of `Codex`."""

    effort: str
    """The reasoning effort, such as `"low"` or `"high"`. Each model has its own levels."""
    summary: Summary
    """How much of the reasoning is shown."""
    base_instructions: str
    """Text in place of Codex's built-in prompt. A command's `instructions` add to it."""
    config: Mapping[str, Any]
    """Settings of `config.toml` for this conversation, as nested mappings. They go by stdin."""
    todos: bool
    """Whether the model gets a tool with which to keep a to-do list."""


def _config(name: str, value: object) -> object:
    if not isinstance(value, Mapping):
        raise _checks.wrong_type(name, "a mapping", value)
    if dotted := [key for key in value if "." in str(key)]:
        raise ValueError(f"{name} takes nested mappings, not a dotted key such as {dotted[0]!r}")
    try:
        return _checks.freeze(_wire.loads(_wire.dumps(value)))
    except TypeError as error:
        raise TypeError(f"{name} must hold only JSON values: {error}") from None


_OPTIONS: dict[str, _checks.Check] = {
    "effort": _checks.word,  # Each model has its own levels.
    "summary": _checks.one_of(Summary),
    "base_instructions": lambda name, value: _checks.instance(name, value, str),
    "config": _config,
    "todos": _checks.boolean,
}


class Codex(Provider):
    """OpenAI's Codex CLI."""

    name = "codex"
    executable = "codex"
    footprint = FOOTPRINT
    install_hint = "npm install -g @openai/codex"
    oldest = "0.161.0"
    capabilities = Capabilities(
        modes=frozenset(POLICIES),
        model=True,
        instructions=True,
        images=True,
        mcp_servers=True,
        trust_project=True,
        allow=True,
        background=True,
        expand=True,
        resume=True,
        questions=True,
        plans=True,
        tools=True,
        steer=True,
        models=True,
        usage=True,
        tool_output=True,
        context=True,
        quota=True,
        todos=True,
        subagents=True,
        forms=True,
        compact=True,
        slash_commands=True,
        mcp_status=True,
        native_fork=True,
        native_rewind=True,
        sessions=True,
    )
    _option_checks = _OPTIONS

    def __init__(self, binary: Binary | None = None, **options: Unpack[CodexOptions]) -> None:
        """Record the settings. Nothing runs yet.

        Args:
            binary: The program to run, as a path or a list of arguments. By default it is searched for.
            **options: Codex's own options, and the launch settings.
        """
        super().__init__(binary, **options)

    @property
    def toolkit(self) -> object:
        from activecli._providers.codex.toolkit import CodexToolkit

        return CodexToolkit()

    def check_setup(self, setup: Setup) -> None:
        for name, server in setup.mcp_servers.items():
            if server.get("type") == "sse":
                raise UnsupportedError(f"Codex cannot reach the MCP server {name!r} over sse. Use http or stdio.")
            if not re.fullmatch(r"[\w-]+", name, re.ASCII):
                raise UnsupportedError(f"Codex cannot name an MCP server {name!r}. Use letters, digits, _ and -.")
        in_scripts: dict[str, str] = {}
        for name in setup.tools:
            if (other := in_scripts.setdefault(name.replace("-", "_"), name)) != name:
                raise UnsupportedError(f"Codex cannot tell the tools {other!r} and {name!r} apart. Rename one.")

    def check_prompt(self, setup: Setup, prompt: Prompt) -> None:
        commands.check(prompt)

    def native_schema(self, schema: Json) -> Json | None:
        from activecli._providers.codex.strict import strict

        return strict(schema)

    def launch(self, setup: Setup, environ: Mapping[str, str]) -> Launch:
        from activecli._providers.codex import retry_log
        from activecli._providers.codex.project import KEY_VARIABLE, NO_LOGIN, Project, trust_setting
        from activecli._providers.codex.rollouts import Rollouts

        project = Project(setup, environ, dict(self.options.get("config", {})))
        # Codex's terminal uses a stored login and ignores the variable. Only Codex can look into a keyring.
        uses_key = bool(environ.get(KEY_VARIABLE)) and (
            KEY_VARIABLE in self.env
            or setup.learned == NO_LOGIN
            or not (
                setup.machine.isfile(project.home / "auth.json")
                or project.setting("cli_auth_credentials_store") in ("keyring", "auto")
            )
        )
        args: list[str | PrivateFile] = ["app-server"]
        if uses_key:
            # The server ignores the variable, so the adapter logs in with it. This keeps the key out of auth.json.
            args += "-c", 'cli_auth_credentials_store="ephemeral"'
        if setup.trust_project is not None:
            args += "-c", trust_setting(setup)
        if setup.permissions is Permissions.PLAN:
            args += PLAN_ARGS
        launch = project.launch(args)
        launch.findings.uses_key = uses_key
        stored = Rollouts(setup, project.home).holds(setup.session_id or "", setup.sought) if setup.sought else None
        return replace(launch, env={**launch.env, **retry_log.variables(environ)}, has_stored=stored)

    def payload(self, setup: Setup, prompt: Prompt) -> dict[str, Any]:
        from activecli._providers.codex.frames import turn_params

        if commands.is_compact(prompt):
            return {"method": "thread/compact/start", "params": {}}
        return {"method": "turn/start", "params": turn_params(setup, prompt, self.options, stock(setup))}

    def adapter(self, setup: Setup, environ: Mapping[str, str]) -> Adapter:
        from activecli._providers.codex.adapter import CodexAdapter

        return CodexAdapter(setup, self.options, environ)

    def session_store(self, access: StoreAccess) -> SessionStore:
        from activecli._providers.codex.store import CodexStore

        return CodexStore(access, dict(self.options.get("config", {})))
