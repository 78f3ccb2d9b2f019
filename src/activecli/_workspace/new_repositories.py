"""The `.git` of a repository that a turn made below the working directory. An undo removes it, unless it changed."""

from __future__ import annotations

import hashlib
import logging
import os
import stat
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from activecli._snapshot.git import read_plain
from activecli._snapshot.listing import is_plain_name
from activecli._snapshot.restore import mode_at
from activecli._workspace import git_view

_log = logging.getLogger("activecli")


def made_among(tops: Iterable[str], is_older: Callable[[str], bool]) -> list[str]:
    """Those that were not just moved there. Git writes these parts once, so they tell a repository's age."""
    return [top for top in tops if not any(is_older(f"{top}.git{part}") for part in ("", "/objects/info", "/hooks"))]


def fingerprint(folder: Path, top: str) -> str:
    """Of the objects, refs and settings of the repository at `top`, a name that ends with a slash. Empty if unknown."""
    store, mode = folder / top / ".git", mode_at(folder, f"{top}.git")
    with suppress(OSError):
        if stat.S_ISDIR(mode):
            inner = (Path(parent) for parent, _, files in os.walk(store / "modules") if "HEAD" in files)
            found = [(sorted(git_view.history(one)), read_plain(one / "config")) for one in (store, *sorted(inner))]
            return hashlib.sha256(ascii(found).encode()).hexdigest()
        if stat.S_ISREG(mode):
            return hashlib.sha256(read_plain(store)).hexdigest()
    return ""


def remove(folder: Path, fingerprints: Mapping[str, str], take_away: Callable[[str], object]) -> None:
    for top, expected in fingerprints.items():
        if not top.endswith("/") or not is_plain_name(top[:-1]) or not mode_at(folder, f"{top}.git"):
            continue
        store = folder / top / ".git"
        if not expected or fingerprint(folder, top) != expected:
            _log.warning("%s is kept, as it has changed since the turn that made it", store)
        else:
            take_away(f"{top}.git")
