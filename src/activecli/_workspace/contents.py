"""The content that a folder's files have had, in one file that only grows."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from activecli._snapshot.blobs import read_blob

_WORTH_PACKING = 512


class Place(NamedTuple):
    offset: int
    pieces: tuple[int, ...]
    """The stored length of each piece, which is negative for one that is not compressed."""


class Contents:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._places: dict[str, Place] = {}
        self.size = 0
        """The bytes that it takes on the disk."""
        path.touch(0o600)

    @contextmanager
    def adding(self, check: Callable[[], object]) -> Iterator[Callable[[str, int], str]]:
        """Gives a function that stores the file with a path and a mode, and returns its blob's id."""
        with self.path.open("r+b") as file:
            file.seek(self.size)

            def add(path: str, mode: int) -> str:
                pieces: list[int] = []

                def take(piece: bytes) -> None:
                    check()
                    small = zlib.compress(piece, 1) if len(piece) > _WORTH_PACKING else piece
                    pieces.append(file.write(small) if len(small) < len(piece) else -file.write(piece))

                try:
                    blob = read_blob(path, mode, take)
                    if blob not in self._places:
                        self._places[blob] = Place(self.size, tuple(pieces))
                        self.size += sum(map(abs, pieces))
                        pieces.clear()
                finally:
                    if pieces:
                        file.seek(self.size)
                return blob

            yield add

    def place(self, blob: str) -> Place:
        return self._places[blob]

    def read(self, blob: str) -> bytes:
        return read_at(self.path, self._places[blob])


def read_at(path: Path, place: Place) -> bytes:
    with path.open("rb") as file:
        file.seek(place.offset)
        return b"".join(zlib.decompress(file.read(n)) if n > 0 else file.read(-n) for n in place.pieces)
