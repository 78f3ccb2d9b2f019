"""Reads a file as git would name it, a piece at a time and without starting git."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Callable

from activecli._snapshot.store import Entry

_PIECE = 1 << 20
# The file may have become a link or a FIFO since it was listed.
_FLAGS = os.O_RDONLY | sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))


def read_blob(path: str, mode: int, take: Callable[[bytes], object] = len, like: Entry | None = None) -> str:
    """The id of a file's or a link's content, which `take` is given. It is SHA-1, unless that of `like` is not."""
    digest = hashlib.sha256() if like is not None and len(like.blob) == 64 else hashlib.sha1(usedforsecurity=False)
    if stat.S_ISLNK(mode):
        take(target := os.fsencode(os.readlink(path)))
        digest.update(b"blob %d\0%s" % (len(target), target))
        return digest.hexdigest()
    descriptor = os.open(path, _FLAGS)
    try:
        status = os.fstat(descriptor)
        digest.update(b"blob %d\0" % status.st_size)
        left = status.st_size if stat.S_ISREG(status.st_mode) else 0  # A log may grow as fast as it is read.
        while left and (piece := os.read(descriptor, min(left, _PIECE))):
            left -= len(piece)
            digest.update(piece)
            take(piece)
    finally:
        os.close(descriptor)
    return digest.hexdigest()
