"""Project folders: from a working directory to its slug, and back."""

from __future__ import annotations

import os
import re
from datetime import datetime
from itertools import islice
from pathlib import Path

import msgspec

from activecli._files import Files
from activecli._host import wsl
from activecli._providers.claude.home import files
from activecli._providers.claude.home.sessions import describe_each, transcripts

_LONGEST = 200
_SESSIONS_ASKED = 5


class StoredProject(msgspec.Struct, frozen=True, kw_only=True):
    """A folder of sessions."""

    slug: str
    path: Path
    working_dir: Path
    verified: bool
    """Whether `working_dir` exists and has this slug. If not, it is gone or a guess."""
    session_count: int
    modified: datetime


def _units(text: str) -> memoryview:
    """The CLI is JavaScript, in which a character beyond U+FFFF counts as two."""
    return memoryview(text.encode("utf-16", "surrogatepass")).cast("H")[1:]


def _dashed(text: str) -> str:
    return re.sub("[^A-Za-z0-9]", "-", "".join(map(chr, _units(text))))


def _slug(path: str) -> str:
    if len(dashed := _dashed(path)) <= _LONGEST:
        return dashed
    number = 0
    for unit in _units(path):
        number = (number * 31 + unit) % 2**32
    number, digits = min(number, 2**32 - number), ""
    while number:
        number, digit = divmod(number, 36)
        digits = "0123456789abcdefghijklmnopqrstuvwxyz"[digit] + digits
    return f"{dashed[:_LONGEST]}-{digits or 0}"


def slug_of(working_dir: files.StrPath) -> str:
    return _slug(os.path.realpath(wsl.working_dir("working_dir", working_dir)))


def slug_on(disk: Files, working_dir: str) -> str:
    return _slug(disk.realpath(working_dir))


def shares_slug(one: str, other: str) -> bool:
    """Whether the CLI keeps the sessions of two real paths in one folder."""
    return _slug(one) == _slug(other)


def describe_project(folder: Path) -> StoredProject:
    found = sorted(transcripts(folder), reverse=True)
    # A slug loses punctuation, but a transcript records the directory itself.
    recorded = (session.working_dir for session in islice(describe_each(found), _SESSIONS_ASKED))
    known = next((path for path in recorded if path and _slug(str(path)) == folder.name), None)
    root, rest = _split_root(folder.name)
    known = known or _search(root, rest)
    return StoredProject(
        slug=folder.name,
        path=folder,
        working_dir=known or root.joinpath(*rest.split("-")),
        verified=known is not None and os.path.isdir(known),
        session_count=len(found),
        modified=files.modified(found[0][3] if found else folder.stat()),
    )


def _split_root(slug: str) -> tuple[Path, str]:
    if re.match("[A-Za-z]--", slug):
        return Path(f"{slug[0]}:/"), slug[3:]
    return Path("/"), slug.removeprefix("-")


def _search(folder: Path, rest: str) -> Path | None:
    """The directory below `folder` whose path, with dashes for punctuation, is `rest`."""
    if not rest:
        return folder
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return None
    for name in names:
        dashed = _dashed(name)
        if f"{rest}-".startswith(f"{dashed}-") and os.path.isdir(folder / name):
            found = _search(folder / name, rest[len(dashed) + 1 :])
            if found:
                return found
    return None
