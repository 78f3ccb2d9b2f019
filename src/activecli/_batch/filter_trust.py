"""Tells the user's git filters from those that an agent has set.

A patch for a checkout with a filter, such as LFS, can only be made by running that filter. But `git config` in a
worktree writes the settings of the whole repository, and with `--global` those of every repository. So each job has a
file that lists the filters from before its agent began. While it runs, no other filter that its repository sees is
trusted anywhere. If it ends with new ones set, the file stays to refuse those.
"""

from __future__ import annotations

import hashlib
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from activecli import _drafts
from activecli._snapshot.conversion import programs
from activecli._snapshot.git import Git, SnapshotError, read_plain
from activecli._snapshot.repository import Repository, read_all_settings

_log = logging.getLogger("activecli")


class _Filters(msgspec.Struct, kw_only=True):
    """Digests of settings, as a command may hold a secret."""

    version: int = 1
    repository: str
    root: bytes | None = None
    """The checkout of a job that has not ended."""
    before: set[str] | None = None
    refused: set[str] = set()

    def distrusted(self, settings: set[str], repository: str, seen_in: Callable[[str], set[str]]) -> set[str]:
        """Those of a repository's settings that this job's agent may have made."""
        if self.before is None:
            return settings & self.refused
        new = settings - self.before
        if not new or repository == self.repository:
            return new
        try:
            return set() if self.root is None else new & seen_in(os.fsdecode(self.root))
        except SnapshotError:  # That repository's settings are damaged, so any of these may be among them.
            return new


def begin(git: Git, folder: Path, name: str, repository: Repository) -> dict[str, str]:
    """Write a job's file, and return the settings that name a program and are the user's own."""
    found = programs(repository.settings)
    keys = {_digest(key, value): key for key, value in found.items()}
    seen_in = cache(lambda root: _seen(git, Path(root), folder))
    own = _Filters(
        repository=_digest("", str(repository.common_dir)),
        root=os.fsencode(repository.root),
        before={*keys, *(seen_in(str(repository.root)) if found else ())},
    )
    for path in _path(folder, name).parent.glob("*.filters") if found else ():
        other = _read(path)
        for digest in sorted(other.distrusted({*keys}, own.repository, seen_in), key=keys.__getitem__) if other else ():
            del found[key := keys.pop(digest)]
            _log.warning(
                "the git setting %s appeared after an earlier job had started. As that job's agent may have made it, "
                "it is not used for a job's diff. If it is your own, delete %s",
                *(key, path),
            )
    _write(_path(folder, name), own)
    return found


def settle(git: Git, folder: Path, name: str, root: Path) -> None:
    """Remove the file of a job whose agent has ended, or note in it the filters that were set meanwhile."""
    path = _path(folder, name)
    with suppress(SnapshotError, OSError):  # The file then stays as it is, which trusts nothing new.
        if (own := _read(path)) is not None and own.before is not None:
            if new := _seen(git, root, folder) - own.before:
                _write(path, _Filters(repository=own.repository, refused=new))
            else:
                path.unlink()


def cancel(folder: Path, name: str) -> None:
    """Remove the file of a job whose agent never began."""
    with suppress(OSError):
        _path(folder, name).unlink()


def sweep(folder: Path) -> None:
    """Remove the files that a kill has left half written."""
    _drafts.sweep(_path(folder, "").parent)


def _seen(git: Git, root: Path, elsewhere: Path) -> set[str]:
    """The programs in a checkout's settings, overridden or not. If it is gone, the user's global ones still count."""
    settings = read_all_settings(git, root if root.exists() else elsewhere)
    return {_digest(key, value) for key, value in settings if programs({key: value})}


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
    with _drafts.draft(path.parent) as draft:
        Path(draft).write_bytes(msgspec.json.encode(filters))
        os.replace(draft, path)
