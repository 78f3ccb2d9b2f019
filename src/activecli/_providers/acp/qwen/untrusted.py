"""What Qwen Code goes without in a project that is not trusted, and what of the project still applies."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from activecli._providers import git_programs, project
from activecli._providers.acp.qwen.settings import Settings
from activecli._providers.jsonc import lookup
from activecli._wire import as_texts
from activecli.adapter import Json, LeftOut, as_object

_RESTRICTING = {
    "permissions.deny": ("permissions.deny", "tools.exclude", "excludeTools"),
    "permissions.ask": ("permissions.ask",),
    "tools.disabled": ("tools.disabled",),
    "mcp.excluded": ("mcp.excluded", "excludeMCPServers"),
}
"""The lists that only restrict, each with the names that it may have in a file."""
_KEPT = {name for names in _RESTRICTING.values() for name in names} | {"tools.core", "tools.sandbox", "$version"}
_NAMED = {
    "hooks": "the hooks",
    "mcpServers": "the MCP servers",
    "permissions.allow": "the allow rules",
    "tools.approvalMode": "the approval mode",
}
_GUARDING_HOOKS = "PreToolUse", "PermissionRequest"
_FOLDERS = "agents", "commands", "skills", "workflows", "output-styles"
_NOTES = "QWEN.md", "AGENTS.md", ".qwen/QWEN.md", ".qwen/QWEN.local.md", ".qwen/rules"


class Untrusted:
    def __init__(self, own: Settings) -> None:
        self._own = own
        self._is_home = own.folder == own.home
        self._settings = {} if self._is_home else own.read(own.folder / ".qwen" / "settings.json")
        self._git_setting = git_programs.program_setting(own.machine, own.folder, own.home)
        self._stray_note = next(self._stray_notes(), None)

    def for_the_script(self) -> Json:
        """What `qwen-guards.cjs` applies in place of the project's settings."""
        settings = self._settings
        return {
            "restrictions": {
                name: rules
                for name, names in _RESTRICTING.items()
                if (rules := [rule for each in names for rule in as_texts(lookup(settings, each))])
            },
            "projectMode": self.strict_mode(),
            "projectTools": as_texts(lookup(settings, "tools.core")) or None,
            "projectSandbox": bool(lookup(settings, "tools.sandbox")),
            "gitRunsCode": self._git_setting is not None,
            "notes": self._stray_note is None,
        }

    def strict_mode(self) -> str | None:
        """The project's mode, if it is no looser than the user's."""
        mode = lookup(self._settings, "tools.approvalMode")
        return mode if mode in ("plan", "default") and self._own.get("tools.approvalMode") != "plan" else None

    def left_out(self) -> Iterator[LeftOut]:
        machine, folder, settings = self._own.machine, self._own.folder, self._settings
        for name, words in _NAMED.items():
            if (value := lookup(settings, name)) and value not in ("plan", "default"):
                guards = name == "hooks" and any(as_object(value).get(event) for event in _GUARDING_HOOKS)
                yield LeftOut(f"{words} in .qwen/settings.json", guards)
        if any(_others(settings)):
            yield LeftOut("the other settings in .qwen/settings.json")
        if machine.lexists(folder / ".mcp.json"):
            yield LeftOut("the MCP servers in .mcp.json")
        if not self._is_home:
            for name in *(f".qwen/{name}" for name in _FOLDERS), ".agents/skills":
                if machine.entries(folder / name):
                    yield LeftOut(name)
            for name in ".qwen/.env", ".env":
                if machine.isfile(folder / name):
                    yield LeftOut(f"the variables in {name}")
        if self._git_setting:
            yield LeftOut(f"git's status, as {self._git_setting} names a program")
        if self._stray_note:
            yield LeftOut(f"the project's notes, as {self._stray_note} leads out of it")

    def _stray_notes(self) -> Iterator[Path]:
        """Links by which a stranger could have a file of the user's sent to the model."""
        machine, folder = self._own.machine, self._own.folder
        root = project.repository_root(machine, folder) or folder
        for place in () if self._is_home else (folder, *(up for up in folder.parents if up.is_relative_to(root))):
            rules = (f".qwen/rules/{name}" for name in machine.entries(place / ".qwen" / "rules"))
            for path in (place / name for name in (*_NOTES, *rules)):
                if machine.exists(path) and not machine.resolve(path).is_relative_to(root):
                    yield path


def _others(settings: Json) -> Iterator[str]:
    for key, value in settings.items():
        names = [f"{key}.{inner}" for inner in as_object(value)] if key in ("tools", "permissions", "mcp") else [key]
        yield from (name for name in names if name not in _KEPT and name not in _NAMED)
