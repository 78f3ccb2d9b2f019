"""Reads the command lines that Codex reports. Codex has no tool for reading files, so it reads them with these.

An approved command can leave the sandbox, and Codex's own `commandActions` are a summary for display. So `only_reads`
uses the strict grammar.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence

from activecli._providers.codex import rules
from activecli._providers.read_only import GIT_READERS, READERS, Grammar
from activecli.adapter import Files

_SHELL = re.compile(r"(/usr(/local)?|/opt/homebrew)?/bin/(ba|z|da)?sh")
_WITHOUT_GIT = Grammar(READERS | {"sed"}, lines=True)
_WITH_GIT = Grammar(_WITHOUT_GIT.programs | GIT_READERS, lines=True)
_USUAL_FOLDERS = ".", "bin", ".bin", "scripts", "node_modules/.bin", "vendor/bin", ".venv/bin", "venv/bin"


def unwrap(command: str) -> str | None:
    """The script of `/bin/bash -lc SCRIPT`. The model can choose the shell, so only the system's own count."""
    try:
        words = shlex.split(command)
    except ValueError:
        return None
    return words[2] if len(words) == 3 and _SHELL.fullmatch(words[0]) and words[1] in ("-c", "-lc") else None


def only_reads(command: str, *, git: bool) -> bool:
    """Whether a command, as Codex reports it, changes nothing."""
    return (_WITH_GIT if git else _WITHOUT_GIT).only_reads(unwrap(command) or "")


def is_shadowed(machine: Files, script: str, cwd: str, path: Sequence[str]) -> bool:
    """Whether the project has a program with the name of a reading command in the script.

    `path` has the project's folders that are on `PATH`. The user's shell profile may add relative ones, unseen.
    """
    names = {words[0] for words in rules.commands(script)} & {*_WITHOUT_GIT.programs, "git"}
    folders = *path, *_USUAL_FOLDERS
    return any(machine.is_program(os.path.join(cwd, folder, name)) for folder in folders for name in names)
