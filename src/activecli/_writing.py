"""Writes into a CLI's store on this machine, for `LocalFiles`."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from activecli import _drafts


def put(path: str, chunks: Iterable[bytes], *, replace: bool) -> bool:
    _drafts.sweep(folder := _made(os.path.dirname(path)))
    with _drafts.draft(folder) as draft:
        with open(draft, "wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        try:
            (os.replace if replace else os.link)(draft, path)
        except FileExistsError:
            return False
    return True


def append(path: str, data: bytes) -> None:
    with open(path, "ab", opener=lambda name, flags: os.open(name, flags & ~os.O_CREAT)) as file:
        file.write(data)


def hard_link(path: str, other: str) -> None:
    _made(os.path.dirname(other))
    os.link(path, other)


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(path) if os.path.isdir(path) and not os.path.islink(path) else os.unlink(path)


@contextmanager
def lock(path: str) -> Iterator[bool]:
    if sys.platform == "win32":
        yield False
        return
    import fcntl

    _made(os.path.dirname(path))
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        locked = False
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            locked = True
        yield locked
    finally:
        os.close(descriptor)


def _made(folder: str) -> str:
    """`os.makedirs` would make only the last folder private."""
    if not os.path.lexists(folder):
        _made(os.path.dirname(folder))
        os.makedirs(folder, 0o700, exist_ok=True)
    return folder
