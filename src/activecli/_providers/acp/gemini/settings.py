"""Gemini CLI's settings and its record of trusted folders, read as the CLI reads them. Nothing here writes."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from activecli._providers import jsonc
from activecli._providers.project import in_main_checkout, repository_root
from activecli.adapter import Files, Json, RefusedFile
from activecli.errors import UnsupportedError

TRUST_VARIABLE, RECORD_VARIABLE = "GEMINI_CLI_TRUST_WORKSPACE", "GEMINI_CLI_TRUSTED_FOLDERS_PATH"

_ON_LINUX = "/etc/gemini-cli"
SYSTEM_FOLDER = Path(
    {"darwin": "/Library/Application Support/GeminiCli", "win32": r"C:\ProgramData\gemini-cli"}.get(
        sys.platform, _ON_LINUX
    )
)
_MOST_BYTES = 4 << 20
_VARIABLE = r"\$(?:(\w+)|\{([^}]{1,256}?)(?::-([^}]{0,4096}))?\})"


def system_folder(machine: Files) -> Path:
    return SYSTEM_FOLDER if machine.platform == sys.platform else Path(_ON_LINUX)


def read_text(machine: Files, path: Path) -> str:
    """A file's text, which is empty if there is no file to read. A pipe, a device or a huge file raises."""
    try:
        return machine.read(path, _MOST_BYTES).decode(errors="replace")
    except (OSError, ValueError) as error:
        if not isinstance(error, RefusedFile) or machine.isdir(path):
            return ""
    raise UnsupportedError(
        f"{path} is not an ordinary file of at most {_MOST_BYTES >> 20} MiB, and Gemini CLI could wait for "
        "ever on it. Remove or replace it."
    )


def texts(value: object) -> list[str]:
    """The texts of a setting that is a text or a list."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str) and item]


def flag_values(args: Sequence[str], flag: str) -> list[str] | None:
    """The values of a flag that can be repeated or hold commas, or `None` if it is not there."""
    values = [after for before, after in zip(args, args[1:], strict=False) if before == flag]  # noqa: RUF007
    values += (arg.partition("=")[2] for arg in args if arg.startswith(f"{flag}="))
    return [part.strip() for value in values for part in value.split(",") if part.strip()] if values else None


def belongs_to_root(machine: Files, path: Path) -> bool:
    """Whether only root can change a path. The CLI passes over system-wide files that others can."""
    if sys.platform == "win32":
        return True
    real = machine.resolve(path)
    statuses = map(machine.stat, (real, *real.parents))
    return all(found and found.st_uid == 0 and not found.st_mode & 0o022 for found in statuses)


def home_folder(machine: Files, working_dir: str, environ: Mapping[str, str]) -> Path:
    """The folder that holds the user's `.gemini`."""
    home = environ.get("GEMINI_CLI_HOME") or environ.get("USERPROFILE" if sys.platform == "win32" else "HOME")
    return machine.resolve(Path(working_dir, home or machine.folder("account")))  # As Node does.


class Settings:
    """The settings of the user and the administrator, and after `add_project()`, those of a trusted project."""

    def __init__(self, machine: Files, working_dir: str, environ: Mapping[str, str], args: Sequence[str]) -> None:
        self.machine, self.folder, self.environ, self.args = machine, machine.resolve(working_dir), environ, args
        self.home = home_folder(machine, working_dir, environ)
        self.own_folder = self.home / ".gemini"
        usual = system_folder(machine) / "settings.json"
        system = self.folder / (environ.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or usual)
        defaults = self.folder / (
            environ.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH") or system.with_name("system-defaults.json")
        )
        lowest, highest = (self.read(path) if belongs_to_root(machine, path) else {} for path in (defaults, system))
        self._layers = [lowest, self.read(self.own_folder / "settings.json"), highest]

    def read(self, path: Path) -> Json:
        """A JSON file that may have comments. One that is broken is empty here: the CLI reports it, and stops."""
        return jsonc.parse(read_text(self.machine, path))

    def read_project(self) -> Json:
        return {} if self.folder == self.home else self.read(self.folder / ".gemini" / "settings.json")

    def add_project(self) -> None:
        self._layers.insert(-1, self.read_project())

    def get(self, name: str) -> Any:
        """A setting, from the highest layer that has it."""
        values = (jsonc.lookup(layer, name) for layer in reversed(self._layers))
        value = self._expand(next((value for value in values if value is not None), None))
        return {"true": True, "false": False}.get(value.lower(), value) if isinstance(value, str) else value

    def union(self, name: str) -> list[Any]:
        """A list to which each layer adds."""
        values = (jsonc.lookup(layer, name) for layer in self._layers)
        return [self._expand(item) for value in values if isinstance(value, list) for item in value]

    def path(self, text: str) -> Path:
        """The path that a setting or a flag means."""
        return self.home / text[2:] if text == "~" or text.startswith("~/") else self.folder / text

    def _expand(self, value: Any) -> Any:
        def replace(match: re.Match[str]) -> str:
            found = self.environ.get(match[1] or match[2])
            return found or next(text for text in (match[3], found, match[0]) if text is not None)

        if isinstance(value, list):
            return list(map(self._expand, value))
        return re.sub(_VARIABLE, replace, value) if isinstance(value, str) else value

    @property
    def restricted(self) -> bool:
        """Whether the environment forbids trust, whatever else is said."""
        return self.environ.get("GEMINI_RESTRICTED_MODE") == "true"

    def trust(self) -> tuple[bool | None, bool | None]:
        """What the user has said of the folder, and what the CLI would conclude by itself. `None` is no word.

        The two differ in a linked worktree, which has its repository's trust unless the record names the worktree.
        """
        said = {"true": True, "false": False}.get(self.environ.get(TRUST_VARIABLE, ""))
        if self.restricted:
            return False, False
        if "--skip-trust" in self.args:
            return True, said
        if said is not None:
            return said, said
        if self.get("security.folderTrust.enabled") is False:
            return True, True
        record = self.read(self.folder / (self.environ.get(RECORD_VARIABLE) or self.own_folder / "trustedFolders.json"))
        if not record:
            return None, None
        own, named = self._recorded(record, self.folder)
        main, root = in_main_checkout(self.machine, self.folder), repository_root(self.machine, self.folder)
        if main == self.folder or (named and root and named.is_relative_to(self._comparable(root))):
            return own, own
        return self._recorded(record, main)[0], own

    def _recorded(self, record: Json, folder: Path) -> tuple[bool | None, Path | None]:
        """The verdict on a folder, and the folder that it is written for. The entry with the longest text wins."""
        target = self._comparable(folder)
        entries = {os.path.normpath(self.folder / text): level for text, level in record.items() if "\0" not in text}
        for text in sorted(entries, key=len, reverse=True):
            covered = self._comparable(Path(text).parent if entries[text] == "TRUST_PARENT" else Path(text))
            if target.is_relative_to(covered):
                return entries[text] in ("TRUST_FOLDER", "TRUST_PARENT"), covered
        return None, None

    def _comparable(self, path: Path) -> Path:
        real = self.machine.realpath(path)
        return Path(real.lower() if self.machine.platform in ("darwin", "win32") else real)
