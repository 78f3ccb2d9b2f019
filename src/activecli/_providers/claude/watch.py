"""Looks at each tool call in an untrusted project, for what cannot be seen at launch without walking the whole tree.

It reads the disk, so the adapter has the engine run it apart from the reader.
"""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from activecli._providers.claude.config import UserConfig, read_text
from activecli._providers.claude.notes import Notes
from activecli._providers.claude.places import Places
from activecli._providers.claude.settings import LARGEST, SettingsFile, other_keys
from activecli._providers.git_programs import program_setting
from activecli.adapter import Json, as_object, as_text

TOOLS = "Bash|PowerShell|Read|Edit|Write|NotebookEdit|Glob|Grep|Skill"
CHANGES = "project_settings|local_settings|skills"


class Finding(NamedTuple):
    refusal: str = ""
    """Why the call must not be made."""
    program: str = ""
    """The git settings by which this call could run a program of the project's."""
    notes: str = ""
    """Notes that the CLI would have loaded with this call, if it loaded the project's."""


class Watch:
    def __init__(self, config: UserConfig, notes: Notes, *, cli_loads: bool, tells_notes: bool) -> None:
        """With `cli_loads`, the project had nothing to leave out at launch, and the CLI loads all that it finds."""
        self._config, self._root, self._working_dir = config, config.root, config.working_dir
        self._machine, self._notes = config.machine, notes
        self.cli_loads = cli_loads
        self._skills: set[str] = set()  # The names of those in the subfolders that have been used.
        self._tells_notes = tells_notes
        self._lock = threading.Lock()

    def look(self, call: Json) -> Finding:
        """What a call would bring with it. `call` is the input of a `PreToolUse` hook."""
        arguments = as_object(call.get("tool_input"))
        if call.get("tool_name") == "Skill":
            name = as_text(arguments.get("skill")).rpartition(":")[2].strip("/ ").lower()
            return Finding(f"The skill {name} is the project's, which is not trusted." * (name in self._skills))
        start = self._working_dir / as_text(call.get("cwd"))
        script = Places(self._machine, as_text(arguments.get("command")), start, self._config.home)
        words, places = script.words, script.folders
        names = [as_text(arguments.get(key)) for key in ("file_path", "notebook_path", "path")] + list(set(words))
        paths = (place / name for place in places for name in names if "\0" not in name)
        paths = (path for path in paths if self._machine.exists(path) or not words)
        folders = sorted({folder for path in paths for folder in self._folders_down_to(path)})
        for folder in folders if self.cli_loads else ():
            for path in self._notes.escaping(folder):
                return Finding(f"{path} is a link out of the project, and using its folder would send that file.")
            self._skills.update(self._skill_names(folder))
        program = self._git_program(script) if script.runs_git else ""
        with self._lock:
            return Finding(program=program, notes=self._notes.tell(folders) if self._tells_notes else "")

    def objects_to_change(self, change: Json) -> bool:
        """Whether the CLI must not load a file that has changed. `change` is the input of a `ConfigChange` hook."""
        path = Path(as_text(change.get("file_path")))
        if change.get("source") == "skills":
            return self._machine.resolve(path).is_relative_to(self._root) and not self._is_users(path)
        file = SettingsFile.read(self._machine, "", path)
        return file is not None and bool(file.problem or other_keys(file.data) or "sandbox" in file.data)

    def _is_users(self, path: Path) -> bool:
        return self._machine.resolve(path).is_relative_to(self._config.folder)

    def _folders_down_to(self, path: Path) -> Iterator[Path]:
        for spelling in {Path(os.path.normpath(path)), self._machine.resolve(path)}:
            for folder in spelling, *spelling.parents:
                if self._working_dir in folder.parents and self._machine.isdir(folder):
                    yield folder

    def _git_program(self, script: Places) -> str:
        for place in map(self._machine.resolve, script.folders):
            if found := program_setting(self._machine, place, self._config.home, fetches=script.fetches):
                return str(found)
        return script.unclear and f"those of {script.unclear}, which could not be checked"

    def _skill_names(self, folder: Path) -> Iterator[str]:
        for name in self._machine.entries(skills := folder / ".claude" / "skills"):
            if self._machine.exists(path := skills / name / "SKILL.md"):
                yield name.lower()
                text = read_text(self._machine, path, LARGEST) or ""
                yield from re.findall(r"(?m)^name:[ \t'\"]*([\w.-]+)", text.lower())
