"""A place's side of the `Files` methods that session stores use. Each path is resolved there, and never here."""

from __future__ import annotations

import errno
import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO

from activecli._files import StrPath
from activecli._places.files import PlaceFiles

_MOST_READ = 1 << 28
"""Bytes of one file. An agent can make a file of any size, with no line break, at no cost."""
_PIECE = 1 << 20


class Changes(PlaceFiles):
    @property
    def platform(self) -> str:
        return "linux"

    def open(self, path: StrPath, buffer: int = _PIECE) -> BinaryIO:
        reader = _Reader(partial(self._call, bytes, "read_at", os.fspath(path)))
        return io.BufferedReader(reader, buffer or io.DEFAULT_BUFFER_SIZE)

    def put(self, path: StrPath, chunks: Iterable[bytes], *, replace: bool) -> bool:
        return bool(self._call(bool, "put", os.fspath(path), replace, data=b"".join(chunks)))

    def append(self, path: StrPath, data: bytes) -> None:
        self._call(None, "append", os.fspath(path), data=data)

    def hard_link(self, path: StrPath, other: StrPath) -> None:
        self._call(None, "hard_link", os.fspath(path), os.fspath(other))

    def remove(self, path: StrPath) -> None:
        self._call(None, "remove", os.fspath(path))

    @contextmanager
    def lock(self, path: StrPath) -> Iterator[bool]:
        link = self._links.take()
        try:
            yield link.call(bool, "lock", os.fspath(path), give_up=self._give_up)
        finally:
            link.close()


class _Reader(io.RawIOBase):
    def __init__(self, read_at: Callable[..., bytes]) -> None:
        self._read_at, self._at, self._left = read_at, 0, _MOST_READ

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            raise io.UnsupportedOperation("the end is not known")
        self._at = offset + (self._at if whence == os.SEEK_CUR else 0)
        return self._at

    def readall(self) -> bytes:
        return b"".join(iter(partial(self.read, _PIECE), b""))

    def readinto(self, buffer: Any) -> int:
        size = min(len(buffer), _PIECE)
        data = self._read_at(self._at, size, limit=size)[:size]
        self._at, self._left = self._at + len(data), self._left - len(data)
        if self._left < 0:
            raise OSError(errno.EFBIG, f"It has more than {_MOST_READ >> 20} MiB")
        buffer[: len(data)] = data
        return len(data)
