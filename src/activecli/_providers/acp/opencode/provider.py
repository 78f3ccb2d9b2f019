"""The provider for OpenCode."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, ClassVar, TypedDict, Unpack

from activecli import _checks, _wire
from activecli._providers.acp.opencode.footprint import FOOTPRINT
from activecli._providers.acp.opencode.profile import PROFILE, is_second
from activecli._providers.acp.provider import AcpProvider
from activecli.adapter import (
    Adapter,
    Launch,
    PrivateFile,
    SessionStore,
    Setup,
    StoreAccess,
)
from activecli.permissions import Permissions
from activecli.provider import Binary, Capabilities, LaunchOptions


class _Options(TypedDict, total=False):
    config: Mapping[str, Any]


class OpenCodeOptions(LaunchOptions, _Options, total=False):
    """The keyword arguments of `OpenCode`."""


def _config(name: str, value: object) -> object:
    if not isinstance(value, Mapping):
        raise _checks.wrong_type(name, "a mapping", value)
    return _wire.loads(_wire.dumps(value))


class OpenCode(AcpProvider):
    """OpenCode 1 or 2, whichever is installed. `config` holds settings of `opencode.json` for its processes alone."""

    name = "opencode"
    executable = "opencode"
    footprint = FOOTPRINT
    install_hint = "npm install -g opencode-ai"
    oldest = "1.18.31"
    versioned_packages = "opencode-ai", "@opencode/cli"
    profile = PROFILE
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
