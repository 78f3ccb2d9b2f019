"""OpenCode: how it is launched, and its quirks."""

from __future__ import annotations

import os
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar, TypedDict, Unpack

from activecli import _checks, _wire
from activecli._providers.acp.opencode.footprint import FOOTPRINT
from activecli._providers.acp.profile import AcpProfile
from activecli._providers.acp.provider import AcpProvider
from activecli.adapter import (
    Adapter,
    Json,
    Launch,
    PrivateFile,
    SessionStore,
    Setup,
    StoreAccess,
    as_object,
    as_text,
)
from activecli.permissions import Permissions
from activecli.provider import Binary, Capabilities, LaunchOptions


class OpenCodeProfile(AcpProfile):
    label = "OpenCode"
    login_advice = "Run `opencode auth login`, or check the provider's API key."
    model_advice = " Name it as provider/model; `opencode models` lists them."
    instructions_in_prompt = False
    input_includes_cache = False
    running_totals = False
    reports_cost = True
    attaches_mentions = resumes_unfinished = False
    settling_time = frames_patience = 0
    speaks_in_text = False
    client_capabilities = MappingProxyType({})
    asks_twice = True
    titles_are_names = True
    tool_transports = ("stdio",)
    tools_patience = 0
    diff_patience = commands_patience = None
    shows_output = False

    def mode(self, permissions: Permissions) -> str:
        from activecli._providers.acp.opencode.config import agent_name

        return agent_name(permissions)

    def launch_key(self, setup: Setup) -> object:
        return setup.permissions is None, setup.permissions is Permissions.BYPASS

    def command(self, call: Json) -> str | None:
        return as_text(as_object(call.get("rawInput")).get("command")) or None

    def went_wrong(self, update: Json, output: str) -> bool:
        exit_code = as_object(as_object(update.get("rawOutput")).get("metadata")).get("exit")
        return bool(exit_code) or output.startswith("The arguments provided to the tool are invalid")


class _Options(TypedDict, total=False):
    config: Mapping[str, Any]


class OpenCodeOptions(LaunchOptions, _Options, total=False):
    """The keyword arguments of `OpenCode`."""


def _config(name: str, value: object) -> object:
    if not isinstance(value, Mapping):
        raise _checks.wrong_type(name, "a mapping", value)
    return _wire.loads(_wire.dumps(value))


def is_second(version: str | None) -> bool:
    """Whether a version is 2 or later. One that is not known counts as 1, whose start refuses any other."""
    major = (version or "").partition(".")[0]
    return major.isdecimal() and int(major) >= 2


class OpenCode(AcpProvider):
    """OpenCode 1 or 2, whichever is installed. `config` holds settings of `opencode.json` for its processes alone."""

    name = "opencode"
    executable = "opencode"
    footprint = FOOTPRINT
    install_hint = "npm install -g opencode-ai"
    oldest = "1.18.31"
    versioned_packages = "opencode-ai", "@opencode/cli"
    profile = OpenCodeProfile()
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
        models=True,
        usage=True,
        cost=True,
        tool_output=True,
        context=True,
        todos=True,
        subagents=True,
        compact=True,
        slash_commands=True,
        mcp_status=True,
        native_fork=True,
        sessions=True,
    )
    _option_checks: ClassVar = {"config": _config}

    def __init__(self, binary: Binary | None = None, **options: Unpack[OpenCodeOptions]) -> None:
        """Record the settings. Nothing runs yet.

        Args:
            binary: The program, or a launcher with its arguments. By default it is searched for.
            **options: The launch settings that every provider takes, such as `env`.

        Raises:
            TypeError: An option is unknown or has the wrong type.
        """
        super().__init__(binary, **options)

    @property
    def toolkit(self) -> object:
        from activecli._providers.acp.opencode.toolkit import OpenCodeToolkit

        return OpenCodeToolkit()

    def launch(self, setup: Setup, environ: Mapping[str, str]) -> Launch:
        if is_second(setup.cli_version):
            from activecli._providers.acp.opencode.v2.launch import Configuration

            return Configuration(setup, environ, self.options.get("config", {})).launch()
        from activecli._providers.acp.opencode import config, server

        configuration = config.Configuration(setup, environ, self.options.get("config", {}))
        address = server.Server(setup.machine, self.args)
        env: dict[str, str | PrivateFile | None] = {**configuration.for_session(), **address.env}
        if setup.instructions:
            env[config.INSTRUCTIONS] = PrivateFile("instructions.md", _wire.scrub(setup.instructions).encode())
        return Launch(["acp", *address.args], env, configuration.left_out, findings=(address, configuration))

    def adapter(self, setup: Setup, environ: Mapping[str, str]) -> Adapter:
        shell = os.path.basename(environ.get("SHELL", ""))
        if is_second(setup.cli_version):
            from activecli._providers.acp.opencode.v2.adapter import OpenCode2Adapter

            return OpenCode2Adapter(setup, shell)
        from activecli._providers.acp.opencode.adapter import OpenCodeAdapter

        return OpenCodeAdapter(setup, self.profile, shell)

    def requirements(self, version: str) -> tuple[str | None, str]:
        return ("2.2.5", "npm install -g @opencode/cli") if is_second(version) else super().requirements(version)

    def session_store(self, access: StoreAccess) -> SessionStore:
        if is_second(access.cli_version):
            from activecli._providers.acp.opencode.v2.store import OpenCode2Store

            return OpenCode2Store(access)
        from activecli._providers.acp.opencode.sessions.store import OpenCodeStore

        return OpenCodeStore(access, self.profile)
