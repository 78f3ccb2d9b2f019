"""The folder as it was before a saved conversation's first turn, from which another program's `diff()` starts.

Beside that turn's saved record, `ID.contents` is a hard link to a mirror's content, which only grows, and
`ID.beginning` says where each file is in it.
"""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec

from activecli._snapshot.store import Entry
from activecli._workspace import records
from activecli._workspace.contents import Place, read_at
from activecli._workspace.mirror import Mirror, Past
from activecli._workspace.state import write_whole
from activecli.errors import CheckpointError

VERSION = 1
MAX_BYTES = 4 << 30


class _Index(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    files: dict[str, Entry]
    places: dict[str, Place]
    left_out: set[str]


class Beginning:
    def __init__(self, index: _Index, contents: Path) -> None:
        self._index, self._contents = index, contents

    def files(self, names: Collection[str]) -> dict[str, Entry | None]:
        """What each of these was. One that was left out is not known, and is not among them."""
        left_out = self._index.left_out
        folders = tuple(name for name in left_out if name.endswith("/"))
        unknown = {name for name in names if name in left_out or name.startswith(folders)} - self._index.files.keys()
        return {name: self._index.files.get(name) for name in names if name not in unknown}

    def read(self, blob: str) -> bytes:
        try:
            return read_at(self._contents, self._index.places[blob])
        except (KeyError, zlib.error) as error:
            raise CheckpointError(f"{self._contents} is damaged: {error}.") from None


def keep(checkpoint: str, mirror: Mirror, past: Past, left_out: set[str]) -> None:
    """`past` was marked before that turn. Another thread may be updating the mirror."""
    index, contents = _paths(checkpoint)
    if index.exists() or not records.saved_path(checkpoint).exists() or not mirror.contents.path.exists():
        return
    then = mirror.files.copy() | past.files.copy()  # In this order, as a change is noted in the past first.
    files = {name: entry for name, entry in then.items() if entry}
    places = {entry.blob: mirror.contents.place(entry.blob) for entry in files.values()}
    _make_room()
    records.link(mirror.contents.path, contents)
    fields = msgspec.to_builtins(_Index(files=files, places=places, left_out=left_out))
    write_whole(index, json.dumps(fields).encode())  # A name may not be Unicode.


def load(checkpoint: str) -> Beginning | None:
    index, contents = _paths(checkpoint)
    if not (index.is_file() and contents.is_file()):
        return None
    try:
        fields = json.loads(index.read_bytes())
        records.check_version(fields, VERSION)
        return Beginning(msgspec.convert(fields, _Index), contents)
    except (ValueError, msgspec.ValidationError) as error:
        raise CheckpointError(f"{index} is damaged: {error}.") from None


def _make_room() -> None:
    """Remove those that were last saved or loaded longest ago, while all take more than `MAX_BYTES`."""
    found = []
    for path in records.saved_path("").parent.glob("*.beginning"):
        with suppress(OSError):
            found.append((path.stat(), path.with_suffix(".contents").stat(), path))
    size, counted = 0, set()
    for index, contents, path in sorted(found, key=lambda one: -one[0].st_mtime):
        size += index.st_size + contents.st_size * (contents.st_ino not in counted)
        counted.add(contents.st_ino)
        if size > MAX_BYTES:
            with suppress(OSError):
                os.unlink(path)
                os.unlink(path.with_suffix(".contents"))


def _paths(checkpoint: str) -> tuple[Path, Path]:
    return records.saved_path(checkpoint, ".beginning"), records.saved_path(checkpoint, ".contents")
