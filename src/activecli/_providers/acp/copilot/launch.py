"""Decides a project's trust, and from it the flags, variables and session options of a Copilot CLI process."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from activecli import _wire
from activecli._providers.acp.copilot.settings import Settings
from activecli.adapter import TOOL_SERVER, Json, Launch, PrivateFile, Setup, as_object
from activecli.errors import UnsupportedError
from activecli.permissions import Permissions

_ASKED = "Shell", "Edit", "Mcp(*)"
"""As managed rules, these outrank saved approvals, `--allow-tool`, `--allow-all` and a hook that allows."""
_ALLOW_ALL = "--allow-all", "--allow-all-tools", "--yolo"


def for_session(setup: Setup, environ: Mapping[str, str], args: Sequence[str]) -> Launch:
    own = Settings(setup.machine, setup.working_dir, environ)
    users, theirs, managed = own.own(), own.project_settings(), own.managed()
    _check([users, managed, *theirs])
    trusted = own.is_trusted() if setup.trust_project is None else setup.trust_project
    by_variable = environ.get("COPILOT_ALLOW_ALL", "").strip().lower() in ("true", "1", "yes", "on", "y")
    allows_all = by_variable or any(flag in args for flag in _ALLOW_ALL)

    denials = [f"--deny-url={url}" for settings in theirs for url in _wire.as_texts(settings.get("deniedUrls"))]
    flags: list[str | PrivateFile] = ["--acp", *denials]
    if setup.tools:
        flags.append(f"--allow-tool={TOOL_SERVER}")
    if setup.mcp_servers:  # It drops the stdio servers that it is given over ACP.
        servers = {name: {**_literal(server), "tools": ["*"]} for name, server in setup.mcp_servers.items()}
        flags += "--additional-mcp-config", PrivateFile("mcp.json", _wire.dumps({"mcpServers": servers}), "@")

    options = _trust(own, trusted=trusted)
    if denials or users.get("deniedUrls") or any(re.match(r"--deny-url|(--deny-tool=)?url\b", word) for word in args):
        # Only then does it look for addresses in a command. It would also run unasked what it takes for reading.
        options["enableScriptSafety"] = True
        if not allows_all:
            options["managedSettings"] = {"permissions": {"ask": ["Shell"]}}
    if setup.permissions is not None:
        # In `bypass` the library's own ban would hide an administrator's.
        ban = {} if setup.permissions is Permissions.BYPASS else {"disableBypassPermissionsMode": "disable"}
        options["managedSettings"] = {"permissions": {"ask": _ASKED, **ban}}
    if setup.tools and environ.get("COPILOT_PROVIDER_BASE_URL"):  # It would drop a tool's image without a word.
        options["modelCapabilitiesOverrides"] = {"supports": {"vision": True}}
    if setup.instructions:
        options["systemMessage"] = {"mode": "append", "content": setup.instructions}

    script = setup.machine.shipped(os.path.join(os.path.dirname(__file__), "index.js"))
    env: dict[str, str | PrivateFile | None] = {
        "ACTIVECLI_COPILOT": PrivateFile("copilot.json", _wire.dumps(options)),
        "COPILOT_CLI_DIST_DIR": os.path.dirname(script),
        # The spelling `true` would also trust the project.
        "COPILOT_ALLOW_ALL": "1" if by_variable and setup.permissions is None else None,
    }
    left_out = () if trusted else tuple(own.left_out())
    return Launch(flags, env, left_out, own_mode=Permissions.BYPASS if allows_all else None)


def administrator_asks(policy: Json) -> bool:
    """Whether the policy that the CLI has composed from all its sources has a person asked, beyond the library's rules.

    A rule that an administrator spells as the library does is listed once, but it also turns on asking by default.
    A policy that the CLI could not find out, or was too long for an event, counts as one that asks.
    """
    context = as_object(policy.get("permissionsContext"))
    rules = as_object(context.get("permissions"))
    by_default = any(value for key, value in rules.items() if key.lower().endswith("defaultaskactive"))
    unknown = policy.get("failClosed") is not False or bool(context.get("failClosed"))
    return unknown or by_default or not set(_wire.as_texts(rules.get("ask"))) <= set(_ASKED)


def _check(layers: list[Json]) -> None:
    if any(as_object(settings.get("sandbox")).get("enabled") for settings in layers):
        raise UnsupportedError(
            "Copilot CLI's setting sandbox.enabled is on, but over ACP it would run commands without that sandbox. "
            "Turn the setting off, and use place=Sandbox() instead."
        )


def _trust(own: Settings, *, trusted: bool) -> Json:
    """By itself the CLI runs the hooks and agents of every project. `copilotHomeEnv` and `allowAllEnv` are where it
    looks for trust before it starts a project's MCP servers.
    """
    if trusted:
        return {"authoritativeWorkspaceTrust": True, "allowAllEnv": "true"}
    return {
        "authoritativeWorkspaceTrust": False,
        "allowAllEnv": "",
        "copilotHomeEnv": os.devnull,
        "enableFileHooks": False,
        "enableConfigDiscovery": False,  # That includes the user's own skills and agents, so they are named.
        "skillDirectories": [str(own.own_folder / "skills"), str(own.home / ".agents" / "skills")],
        "agentDirectories": [str(own.own_folder / "agents")],
    }


def _literal(value: Any) -> Any:
    """The CLI expands variables in the settings of an MCP server. A `$` survives as the default of an unset one."""
    if isinstance(value, str):
        return value.replace("$", "${ACTIVECLI_UNSET:-$}")
    if isinstance(value, Mapping):
        return {key: _literal(each) for key, each in value.items()}
    return list(map(_literal, value)) if isinstance(value, list | tuple) else value
