"""Checks that a place has what the user's hooks run. A CLI goes on when a hook cannot start, even one that guards."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from posixpath import join
from typing import NamedTuple

from activecli._files import Files
from activecli.adapter import Json, as_object
from activecli.errors import PlaceError

_CANNOT_BLOCK = r"(?i)notification|session\w+|post\w+|after\w+|stop\w*|subagent\w+|precomp\w+"
_TOKEN = r"""\d?>+[&|]?|[;|&(`\n]+|(?:'[^']*'|"[^"]*"|[^\s'"`;|&<>()])+"""
_SCRIPT = r"\.([cm]?[jt]s|py|rb|pl|php|lua|jq|awk|jar|(ba|z)?sh)$"
_BEFORE_A_PROGRAM = r"[;|&(`\n]+|if|then|else|do|exec|!|\{|\w+=.*"


class Need(NamedTuple):
    source: str
    """The settings file."""
    program: str
    """A path, or a name on `PATH`."""
    guards: bool


def can_block(event: str) -> bool:
    return not re.fullmatch(_CANNOT_BLOCK, event)


def needs(files: Files, environ: Mapping[str, str], source: str, settings: Json) -> Iterator[Need]:
    """The programs and scripts that a file's hooks name, and that the user's machine has."""
    if settings.get("disableAllHooks") is True:
        return
    for event, entry in as_object(settings.get("hooks")).items():
        for line in _commands(entry):
            for word, is_program in _words(line, environ):
                if word.startswith("/"):
                    is_needed = files.is_program(word) or (re.search(_SCRIPT, word) and files.isfile(word))
                else:
                    is_needed = is_program and re.fullmatch(r"\w[\w.+-]*", word) and _has(files, environ, word)
                if is_needed:
                    yield Need(source, word, can_block(event))


def check(there: Files, environ: Mapping[str, str], wanted: Iterable[Need], notice: Callable[[str], object]) -> None:
    for source, program, guards in dict.fromkeys(wanted):
        if not _has(there, environ, program):
            problem = f"A hook in {source} runs {program}, which is not in the place."
            cure = "Name it in read=, with the files that it needs, or install it in the container's image."
            if guards:
                raise PlaceError(f"{problem} Without it, the hook would let everything pass. {cure}")
            notice(f"{problem} {cure}")


def _has(files: Files, environ: Mapping[str, str], program: str) -> bool:
    if program.startswith("/"):
        return files.isfile(program)
    folders = (environ.get("PATH") or "/usr/local/bin:/usr/bin:/bin").split(":")
    return any(files.is_program(join(folder, program)) for folder in reversed(folders) if folder.startswith("/"))


def _commands(entry: object) -> Iterator[str]:
    if isinstance(entry, list):
        for one in entry:
            yield from _commands(one)
    elif isinstance(entry, dict):
        if isinstance(line := entry.get("command"), str):
            arguments = entry.get("args")
            yield " ".join(f'"{one}"' for one in (line, *arguments)) if isinstance(arguments, list) else line
        yield from _commands(entry.get("hooks"))


def _words(line: str, environ: Mapping[str, str]) -> Iterator[tuple[str, bool]]:
    """Each word that is not written to, and whether it starts a command."""
    before = ";"
    for token in re.findall(_TOKEN, line):
        if not re.fullmatch(r"\d?>+[&|]?", before):
            word = re.sub(r"^~(?=/)", "$HOME", re.sub("['\"\0]", "", token))
            word = re.sub(r"\$(?:(\w+)|\{(\w+)\})", lambda found: environ.get(found[1] or found[2], found[0]), word)
            yield word, bool(re.fullmatch(_BEFORE_A_PROGRAM, before))
        before = token
