"""Qwen Code's settings files, and the user's record of trusted folders."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from activecli._providers import jsonc, project
from activecli.adapter import Files, Json, as_text

_SYSTEM_FOLDERS = {"darwin": "/Library/Application Support/QwenCode", "win32": r"C:\ProgramData\qwen-code"}


class Settings:
    """The layers that are the user's or an administrator's."""

    def __init__(self, machine: Files, working_dir: str, environ: Mapping[str, str]) -> None:
        self.machine = machine
        self.environ = environ
        self.folder = machine.resolve(working_dir)
        self.home = machine.resolve(machine.home(environ))
        self.own_folder = self.path(environ.get("QWEN_HOME") or "~/.qwen")
        usual = os.path.join(_SYSTEM_FOLDERS.get(machine.platform, "/etc/qwen-code"), "settings.json")
        system = self.path(environ.get("QWEN_CODE_SYSTEM_SETTINGS_PATH") or usual)
        defaults = self.path(environ.get("QWEN_CODE_SYSTEM_DEFAULTS_PATH") or system.with_name("system-defaults.json"))
        self._layers = [self.read(path) for path in (system, self.own_folder / "settings.json", defaults)]

    def path(self, given: str | Path) -> Path:
        first, *rest = Path(given).parts or (".",)
        return self.home.joinpath(*rest) if first == "~" else self.folder / given

    def text(self, path: Path) -> str:
        try:
            return self.machine.read(path, 16 << 20).decode("utf-8-sig", "replace")
        except OSError:
            return ""

    def read(self, path: Path) -> Json:
        """A JSON file that may have comments. One that is broken is empty."""
        return jsonc.parse(self.text(path))

    def get(self, name: str) -> Any:
        """A setting, from the highest layer that has it."""
        return next((value for layer in self._layers if (value := jsonc.lookup(layer, name)) is not None), None)

    def runtime_folder(self) -> Path:
        """Where sessions are kept."""
        chosen = self.environ.get("QWEN_RUNTIME_DIR") or as_text(self.get("advanced.runtimeOutputDir"))
        return self.path(chosen) if chosen else self.own_folder

    def trust(self) -> bool | None:
        """What the user has said of the folder. The nearest rule wins, and a worktree has its repository's trust."""
        record = self.environ.get("QWEN_CODE_TRUSTED_FOLDERS_PATH") or self.own_folder / "trustedFolders.json"
        rules: list[tuple[Path, bool]] = [
            (self.machine.resolve(Path(name).parent if level == "TRUST_PARENT" else name), level != "DO_NOT_TRUST")
            for name, level in self.read(self.path(record)).items()
            if level in ("TRUST_FOLDER", "TRUST_PARENT", "DO_NOT_TRUST") and os.path.isabs(name)
        ]
        for folder in self.folder, project.in_main_checkout(self.machine, self.folder):
            if found := [(-len(top.parts), trusted) for top, trusted in rules if folder.is_relative_to(top)]:
                return min(found)[1]
        return None
