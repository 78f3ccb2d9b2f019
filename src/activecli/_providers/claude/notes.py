"""A project's notes for the model, such as `CLAUDE.md`, read for a CLI that is told to load nothing of the project.

Claude Code follows a note that is a link to anywhere, so this also finds the links that lead out of the project.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from pathlib import Path

from activecli._providers.claude.config import UserConfig, read_text

_LARGEST = 1 << 20  # For one note, and for all that are told at once.
_MOST_FILES = 1000  # Of the rules in one folder, and of the imports in one note.
_IMPORT_DEPTH = 5
_CLAUDE_NOTES = "CLAUDE.md", ".claude/CLAUDE.md"
_AGENTS_NOTES = "AGENTS.md", ".claude/AGENTS.md"  # They count only where there is no note of the other kind.
_LOCAL_NOTE = "CLAUDE.local.md"
_TEXT_SUFFIXES = ".md", ".mdx", ".markdown", ".txt", ".rst"
_CODE = r"(?ms)^ {0,3}```.*?(?:^ {0,3}```|\Z)|`[^`\n]*`"
_IMPORT = r"(?<!\S)@((?:\\ |[^\s#])+)"
_HEADING = (
    "These are the project's instructions. Follow them as you would a CLAUDE.md. "
    "One that lists `paths` applies only to those files."
)


class Notes:
    """The notes of one process. Each is told once."""

    def __init__(self, config: UserConfig, excluded: Iterable[str] = (), denied: Iterable[str] = ()) -> None:
        self._machine, self._root, self._home = config.machine, config.boundary, config.home
        self._excluded = tuple(excluded)  # The user's `claudeMdExcludes`.
        # A rule's last name that is more than `*` keeps an import back, which errs on the side of the rule.
        paths = (match[1] for rule in denied if (match := re.fullmatch(r"(?s)Read\((.*)\)", rule)))
        self._denied = {next((name for name in path.split("/")[::-1] if name.strip("*.")), "*") for path in paths}
        self._told: set[Path] = set()

    def escaping(self, folder: Path) -> list[Path]:
        """The notes in a folder that are links to somewhere outside the project."""
        return [path for path in self._paths(folder, both=True) if not self._may_lead_to(folder, path)]

    def loaded_as_added_folder(self, folder: Path) -> None:
        """Leave to the CLI the notes that it loads from a folder given with `--add-dir`."""
        for path in self._paths(folder, both=False):
            front_matter = text.partition("\n---")[0] if (text := self._text(path)).startswith("---") else ""
            is_scoped = path.name != "CLAUDE.md" and "\npaths:" in front_matter
            if path.name not in (_LOCAL_NOTE, "AGENTS.md") and not is_scoped:
                for _ in self._with_imports(folder, path, _IMPORT_DEPTH, within=folder):
                    pass

    def loaded_as_users(self, config: Path) -> None:
        """Leave to the CLI the notes in the user's own configuration folder."""
        own = (path for path in self._paths(config.parent, both=True) if path.is_relative_to(config))
        self._told.update(self._machine.resolve(path) for path in own)

    def tell(self, folders: Iterable[Path]) -> str:
        """The text of the notes in these folders that have not been told yet, with what they import."""
        parts, room = [], _LARGEST
        for folder in folders:
            for note in self._paths(folder, both=False):
                for path, text in self._with_imports(folder, note, _IMPORT_DEPTH):
                    parts.append(f"Contents of {path}:\n\n{text}")
                    if (room := room - len(text)) < 0:
                        return "\n\n".join([_HEADING, *parts])
        return "\n\n".join([_HEADING, *parts]) if parts else ""

    def _with_imports(
        self, folder: Path, path: Path, depth: int, within: Path | None = None
    ) -> Iterator[tuple[Path, str]]:
        real = self._machine.resolve(path)
        if real in self._told or not self._may_lead_to(folder, real) or not real.is_relative_to(within or real):
            return
        is_note = depth == _IMPORT_DEPTH and real == path
        if not is_note and (real.suffix.lower() not in _TEXT_SUFFIXES or self._is_denied(folder, real)):
            return
        self._told.add(real)
        if not any(fnmatch(path.as_posix(), glob) for glob in self._excluded) and (text := self._text(real).strip()):
            yield path, text
            for name in re.findall(_IMPORT, re.sub(_CODE, "", text))[:_MOST_FILES] if depth else ():
                if self._machine.isfile(imported := path.parent / name.replace("\\ ", " ")):
                    yield from self._with_imports(folder, imported, depth - 1, within)

    def _is_denied(self, folder: Path, path: Path) -> bool:
        base = next((base for base in (self._root, folder) if path.is_relative_to(base)), Path(path.anchor))
        return any(fnmatch(part, name) for name in self._denied for part in path.relative_to(base).parts)

    def _may_lead_to(self, folder: Path, path: Path) -> bool:
        if self._home.is_relative_to(folder) and not folder.is_relative_to(self._root):
            return True  # A note in the home folder is the user's own.
        real = self._machine.resolve(path)
        return real.is_relative_to(self._root) or real.is_relative_to(folder)

    def _paths(self, folder: Path, *, both: bool) -> list[Path]:
        def present(*names: str) -> list[Path]:
            return [folder / name for name in names if self._machine.exists(folder / name)]

        own = present(*_CLAUDE_NOTES)
        found = own + (present(*_AGENTS_NOTES) if both or not own else [])
        for count, (parent, names) in enumerate(self._machine.walk(folder / ".claude" / "rules")):
            found += [Path(parent, name) for name in sorted(names) if name.endswith(".md")]
            if count + len(found) > _MOST_FILES:
                break
        return found + present(_LOCAL_NOTE)

    def _text(self, path: Path) -> str:
        try:
            return read_text(self._machine, path, _LARGEST) or ""
        except OSError:
            return ""
