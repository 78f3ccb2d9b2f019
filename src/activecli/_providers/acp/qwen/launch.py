"""Decides a project's trust, and from it the flags and variables of a Qwen Code process."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from activecli import _wire
from activecli._providers.acp.qwen.settings import Settings
from activecli._providers.acp.qwen.untrusted import Untrusted
from activecli.adapter import TOOL_SERVER, Json, Launch, PrivateFile, Setup, as_text
from activecli.errors import UnsupportedError
from activecli.permissions import Permissions

PRELOADED = "--activecli-preloaded"
"""Only `qwen-preload.cjs` knows this flag, so without that script the CLI stops before it reads any settings."""

_SCRIPTS = "qwen-calls.cjs", "qwen-guards.cjs", "qwen-reports.cjs", "qwen-preload.cjs"
_OWN_MODES = {"auto-edit": Permissions.AUTO_EDIT, "auto": Permissions.AUTO, "yolo": Permissions.BYPASS}
_WITHOUT_RULES = {"--bare": "QWEN_CODE_SIMPLE", "--safe-mode": "QWEN_CODE_SAFE_MODE"}


def for_session(setup: Setup, environ: Mapping[str, str], args: Sequence[str], *, todos: bool) -> Launch:
    own = Settings(setup.machine, setup.working_dir, environ)
    _check(own, setup, args)
    flags: list[str | PrivateFile] = ["--acp", PRELOADED]
    if setup.permissions is not None:
        flags += "--approval-mode", "plan" if setup.permissions is Permissions.PLAN else "default"
    if setup.model not in (None, "default"):
        flags.append(f"--model={setup.model}")
    wanted = {"session": True, "instructions": setup.instructions, "tools": list(setup.tools), "todos": todos}
    return _preloaded(Launch(flags), own, setup, wanted)


def for_subcommand(launch: Launch, setup: Setup, environ: Mapping[str, str]) -> Launch:
    asks_login = PRELOADED in launch.args
    wanted = {"session": asks_login, "loginOnly": asks_login, "tools": []}
    return _preloaded(launch, Settings(setup.machine, setup.working_dir, environ), setup, wanted)


def _preloaded(launch: Launch, own: Settings, setup: Setup, wanted: Json) -> Launch:
    said = own.trust() if setup.trust_project is None else None
    trusted = bool(setup.trust_project or said)
    project = None if trusted else Untrusted(own)
    # The CLI itself would go without the user's mode and MCP servers here.
    distrusted = not trusted and bool(own.get("security.folderTrust.enabled")) and not own.trust()
    wanted |= {"trusted": trusted, "distrusted": distrusted, "approvesServers": setup.trust_project is True}
    wanted |= project.for_the_script() if project else {"restrictions": {}}
    *_, script = [setup.machine.shipped(os.path.join(os.path.dirname(__file__), name)) for name in _SCRIPTS]
    path = script.replace("\\", "\\\\").replace('"', '\\"')
    env = {
        **launch.env,
        "ACTIVECLI_QWEN": PrivateFile("qwen.json", _wire.dumps(wanted)),
        "NODE_OPTIONS": f'{own.environ.get("NODE_OPTIONS", "")} --require "{path}"'.lstrip(),
        "QWEN_CODE_NO_RELAUNCH": "true",  # The relaunched copy would be without the script.
    }
    is_held = distrusted or (project and project.strict_mode())
    own_mode = None if is_held else _OWN_MODES.get(as_text(own.get("tools.approvalMode")))
    return Launch(launch.args, env, tuple(project.left_out()) if project else (), own_mode=own_mode)


def _check(own: Settings, setup: Setup, args: Sequence[str]) -> None:
    for flag, variable in _WITHOUT_RULES.items():
        if flag in args or own.environ.get(variable, "").lower() in ("1", "true", "yes", "on"):
            raise UnsupportedError(
                f"With {flag} or {variable}, Qwen Code ignores your deny rules and hooks. Leave it out: "
                "trust_project=False keeps a project's code from running."
            )
    allowed, excluded = own.get("mcp.allowed"), _wire.as_texts(own.get("mcp.excluded"))
    for name in *setup.mcp_servers, *[TOOL_SERVER] * bool(setup.tools):
        if name in excluded or (allowed and not any(each == name or "*" in each for each in _wire.as_texts(allowed))):
            what = "the Python tools" if name == TOOL_SERVER else "an MCP server that you gave"
            raise UnsupportedError(
                f"Qwen Code's mcp.allowed or mcp.excluded setting would keep it from {what}. Allow {name!r} there."
            )
