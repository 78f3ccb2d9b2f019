"""The calls that reach the place's files. Each gives JSON-able data, or bytes."""

from __future__ import annotations

import errno
import os
import stat
from itertools import islice

from activecli._drafts import draft, sweep

_PAGE = 10_000
"""About so many names are in one answer of `walk`."""
_STATUS = "mode", "ino", "dev", "nlink", "uid", "gid", "size", "atime_ns", "mtime_ns", "ctime_ns"


def read(path: str, limit: int, cut: bool) -> bytes:
    """EFBIG stands for a file that is too large, or is no regular file."""
    try:
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return b""
    if not stat.S_ISREG(found.st_mode) or (found.st_size > limit and not cut):
        raise OSError(errno.EFBIG, "refused")
    with open(path, "rb") as file:
        return file.read(min(found.st_size, limit))


def status(path: str, follow: bool) -> list[int] | None:
    try:
        found = os.stat(path, follow_symlinks=follow)
    except (OSError, ValueError):
        return None
    return [getattr(found, f"st_{name}") for name in _STATUS]


def statuses(questions: list[tuple[str, bool]]) -> list[list[int] | None]:
    return [status(*question) for question in questions]


def realpath(path: str) -> str:
    return os.path.realpath(path)


def readlink(path: str) -> str:
    return os.readlink(path)


def can_execute(path: str) -> bool:
    return os.access(path, os.X_OK)


def entries(folder: str) -> dict[str, str]:
    with os.scandir(folder) as found:
        return {
            one.name: "link" if one.is_symlink() else "folder" if one.is_dir() else "file" if one.is_file() else "other"
            for one in found
        }


def walk(pending: list[str], skip: str) -> tuple[list[tuple[str, list[str]]], list[str]]:
    """The next folders of a tree with the names of their files, and the folders that then remain."""
    visited: list[tuple[str, list[str]]] = []
    room = _PAGE
    while pending and room > 0:
        for folder, inner, files in islice(os.walk(pending.pop(), onerror=_raise_if_shortage), 1):
            visited.append((folder, files))
            paths = [os.path.join(folder, name) for name in reversed(inner) if name != skip]
            pending += [path for path in paths if not os.path.islink(path)]
            room -= len(files) + 10
    return visited, pending


def _raise_if_shortage(error: OSError) -> None:
    if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
        raise error


def locate(folder: str, programs: list[str]) -> tuple[bool, int | None]:
    """Whether a folder exists, and the index of the first program that can be run from it."""
    paths = (os.path.join(folder, program) for program in programs)
    found = (index for index, path in enumerate(paths) if os.path.isfile(path) and can_execute(path))
    return os.path.isdir(folder), next(found, None)


def glob(folder: str, pattern: str, limit: int) -> list[str]:
    from glob import escape, iglob

    above = "" if os.path.isabs(pattern) else os.path.join(folder, "")
    return [path[len(above) :] for path in islice(iglob(escape(above) + pattern), limit)]


def free_port() -> int:
    import socket

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def put(path: str, replace: bool, data: bytes = b"") -> bool:
    """Write a private file, whole or not at all. False if it exists and is to stay."""
    sweep(folder := _made(os.path.dirname(path)))
    with draft(folder) as new:
        with open(new, "wb") as file:
            file.write(data)
        try:
            (os.replace if replace else os.link)(new, path)
        except FileExistsError:
            return False
    return True


def _made(folder: str) -> str:
    """`os.makedirs` would make only the last folder private."""
    if not os.path.lexists(folder):
        _made(os.path.dirname(folder))
        os.makedirs(folder, 0o700, exist_ok=True)
    return folder


CALLS = read, statuses, realpath, readlink, can_execute, entries, walk, locate, glob, free_port, put
