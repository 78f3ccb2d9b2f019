"""Finds a project's notes, which OpenCode stops loading along with its configuration. These block."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import PurePath

from activecli.adapter import Files

_MOST_ENTRIES = 20_000  # Of the folders that one project's patterns may have searched.
_MOST_CHOICES = 64


def usual_notes(machine: Files, folders: list[str], environ: Mapping[str, str]) -> list[str]:
    """In all of the folders, the files of the first name that any of them has."""
    no_claude = any(is_on(environ, f"OPENCODE_DISABLE_CLAUDE_CODE{part}") for part in ("", "_PROMPT"))
    for name in "AGENTS.md", *(() if no_claude else ["CLAUDE.md"]), "CONTEXT.md":
        if found := [path for folder in folders if machine.exists(path := os.path.join(folder, name))]:
            return found
    return []


def is_on(environ: Mapping[str, str], switch: str) -> bool:
    return environ.get(switch, "").lower() in ("1", "true")


def is_inside(machine: Files, path: str, folder: str) -> bool:
    """Whether it is an ordinary file of that folder, wherever its links lead."""
    real = machine.resolve(path)
    return real.is_relative_to(folder) and ".git" not in real.relative_to(folder).parts and machine.isfile(real)


def is_relative(entry: str) -> bool:
    """Whether an entry of `instructions` is looked for in the project."""
    return not (os.path.isabs(entry) or entry.startswith(("~/", "http://", "https://")))


def as_entry(path: str) -> str:
    """An absolute path as an entry of `instructions`, whose last part OpenCode takes for a pattern."""
    folder, name = os.path.split(path)
    return os.path.join(folder, re.sub(r"[*?[(){}]", lambda match: f"[{match[0]}]", name))


class Search:
    """Expands patterns. It follows no link under a wildcard, and gives up on a project that would keep it for long."""

    def __init__(self, machine: Files) -> None:
        self._machine, self._left = machine, _MOST_ENTRIES

    @property
    def gave_up(self) -> bool:
        return self._left <= 0

    def find(self, folders: list[str], pattern: str) -> list[str]:
        choices = [pattern]
        while len(choices) < _MOST_CHOICES and (braces := re.search(r"\{([^{}]*,[^{}]*)\}", choices[0])):
            first = choices.pop(0)
            choices += (first[: braces.start()] + each + first[braces.end() :] for each in braces[1].split(","))
        searches = [(folder, PurePath(choice).parts) for folder in folders for choice in choices[:_MOST_CHOICES]]
        return [path for folder, parts in searches for path in sorted(self._walk(folder, parts))]

    def _walk(self, start: str, pattern: tuple[str, ...]) -> Iterator[str]:
        pending = [(start, pattern)]
        while pending and not self.gave_up:
            path, parts = pending.pop()
            self._left -= 1
            if not parts:
                if self._machine.isfile(path):
                    yield os.path.normpath(path)
            elif not re.search(r"[*?[]", parts[0]):
                pending.append((os.path.join(path, parts[0]), parts[1:]))
            else:
                deep = parts[0] == "**"
                if deep:
                    pending.append((path, parts[1:] or ("*",)))
                for name, kind in self._machine.entries(path).items():
                    matches = fnmatchcase(name, parts[0]) and not (parts[1:] and kind == "link")
                    if (kind == "folder" if deep else matches) and name not in (".git", "node_modules"):
                        pending.append((os.path.join(path, name), parts if deep else parts[1:]))
