"""Claude Code's settings files: the part of one that only restricts, and whether the CLI has lost that part.

Only `SettingsFile.read` touches the disk.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from activecli import _wire
from activecli._providers.claude.config import read_text
from activecli.adapter import Files, Json, as_object, as_objects, as_text
from activecli.errors import UnsupportedError

LARGEST = 2 << 20
GUARD_HOOKS = "PreToolUse", "PermissionRequest"
GIVEN = "flagSettings"
"""The CLI's name for the source that `--settings` is."""
CARRIED = "carried"
"""In place of the source of a file that is not loaded, and whose restrictions go in `--settings`."""

# By dotted key, the value that restricts. Each item of a `list` does.
_RESTRICTING: dict[str, object] = {
    "permissions.deny": list,
    "permissions.ask": list,
    "permissions.disableBypassPermissionsMode": "disable",
    "permissions.disableAutoMode": "disable",
    "permissions.blockReadsOutsideWorkingDirectories": True,
    "disableAutoMode": "disable",
    "disableSkillShellExecution": True,
    "deniedMcpServers": list,
    "disabledMcpjsonServers": list,
    "sandbox.enabled": True,
    "sandbox.failIfUnavailable": True,
    "sandbox.allowUnsandboxedCommands": False,
    "sandbox.autoAllowBashIfSandboxed": False,
    "sandbox.filesystem.denyRead": list,
    "sandbox.filesystem.denyWrite": list,
    "sandbox.network.deniedDomains": list,
    "sandbox.credentials.files": list,
    "sandbox.credentials.envVars": list,
}
_GROUPS = {"permissions", "sandbox", "sandbox.filesystem", "sandbox.network", "sandbox.credentials"}
_MODE = "permissions.defaultMode"
_STRICT_MODES = "dontAsk", "plan", "default", "manual"  # The strictest comes first.
_NAMES_RESTRICTION = r"\b(deny|ask|sandbox|disable\w+Mode|deniedMcpServers|PreToolUse|PermissionRequest)\b"
_ANCHORED_RULE = r"(?s)(Read|Edit|Write|MultiEdit|NotebookEdit|Glob|Grep|Cd)\(/(?!/)(.*)\)"


class SettingsFile(NamedTuple):
    source: str
    """The CLI's name for the file's place among the settings, such as `userSettings`."""
    path: str
    data: Json
    problem: str = ""
    """Why `data` is empty, if the file could not be understood."""
    hides_restriction: bool = False
    """Whether such a file may be meant to restrict."""

    @classmethod
    def read(cls, machine: Files, source: str, path: Path) -> SettingsFile | None:
        try:
            text = read_text(machine, path, LARGEST)
        except OSError as error:
            return cls(source, str(path), {}, error.strerror or str(error), True)
        if text is None:
            return cls(source, str(path), {}, "it is not a regular file") if machine.lexists(path) else None
        if isinstance(data := _wire.loads(text.strip().encode() or b"{}"), dict):
            return cls(source, str(path), data)
        return cls(source, str(path), {}, "it is not a valid JSON object", bool(re.search(_NAMES_RESTRICTION, text)))

    @property
    def has_guard_hooks(self) -> bool:
        return any(map(as_object(self.data.get("hooks")).get, GUARD_HOOKS))

    @property
    def restricts(self) -> bool:
        return self.hides_restriction or self.has_guard_hooks or bool(restrictions(self.data))

    def __repr__(self) -> str:
        return f"<SettingsFile {self.path}>"  # Its values can be secrets.


def _flat(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in data.items():
        if prefix + name in _GROUPS and isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _restricting_part(key: str, value: object, user_mode: object) -> object:
    wanted = _RESTRICTING.get(key)
    if wanted is list:
        items = value if isinstance(value, list) else [value] if value else []
        if key.startswith("sandbox.credentials"):  # Their other mode hands a secret to a host.
            items = [item for item in items if as_object(item).get("mode") == "deny"]
        return items or None
    if key == _MODE:
        stricter = _STRICT_MODES[: _STRICT_MODES.index(user_mode)] if user_mode in _STRICT_MODES else _STRICT_MODES
        return value if value in stricter else None
    return value if value == wanted else None


def restrictions(data: Json, user_mode: object = None) -> Json:
    """The settings that only restrict. A default mode counts if it is stricter than `user_mode`."""
    kept: Json = {}
    for key, value in _flat(data):
        if (part := _restricting_part(key, value, user_mode)) is not None:
            *groups, name = key.split(".")
            place = kept
            for group in groups:
                place = place.setdefault(group, {})
            place[name] = part
    return kept


def other_keys(data: Json, user_mode: object = None) -> list[str]:
    """The dotted keys that do something other than restrict."""
    idle = ("$schema", data.get("$schema")), (_MODE, user_mode)
    return [
        key
        for key, value in _flat(data)
        if (key, value) not in idle
        and value not in (None, [], {})
        and _restricting_part(key, value, user_mode) != value
    ]


def default_mode(data: Json) -> object:
    return as_object(data.get("permissions")).get("defaultMode")


def rules(data: Json, *kinds: str) -> list[Any]:
    listed = (as_object(data.get("permissions")).get(kind) for kind in kinds)
    return [rule for some in listed if isinstance(some, list) for rule in some]


def anchored(data: Json, base: Path, below: str = "") -> Json:
    """A copy that means the same in any file. A rule's `/path` and a sandbox's relative path start from `base`.

    `below` is a glob that goes between `base` and a rule's path.
    """
    folder = re.sub(r"^(\w):", lambda drive: f"/{drive[1].lower()}", base.as_posix()).rstrip("/")
    pattern = re.sub(r"([\\*?\[\]])", r"\\\1", folder)
    pattern = re.sub(r"([\\()])", r"\\\1", pattern)  # Once as a glob, and once as the inside of a rule.

    def rule(text: object) -> object:
        match = re.fullmatch(_ANCHORED_RULE, text) if isinstance(text, str) else None
        return f"{match[1]}(/{pattern}{below}/{match[2]})" if match else text

    def path(item: object) -> object:
        if isinstance(item, dict) and "path" in item:
            return {**item, "path": path(item["path"])}
        return os.path.normpath(base / item) if isinstance(item, str) and not item.startswith("~") else item

    def walk(value: Any, key: str) -> Any:
        if isinstance(value, dict) and (not key or key in _GROUPS):
            return {name: walk(item, f"{key}.{name}".lstrip(".")) for name, item in value.items()}
        if isinstance(value, list) and key in ("permissions.allow", "permissions.ask", "permissions.deny"):
            return list(map(rule, value))
        if isinstance(value, list) and key.startswith(("sandbox.filesystem.", "sandbox.credentials.files")):
            return list(map(path, value))
        return value

    copy: Json = walk(data, "")
    return copy


def merged(under: Any, over: Any) -> Any:
    """Two sources as one, in the CLI's way: lists add up, and of two other values the one in `over` stands."""
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {name: merged(under.get(name), value) for name, value in over.items()}
    if isinstance(under, list) and isinstance(over, list):
        return list({repr(item): item for item in under + over}.values())
    return over


def lost(file: SettingsFile, why: str) -> UnsupportedError:
    return UnsupportedError(
        f"Claude Code would go on without the restrictions in {file.path}: {why}.\n  Correct that, and try again."
    )


def no_sandbox(why: str) -> UnsupportedError:
    return UnsupportedError(
        f"The settings turn on Claude Code's sandbox, which cannot start here: {why}\n"
        "  On Linux, install bubblewrap and socat. To go on without it, set sandbox.failIfUnavailable to false."
    )


def review(report: Json, files: Iterable[SettingsFile], sandboxed: object) -> list[str]:
    """Check the CLI's answer to `get_settings`. Raises if a restriction is lost, and returns warnings for the rest."""
    by_path = {file.path: file for file in files}
    loaded = {source.get("source") for source in as_objects(report.get("sources"))}
    loaded |= {CARRIED} if GIVEN in loaded else set()
    given = next((file for file in by_path.values() if file.source == GIVEN), None)
    warnings = []
    for error in as_objects(report.get("errors")):
        path, why = as_text(error.get("file")), ": ".join(filter(None, map(error.get, ("path", "message"))))
        file = by_path.get(path)
        if file is None and "managed-settings" in path and "policySettings" not in loaded:
            raise lost(SettingsFile("policySettings", path, {}), why)
        if given and GIVEN not in loaded and file in (None, given):
            raise UnsupportedError(f"Claude Code would ignore all of {given.path}, as one value is invalid: {why}.")
        if file is not None and file.restricts:
            raise lost(file, why)
        warnings.append(f"Claude Code ignores {path}: {why}.")
    effective = as_object(report.get("effective"))
    in_force = set(map(repr, rules(effective, "deny", "ask")))
    for file in by_path.values():
        for rule in rules(file.data, "deny", "ask") if file.source in loaded else ():
            if repr(rule) not in in_force:
                raise lost(file, f"it does not understand the rule {rule!r:.200}")
    sandbox = as_object(effective.get("sandbox"))
    if sandbox.get("enabled") is True and sandboxed is False and "enabledPlatforms" not in sandbox:
        if sandbox.get("failIfUnavailable") is not False:
            raise no_sandbox("it did not say why")
        warnings.append("Claude Code's sandbox cannot start here, so commands run without it.")
    return warnings
