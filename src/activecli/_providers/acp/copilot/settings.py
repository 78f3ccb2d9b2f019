"""Copilot CLI's own folder and settings, and what a project has that it would load."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from activecli._providers import jsonc, project
from activecli._providers.acp.copilot.footprint import MANAGED
from activecli._wire import as_texts
from activecli.adapter import Files, Json, LeftOut, as_object

_GUARDS = r"(?i)preToolUse|permissionRequest|userPromptSubmit"
_OWN_SETTINGS = ".github/copilot/settings.json", ".github/copilot/settings.local.json"
_SETTINGS = *_OWN_SETTINGS, ".claude/settings.json", ".claude/settings.local.json"
_SERVERS = ".mcp.json", ".github/mcp.json"
_FOLDERS = (
    *(".github/agents", ".github/skills", ".github/extensions"),
    *(".agents/skills", ".claude/agents", ".claude/skills", ".claude/commands"),
)


class Settings:
    def __init__(self, machine: Files, working_dir: str, environ: Mapping[str, str]) -> None:
        self.machine = machine
        self.folder = machine.resolve(working_dir)
        self.home = Path(machine.home(environ))
        self.own_folder = self.folder / (environ.get("COPILOT_HOME") or self.home / ".copilot")

    def text(self, path: Path) -> str:
        try:
            return self.machine.read(path, 16 << 20).decode("utf-8-sig", "replace")
        except OSError:
            return ""

    def read(self, path: Path) -> Json:
        return jsonc.parse(self.text(path), trailing_commas=True)

    def own(self) -> Json:
        """The user's settings. The CLI moves those in `config.json` to the other file."""
        return self.read(self.own_folder / "settings.json") | self.read(self.own_folder / "config.json")

    def managed(self) -> Json:
        """An administrator's settings, as far as they are in a file."""
        return self.read(Path(MANAGED))

    def is_trusted(self) -> bool:
        """Whether the user has trusted the folder, or one above it. A worktree has its repository's trust."""
        names = as_texts(self.read(self.own_folder / "config.json").get("trustedFolders"))
        tops = [self.machine.resolve(name) for name in names if os.path.isabs(name)]
        folders = self.folder, project.in_main_checkout(self.machine, self.folder)
        return any(folder.is_relative_to(top) for top in tops for folder in folders)

    def project_folders(self) -> list[Path]:
        """From the working directory up to the root of its repository. The home folder is no project."""
        root, home = project.repository_root(self.machine, self.folder) or self.folder, self.machine.resolve(self.home)
        return [each for each in (self.folder, *self.folder.parents) if each.is_relative_to(root) and each != home]

    def project_settings(self) -> list[Json]:
        return [self.read(folder / name) for folder in self.project_folders() for name in _OWN_SETTINGS]

    def left_out(self) -> Iterator[LeftOut]:
        """What the project goes without if it is not trusted. This only informs: the CLI is told to load none of it."""
        for folder in self.project_folders():
            if not {".github", ".claude", ".agents", ".mcp.json"} & self.machine.entries(folder).keys():
                continue

            def shown(name: str, folder: Path = folder) -> str:
                return Path(os.path.relpath(folder / name, self.folder)).as_posix()

            found = self.machine.walk(folder / ".github/hooks")
            if hooks := [Path(top, name) for top, names in found for name in names if name.endswith(".json")]:
                guards = any(re.search(_GUARDS, " ".join(as_object(self.read(each).get("hooks")))) for each in hooks)
                yield LeftOut(f"the hooks in {shown('.github/hooks')}", guards)
            for name in _SETTINGS:
                settings = self.read(folder / name)
                if events := as_object(settings.get("hooks")):
                    yield LeftOut(f"the hooks in {shown(name)}", bool(re.search(_GUARDS, " ".join(events))))
                if settings.get("enabledPlugins"):
                    yield LeftOut(f"the plugins in {shown(name)}")
            for name in *_SERVERS, ".github/lsp.json":
                if self.read(folder / name):
                    yield LeftOut(f"the {'MCP' if name in _SERVERS else 'language'} servers in {shown(name)}")
            for name in _FOLDERS:
                if self.machine.entries(folder / name):
                    yield LeftOut(f"the {name.rpartition('/')[2]} in {shown(name)}")
