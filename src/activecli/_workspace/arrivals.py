"""Tells the files that a turn moved into view from those that it made. One of the first may be the user's only copy."""

from __future__ import annotations

import heapq
import os
import posixpath
import re
import shlex
import stat
import struct
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from activecli._snapshot.listing import is_plain_name
from activecli._snapshot.restore import Steps, is_free, mode_at

_MOST_WATCHED = 2000
_MV = re.compile(r"\bmv\s+([^;&|\n]+)")
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800


class Arrivals:
    """Made before a turn, which begins at `start`. `left_out` is what the folder has and no checkpoint holds."""

    def __init__(self, folder: Path, left_out: set[str], start: int) -> None:
        self._root, self._start = f"{folder}/", start
        self.left_out = left_out
        watched = heapq.nsmallest(_MOST_WATCHED, left_out, key=lambda x: ("__pycache__" in x, x.count("/")))
        self._watched = {name: status for name in watched if (status := self._status(name))}

    def origins(
        self, files: Steps, inodes: Collection[int], commands: Iterable[str], is_by_command: Callable[[str], bool]
    ) -> dict[str, str | None]:
        """The former name of each changed file that came from out of view, or `None` where that is not known.

        `inodes` are those that the changed files had before the turn, and `commands` those that the turn ran.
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
        # A file that was copied and deleted, or moved and rewritten, is a new file. At best its size, its name or the
        # command shows which. Otherwise it may be any that a command wrote.
        moves = {x: self._made_at(x, to, made) for x, to in self._moves(commands) if x not in found.values()}
        suspects = {name for names in moves.values() for name in names}
        for origin in gone.keys() - found.values():
            old, base = gone[origin], Path(origin).name
            if not stat.S_ISREG(old.st_mode) or not old.st_size or self._status(origin) or base.endswith(".pyc"):
                continue
            alike = [name for name, size in made.items() if size == old.st_size or base in Path(name).name]
            suspects.update(alike or moves.get(origin) or filter(is_by_command, made))
        return found | dict.fromkeys(suspects)

    def _moves(self, commands: Iterable[str]) -> Iterator[tuple[str, str]]:
        """The source and the target of each `mv` that names something which was left out, or is inside that."""
        folders = tuple(name for name in self.left_out if name.endswith("/"))
        for arguments in (arguments for command in commands for arguments in _MV.findall(command)):
            with suppress(ValueError):
                words = (word for word in shlex.split(arguments) if not word.startswith("-"))
                *sources, target = (posixpath.normpath(word.removeprefix(self._root)) for word in words)
                yield from ((x, target) for x in sources if x in self.left_out or f"{x}/".startswith(folders))

    @staticmethod
    def _made_at(source: str, target: str, made: Collection[str]) -> list[str]:
        """Those of the made files that are the target of a move, or its source's namesake in that folder."""
        inside = posixpath.normpath(f"{target}/{Path(source).name}")
        return [name for name in made if name in (target, inside) or name.startswith(f"{inside}/")]

    def carried(self, left_out: set[str]) -> dict[str, str]:
        """The former name of each thing that is still left out, but went along with a folder that was renamed."""
        places = {_inode(status): name for name, status in self._watched.items()}
        found = ((name, places.get(_inode(self._status(name)))) for name in left_out - self.left_out)
        return {name: old for name, old in found if old and Path(old).name == Path(name).name and self.is_older(name)}

    def folder_modes(self, origins: Iterable[str | None]) -> dict[str, int]:
        """The mode of each watched folder out of which one of these came."""
        above = {name[: end + 1] for name in origins if name for end, letter in enumerate(name) if letter == "/"}
        return {name: self._watched[name].st_mode for name in above & self._watched.keys()}

    def is_older(self, name: str) -> bool:
        """Whether a file is older than the turn. Without a time of birth, that of its last write is used."""
        if (status := self._status(name)) is None:
            return False
        born = birth(self._root + name) or status.st_mtime_ns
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


def birth(path: str) -> int | None:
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
