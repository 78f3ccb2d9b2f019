"""The calls with which a session store reads long files in the place, and changes them."""

from __future__ import annotations

import errno
import os
import stat
from contextlib import suppress

from activecli._places.far import disk


def _regular(path: str, flags: int) -> int:
    """Opening a named pipe must not wait."""
    descriptor = os.open(path, flags | os.O_NONBLOCK, 0o600)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "It is not a regular file")
    return descriptor


def read_at(path: str, start: int, size: int) -> bytes:
    with open(_regular(path, os.O_RDONLY), "rb") as file:
        file.seek(start)
        return file.read(size)


def append(path: str, data: bytes = b"") -> None:
    with open(_regular(path, os.O_WRONLY | os.O_APPEND), "ab") as file:
        file.write(data)


def hard_link(path: str, other: str) -> None:
    disk._made(os.path.dirname(other))
    os.link(path, other)


def remove(path: str) -> None:
    import shutil

    with suppress(FileNotFoundError):
        shutil.rmtree(path) if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink(path)


def lock(path: str) -> bool:
    """It is held until the supervisor ends."""
    import fcntl

    disk._made(os.path.dirname(path))
    try:
        fcntl.flock(_regular(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


CALLS = read_at, append, hard_link, remove, lock
