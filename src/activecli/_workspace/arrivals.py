"""Tells the files that a turn moved into view from those that it made. One of the first may be the user's only copy."""

from __future__ import annotations

import heapq
import os
import stat
import struct
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from activecli._snapshot.listing import is_plain_name
from activecli._snapshot.restore import Steps, is_free, mode_at

_MOST_WATCHED = 2000
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800


class Arrivals:
    """Made before a turn, which begins at `start`. `left_out` is what the folder has and no checkpoint holds."""

    def __init__(self, folder: Path, left_out: set[str], start: int) -> None:
        self._root, self._start = f"{folder}/", start
        self._left_out = left_out
        watched = heapq.nsmallest(_MOST_WATCHED, left_out, key=lambda x: ("__pycache__" in x, x.count("/")))
        self._watched = {name: status for name in watched if (status := self._status(name))}

    def origins(self, files: Steps, inodes: Collection[int]) -> dict[str, str | None]:
        """The former name of each changed file that came from out of view, or `None` where that is not known.

        `inodes` are those that the changed files had before the turn.
        """
        if not files:
            return {}
        gone = {name: old for name, old in self._watched.items() if _inode(self._status(name)) != _inode(old)}
        places = {_inode(old): name for name, old in gone.items()}
        held = {old.blob for old, _ in files.values() if old}
        found: dict[str, str | None] = {}
        made: dict[str, int] = {}
        for name, (_, new) in files.items():
            if new is None or (status := self._status(name)) is None:
                continue
            if places and (origin := self._origin(name, places)):
                found[name] = origin
            elif new.blob in held:
                continue
            elif not self.is_older(name):
                made[name] = status.st_size
            elif status.st_ino not in inodes and status.st_nlink == 1:
                found[name] = None
        # A file that was copied and deleted, or moved and rewritten, has only its size or its name to show for it.
        lost = [x for x in gone.keys() - found.values() if stat.S_ISREG(gone[x].st_mode) and self._status(x) is None]
        sizes, names = {gone[x].st_size for x in lost} - {0}, {Path(x).name for x in lost}
        alike = (x for x, size in made.items() if size in sizes or any(name in Path(x).name for name in names))
        return found | dict.fromkeys(alike)

    def carried(self, left_out: set[str]) -> dict[str, str]:
        """The former name of each thing that is still left out, but went along with a folder that was renamed."""
        places = {_inode(status): name for name, status in self._watched.items()}
        found = ((name, places.get(_inode(self._status(name)))) for name in left_out - self._left_out)
        return {name: old for name, old in found if old and Path(old).name == Path(name).name and self.is_older(name)}

    def folder_modes(self, origins: Iterable[str | None]) -> dict[str, int]:
        """The mode of each watched folder out of which one of these came."""
        above = {name[: end + 1] for name in origins if name for end, letter in enumerate(name) if letter == "/"}
        return {name: self._watched[name].st_mode for name in above & self._watched.keys()}

    def is_older(self, name: str) -> bool:
        """Whether a file is older than the turn. Without a time of birth, that of its last write is used."""
        if (status := self._status(name)) is None:
            return False
        born = _birth(self._root + name) or status.st_mtime_ns
        return born + (born % 10**9 == 0) * 2 * 10**9 < self._start  # The clock may count pairs of seconds.

    def _origin(self, name: str, places: dict[tuple[int, int] | None, str]) -> str | None:
        """Where the file was, if it or a folder above it is one of those that are gone."""
        for end in len(name), *(end + 1 for end, letter in enumerate(name) if letter == "/"):
            place = places.get(_inode(self._status(name[:end])))
            if place is not None and place.endswith("/") == (end < len(name)) and self.is_older(name[:end]):
                return place + name[end:]
        return None

    def _status(self, name: str) -> os.stat_result | None:
        with suppress(OSError):
            return os.lstat(self._root + name.removesuffix("/"))
        return None


def carry_back(folder: Path, carried: Mapping[str, str]) -> None:
    """Nothing is replaced: what has no free place to go to stays where it is."""
    for name, origin in ((name.removesuffix("/"), origin.removesuffix("/")) for name, origin in carried.items()):
        is_inside = all(is_plain_name(x.removesuffix("/.git")) for x in (name, origin))
        if is_inside and mode_at(folder, name) and is_free(folder, origin):
            (folder / name).rename(folder / origin)


def _inode(status: os.stat_result | None) -> tuple[int, int] | None:
    return status and (status.st_dev, status.st_ino)


def _birth(path: str) -> int | None:
    """Only Linux has a time of birth that no program can set or hand on, and Python does not read it."""
    if (statx := _statx()) is None:
        return None
    import ctypes

    answer = ctypes.create_string_buffer(256)
    if statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, answer) != 0:
        return None
    mask, seconds, nanoseconds = struct.unpack_from("=I76xqI", answer)
    return seconds * 10**9 + nanoseconds if mask & _STATX_BTIME else None


@cache
def _statx() -> Callable[..., Any] | None:
    with suppress(ImportError, OSError):
        import ctypes

        return getattr(ctypes.CDLL(None), "statx", None) if sys.platform == "linux" else None
    return None
