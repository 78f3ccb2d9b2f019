"""Turns some files of a folder from one known state into another, or changes nothing.

Each file is replaced in one step, and one that is already as wanted is no conflict. So a kill leaves every file in one
of the two states, and the same call then finishes the work.
"""

from __future__ import annotations

import os
import stat
import sys
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from activecli._snapshot.blobs import read_blob
from activecli._snapshot.git import SnapshotError
from activecli._snapshot.listing import OWN_PREFIX, is_plain_name
from activecli._snapshot.store import Entry, Stamp, stamp

Steps = Mapping[str, tuple[Entry | None, Entry | None]]
"""For each file, what it is expected to be and what it is to become. `None` is no file."""


class RestoreConflictError(SnapshotError):
    """Files are not as they were expected to be."""

    paths: tuple[str, ...] = ()


def restore(
    folder: Path,
    steps: Steps,
    read: Callable[[Sequence[str]], Iterable[bytes]],
    *,
    folders: Mapping[str, int | None] | None = None,
    staging: Callable[[Collection[Path]], AbstractContextManager[object]] = nullcontext,
    check: Callable[[], object] = bool,
    keep: Callable[[list[str]], object] = len,
) -> None:
    """Take the steps. `read` gives the content of blobs, and `check` may raise until the first file is touched.

    Of `folders`, those with a mode are made if they are missing, and the others removed if they are empty.
    `staging` is told of the temporary files before they exist, and `keep` of the files that are about to be lost.
    """
    folders = folders or {}
    if not all(is_plain_name(name) for name in (*steps, *(name.removesuffix("/") for name in folders))):
        raise SnapshotError("The name of a file leads out of the folder.")
    seen = {name: _stamp(folder, name) for name in steps}
    todo = _remaining(folder, steps, check)
    coming = {name: wanted for name in todo if (wanted := steps[name][1])}
    for name in todo:
        if not os.access(place := _nearest_folder(folder, name), os.W_OK | os.X_OK):
            raise SnapshotError(f"Nothing was changed, as {place} is read-only.")
    token = OWN_PREFIX + uuid.uuid4().hex[:12]
    staged = {name: _nearest_folder(folder, name) / f"{token}.{number}" for number, name in enumerate(coming)}
    with staging(staged.values()):
        try:
            # All are written first, so that a full disk changes nothing.
            for name, content in zip(coming, read([entry.blob for entry in coming.values()]), strict=True):
                check()
                _write(staged[name], coming[name].mode, content, _status(folder, name))
            keep([name for name in todo if seen[name] and _stamp(folder, name)])
            _refuse([name for name in todo if _stamp(folder, name) != seen[name]])
            # What is in nothing's way comes before anything goes, so a moved file is on the disk at every moment.
            going = {name.casefold() for name, mode in folders.items() if mode is None}  # Case may not count.
            early = [name for name in staged if going.isdisjoint(f"{x}/".casefold() for x in _parents(name))]
            _arrange(folder, {x: mode for x, mode in folders.items() if mode is not None and x.casefold() not in going})
            for name in (name for name in early if is_free(folder, name)):
                staged[name].replace(folder / name)
                del staged[name]
            for name in (name for name in todo if name not in coming):
                (folder / name).unlink()
            _arrange(folder, folders)
            for name, path in staged.items():
                if (status := _status(folder, name)) and stat.S_ISDIR(status.st_mode):
                    for empty, _, _ in os.walk(folder / name, topdown=False):
                        os.rmdir(empty)
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                path.replace(folder / name)
        finally:
            for path in staged.values():
                with suppress(FileNotFoundError, NotADirectoryError):
                    path.unlink()


def mode_at(folder: Path, name: str) -> int:
    """The mode of what has this name, or 0 if nothing has."""
    return status.st_mode if (status := _status(folder, name)) else 0


def _remaining(folder: Path, steps: Steps, check: Callable[[], object]) -> list[str]:
    """The files that are not yet as wanted. Raises if one is not as expected either, or something is in its way."""
    todo, conflicts = [], []
    leaving = {name for name, (_, wanted) in steps.items() if wanted is None}
    needed = {parent for name in steps.keys() - leaving for parent in _parents(name)}
    # Where a file system ignores case, the file that is to be `A` seems to be there while `a` is.
    aliases = {(name.casefold(), found) for name in leaving if (found := _stamp(folder, name))}
    for name, (expected, wanted) in steps.items():
        check()
        is_alias = expected is None and name not in leaving and (name.casefold(), _stamp(folder, name)) in aliases
        mode, present = 0 if is_alias else mode_at(folder, name), None
        if stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            present = Entry(mode, read_blob(f"{folder}/{name}", mode, like=expected or wanted))
            blocked = False
        elif stat.S_ISDIR(mode):
            blocked = name not in needed if wanted is None else _has_other_files(folder, name, leaving)
        else:
            obstacles = (x for x in _parents(name) if (kind := mode_at(folder, x)) and not stat.S_ISDIR(kind))
            blocked = bool(mode) or any(x not in (steps if wanted is None else leaving) for x in obstacles)
        if blocked or present not in (expected, wanted):
            conflicts.append(name)
        elif present != wanted:
            todo.append(name)
    _refuse(conflicts)
    return todo


def is_free(folder: Path, name: str) -> bool:
    """Whether nothing has this name, and the folder for it is there."""
    return not mode_at(folder, name) and _nearest_folder(folder, name) == (folder / name).parent


def _refuse(conflicts: list[str]) -> None:
    if conflicts:
        raise RestoreConflictError("Files have changed since.", paths=tuple(sorted(conflicts)))


def _arrange(folder: Path, folders: Mapping[str, int | None]) -> None:
    names = sorted(folders)
    for name in reversed(names):
        if folders[name] is None and stat.S_ISDIR(mode_at(folder, name.removesuffix("/"))):
            with suppress(OSError):
                (folder / name).rmdir()
    for name in names:
        if (mode := folders[name]) is not None and _nearest_folder(folder, name[:-1]) == (folder / name).parent:
            with suppress(OSError):
                (folder / name).mkdir(0o700)
                (folder / name).chmod(stat.S_IMODE(mode) | stat.S_IRWXU)


def _parents(name: str) -> list[str]:
    """The folders that lead to a name, outermost first."""
    return [name[:end] for end, letter in enumerate(name) if letter == "/"]


def _nearest_folder(folder: Path, name: str) -> Path:
    """The last of the folders on the way to a name that exists. No link is followed."""
    for part in name.split("/")[:-1]:
        if (folder / part).is_symlink() or not (folder / part).is_dir():
            break
        folder /= part
    return folder


def _status(folder: Path, name: str) -> os.stat_result | None:
    with suppress(FileNotFoundError):
        if _nearest_folder(folder, name) == (folder / name).parent:
            return (folder / name).lstat()
    return None


def _stamp(folder: Path, name: str) -> Stamp | None:
    """A folder has none, as staging changes it."""
    status = _status(folder, name)
    return stamp(status) if status and not stat.S_ISDIR(status.st_mode) else None


def _has_other_files(folder: Path, name: str, leaving: Collection[str]) -> bool:
    for parent, folders, files in os.walk(folder / name):
        inside = (*files, *(one for one in folders if os.path.islink(os.path.join(parent, one))))
        if any(Path(parent, one).relative_to(folder).as_posix() not in leaving for one in inside):
            return True
    return False


def _write(path: Path, mode: int, content: bytes, replaced: os.stat_result | None) -> None:
    if stat.S_ISLNK(mode):
        path.symlink_to(os.fsdecode(content))
        return
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)
    if sys.platform != "win32" and replaced is not None:
        with suppress(OSError):
            os.chown(path, replaced.st_uid, replaced.st_gid)
    path.chmod(stat.S_IMODE(mode))
