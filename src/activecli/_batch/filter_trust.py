"""Tells the user's git filters from those that an agent has set.

A patch for a checkout with a filter, such as LFS, can only be made by running that filter. But `git config` in a
worktree writes the settings of the whole repository. So each job has a file that lists the filters from before its
agent began, and no other is trusted while it runs. If it ends with new ones set, the file stays to refuse those.
"""

from __future__ import annotations

import hashlib
import logging
import os
from contextlib import suppress
from pathlib import Path

import msgspec

from activecli._snapshot.conversion import programs
from activecli._snapshot.git import Git, SnapshotError, read_plain
from activecli._snapshot.repository import Repository, read_settings

_log = logging.getLogger("activecli")


class _Filters(msgspec.Struct, kw_only=True):
    """Digests of settings, as a command may hold a secret."""

    version: int = 1
    repository: str
    before: set[str] | None = None
    refused: set[str] = set()

    def distrusts(self, setting: str, repository: str) -> bool:
        if self.before is None:
            return setting in self.refused
        return repository == self.repository and setting not in self.before


def begin(folder: Path, name: str, repository: Repository) -> dict[str, str]:
    """Write a job's file, and return the settings that name a program and are the user's own."""
    found = programs(repository.settings)
    digests = {key: _digest(key, value) for key, value in found.items()}
    own = _Filters(repository=_digest("", str(repository.common_dir)), before=set(digests.values()))
    for path in _path(folder, name).parent.glob("*.filters") if found else ():
        other = _read(path)
        for key in [key for key in found if other and other.distrusts(digests[key], own.repository)]:
            del found[key]
            _log.warning(
                "the git setting %s was made while an agent ran, so it is not used for a job's diff. "
                "If it is your own, delete %s",
                *(key, path),
            )
    _write(_path(folder, name), own)
    return found


def settle(git: Git, folder: Path, name: str, root: Path) -> None:
    """Remove the file of a job whose agent has ended, or note in it the filters that were set meanwhile."""
    path = _path(folder, name)
    with suppress(SnapshotError, OSError):  # The file then stays as it is, which trusts nothing new.
        if (own := _read(path)) is not None and own.before is not None:
            now = programs(read_settings(git, root)) if root.exists() else {}
            if new := {_digest(key, value) for key, value in now.items()} - own.before:
                _write(path, _Filters(repository=own.repository, refused=new))
            else:
                path.unlink()


def cancel(folder: Path, name: str) -> None:
    """Remove the file of a job whose agent never began."""
    with suppress(OSError):
        _path(folder, name).unlink()


def _path(folder: Path, name: str) -> Path:
    """The files are apart from the notes, of which there can be thousands."""
    return folder / "activecli-filters" / f"{name}.filters"


def _digest(key: str, value: str) -> str:
    return hashlib.sha256(os.fsencode(f"{key}\n{value}")).hexdigest()


def _read(path: Path) -> _Filters | None:
    try:
        return msgspec.json.decode(read_plain(path), type=_Filters)
    except msgspec.DecodeError:
        return None


def _write(path: Path, filters: _Filters) -> None:
    path.parent.mkdir(0o700, exist_ok=True)
    (new := path.with_suffix(".new")).write_bytes(msgspec.json.encode(filters))
    new.replace(path)
