"""Keeps what an undo overwrites or deletes, as plain files: some of it may be the user's work."""

from __future__ import annotations

import logging
import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from activecli._workspace.state import is_expired, private, remove_tree, state_folder

MAX_BYTES = 2 << 30

_log = logging.getLogger("activecli")


class Undone:
    """What one undo takes out of `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._home = _store() / f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(4).hex()}"

    def copy(self, names: Iterable[str]) -> None:
        for name in names:
            shutil.copy2(self._folder / name, self._place(name), follow_symlinks=False)

    def move(self, name: str) -> None:
        shutil.move(self._folder / name, self._place(name))

    def _place(self, name: str) -> Path:
        if not self._home.exists():
            sweep()
            private(self._home)
            _log.info("what the undo overwrites or deletes in %s is kept in %s", self._folder, self._home)
        (path := self._home / name).parent.mkdir(parents=True, exist_ok=True)
        return path


def sweep() -> None:
    """Remove what is 30 days old, and the oldest of the rest while they exceed `MAX_BYTES`, but not the latest."""
    size = 0
    for newer, home in enumerate(sorted(_store().glob("*"), reverse=True)):
        for path in (Path(parent, name) for parent, _, files in os.walk(home) for name in files):
            with suppress(OSError):
                size += path.lstat().st_size
        if (newer and size > MAX_BYTES) or is_expired(home):
            remove_tree(home)


def _store() -> Path:
    return state_folder() / "checkpoints" / "undone"
