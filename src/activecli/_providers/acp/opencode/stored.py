"""Finds and reads OpenCode's configuration files, as OpenCode does. These block."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping

from activecli import _wire
from activecli._checks import merge
from activecli._providers import jsonc
from activecli._providers.acp.opencode.rules import EXPLORER, UserRules, allows, as_table, flatten, permission_of
from activecli.adapter import Files, Json, RefusedFile, as_object, as_text

FILES = "opencode.json", "opencode.jsonc"
_PRIMARY = dict.fromkeys(("build", "plan", "compaction", "title", "summary"), "primary")
_LARGEST = 1 << 20
_MANAGED = {"darwin": "/Library/Application Support/opencode"}


def user_folders(machine: Files, environ: Mapping[str, str]) -> list[str]:
    """The folders of configuration that are the user's own, wherever OpenCode runs. The global one is first."""
    base = environ.get("XDG_CONFIG_HOME") or os.path.join(machine.home(environ), ".config")
    folders = os.path.join(base, "opencode"), os.path.join(machine.home(environ), ".opencode")
    return [*folders, *filter(None, [environ.get("OPENCODE_CONFIG_DIR")])]


def project_folders(machine: Files, working_dir: str) -> list[str]:
    """Where OpenCode looks for a project's files: up to the repository's root, or with none, the disk's."""
    folders = [machine.realpath(working_dir)]
    while not is_repository(machine, folders[-1]) and os.path.dirname(folders[-1]) != folders[-1]:
        folders.append(os.path.dirname(folders[-1]))
    return folders


def is_repository(machine: Files, folder: str) -> bool:
    return machine.isfile(os.path.join(folder, ".git", "HEAD")) or machine.isfile(os.path.join(folder, ".git"))


def files_in(*folders: str) -> list[str]:
    return [os.path.join(folder, name) for folder in folders for name in FILES]


def project_files(folders: list[str]) -> list[str]:
    """Weakest first."""
    return files_in(*reversed(folders), *(os.path.join(folder, ".opencode") for folder in folders))


def users_config(machine: Files, environ: Mapping[str, str], passed: Json, trusted: list[str]) -> Json:
    """The layers that are on this machine, joined. `trusted` holds the project's folders, if they count."""
    first, *others = user_folders(machine, environ)
    paths = [os.path.join(first, "config.json"), *files_in(first), environ.get("OPENCODE_CONFIG", "")]
    paths += *project_files(trusted), *files_in(*others)
    managed = environ.get("OPENCODE_TEST_MANAGED_CONFIG_DIR") or _MANAGED.get(machine.platform, "/etc/opencode")
    if sys.platform == "win32":
        managed = os.path.join(environ.get("PROGRAMDATA", r"C:\ProgramData"), "opencode")
    by_variable = {"permission": parse(environ.get("OPENCODE_PERMISSION", ""))}
    config: Json = {}
    for layer in (
        *_layers(machine, paths, environ),
        passed,
        *_layers(machine, files_in(managed), environ),
        by_variable,
    ):
        notes = [*_wire.as_texts(config.get("instructions")), *_wire.as_texts(layer.get("instructions"))]
        config = merge(config, {**layer, "permission": as_table(layer.get("permission")), "instructions": notes})
    return config


def users_rules(config: Json, home: str) -> UserRules:
    name = as_text(config.get("default_agent")) or "build"
    agents = {key: as_object(agent) for key, agent in as_object(config.get("agent")).items()}
    own = {key: flatten(permission_of(agent), home) for key, agent in agents.items()}
    subagents = sorted(
        (key, own[key])
        for key, agent in agents.items()
        if agent.get("mode", _PRIMARY.get(key)) != "primary" and not agent.get("disable")
        if allows(own[key]) or (key == EXPLORER and own[key])
    )
    return UserRules(flatten(permission_of(config), home), name, own.get(name, ()), tuple(subagents))


def _layers(machine: Files, paths: list[str], environ: Mapping[str, str]) -> Iterator[Json]:
    for path in paths:
        try:
            text = re.sub(r"\{env:([^}]+)\}", lambda match: environ.get(match[1], ""), read(machine, path))
        except ValueError:
            continue  # The running OpenCode shows what it made of the file.
        yield parse(text) or {}


def read(machine: Files, path: str) -> str:
    """A file's text, or nothing if OpenCode could not read it either. Raises ValueError if it is too large."""
    try:
        return machine.read(path, _LARGEST).decode("utf-8-sig", "replace") if machine.isfile(path) else ""
    except RefusedFile:
        raise ValueError(f"it has more than {_LARGEST:,} bytes") from None
    except OSError:
        return ""


def parse(text: str) -> Json | None:
    """A JSON object that may have comments and trailing commas. A substitution outside a string counts as null."""
    if not text.strip():
        return {}
    text = jsonc.plain(text, trailing_commas=True, substitute=lambda _: "null")
    value = _wire.loads(text.encode(errors="replace"))
    return value if isinstance(value, dict) else None
