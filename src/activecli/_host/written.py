"""The folders that a confined agent was ever let write. A program in one of them may be the agent's."""

from __future__ import annotations

import os
from pathlib import Path

from activecli._host.discovery import augmented_path

known: set[str] = set()
"""Folders of marks that this program has used. Each has a file for each such path, named for its digest."""


def digest(*parts: str | bytes) -> str:
    import hashlib

    return hashlib.sha256(b"\0".join(map(os.fsencode, parts))).hexdigest()[:24]


def safe_path() -> str | None:
    """The augmented `PATH` without such folders, as a project's `.venv/bin` is. `None` if it has none."""
    base = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    usual = os.path.join(os.environ.get("ACTIVECLI_STATE_DIR") or os.path.join(base, "activecli"), "sandbox", "written")
    if not (marks := list(filter(os.path.isdir, {usual, *known.copy()}))):
        return None

    def is_own(folder: str) -> bool:
        steps = (path := Path(folder).absolute(), *path.parents)
        reals = {Path(os.path.realpath(step)) for step in steps}
        names = {digest(str(up)) for real in reals for up in (real, *real.parents)}
        return not any(os.path.lexists(os.path.join(one, name)) for one in marks for name in names)

    folders = augmented_path(os.environ).split(os.pathsep)
    own = list(filter(is_own, folders))
    return None if own == folders else os.pathsep.join(own) or os.defpath
