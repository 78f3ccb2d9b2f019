"""The folders in which a shell script may work, and whether it runs git there. It reads the disk.

This takes any script, and errs towards more folders: a `cd` may fail, or hold only in a subshell.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from activecli import _shell
from activecli._providers.read_only import READERS
from activecli.adapter import Files

_TOKEN = r"""(?:'[^']*'|"[^"]*"|\\.|[^\s;&|<>()'"])+|(?<![<>])&|[;|()\n]"""
_QUOTING = r"""['"]|\\(?=\W)"""
_MOST_FOLDERS = 40
# After one of these, `git` and `cd` are only words.
_RUN_NOTHING = READERS - {"find"} | {"egrep", "fgrep", "which", "mkdir", "touch"}
_GIT_OPTIONS_WITH_VALUE = "-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source"


class Places:
    def __init__(self, machine: Files, script: str, start: Path, home: Path) -> None:
        """Raises `ValueError` if the script can reach too many folders to look at."""
        self.folders = [start]
        """Those that exist."""
        self.words: list[str] = []
        self.runs_git = False
        self.fetches = False
        """Whether one of its git commands asks a remote, and counts as reading all the same."""
        self.unclear = ""
        """A word that names a folder in a way that is not followed here."""
        self._machine, self._home = machine, home
        self._latest = start  # Where the script is if each `cd` succeeds. The script itself may make that folder.
        command: list[str] = []
        for token in *re.findall(_TOKEN, script.replace("\\\n", "")), ";":
            if token not in ";&|()\n":
                command.append(token)
            elif command:
                self._take(command)
                command = []

    def _take(self, spelled: list[str]) -> None:
        words = [re.sub(_QUOTING, "", word) for word in spelled]
        self.words += words
        if words[0] in _RUN_NOTHING and not any("`" in word for word in words):
            return
        for index, word in enumerate(words):
            if word in ("cd", "pushd"):
                targets = (one for one in spelled[index + 1 :] if not re.fullmatch(r"-[-\w@]+", one))
                self._enter(next(targets, "~"))
                return
            if index and words[index - 1] == "-C" and "env" in words[:index]:
                self._enter(spelled[index])
            elif os.path.basename(word.strip("`")) == "git":
                self._take_git(words[index + 1 :], spelled[index + 1 :])
                if index == 0:
                    return

    def _take_git(self, words: list[str], spelled: list[str]) -> None:
        self.runs_git, index = True, 0
        while index + 1 < len(words) and words[index].startswith("-"):
            if words[index] == "-C":  # After the subcommand, it is a number of lines or the like.
                self._enter(spelled[index + 1])
            index += 2 if words[index] in _GIT_OPTIONS_WITH_VALUE else 1
        rest = words[index:]
        self.fetches |= rest[:1] == ["ls-remote"] or (rest[:1] == ["remote"] and "show" in rest)

    def _enter(self, spelled: str) -> None:
        # The CLI takes a command with a variable or a substitution for one that can do anything.
        if re.search(r"[$`\0]", re.sub(r"'[^']*'", "", spelled)):
            return
        name = re.sub(_QUOTING, "", spelled)
        if re.match(r"~(/|$)", spelled):
            name = f"{self._home}{name[1:]}"
        elif name == "-" or re.search(r"^[~=]|\{", re.sub(_shell.QUOTED, "'", spelled)):
            self.unclear = name
        reached = (to for base in (*self.folders, self._latest) for to in _destinations(self._machine, base, name))
        self.folders = list(dict.fromkeys([*self.folders, *filter(self._machine.isdir, reached)]))
        self._latest = Path(os.path.normpath(self._latest / name))
        if len(self.folders) > _MOST_FOLDERS:
            raise ValueError(f"it can reach more than {_MOST_FOLDERS} folders")


def _destinations(machine: Files, base: Path, name: str) -> Iterator[Path]:
    """A shell takes `..` by the letter, and git follows links first. A folder that is yet to be made has its parent."""
    for match in name, *machine.glob(base, name, _MOST_FOLDERS + 1):
        yield (literal := Path(os.path.normpath(base / match)))
        yield machine.resolve(base / match)
        if not machine.lexists(literal):
            yield from islice(filter(machine.isdir, literal.parents), 1)
