"""What a command's copy has in the state folder's `copies`, all named after it.

- `NAME/NAME` is the checkout.
- `NAME.store` has the snapshots' objects, `note.json`, `start.json` once the copy is whole, `applied.json` after an
  `apply()`, and `discarded`. The note's version is that of all.
- `NAME.held.TAG` exists for each program that has the copy open. `NAME.held.dropped-*` is one that forgot to close it.
- `NAME.child.OTHER` exists while `OTHER` is a copy of this copy, and so needs it for `apply()`.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from activecli._snapshot.git import SnapshotError
from activecli._snapshot.store import Entry
from activecli._workspace import git_view
from activecli._workspace.checkout import Start
from activecli._workspace.state import is_orphan, remove_tree, state_folder, write_whole

VERSION = 1
NAME = re.compile(r"activecli-copy-[0-9a-f]{16}")

_T = TypeVar("_T")


class Note(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    origin: str
    place: str
    """Where the working directory is in the checkout."""
    root: str
    common_dir: str


def copies_folder() -> Path:
    return state_folder() / "copies"


class CopyFiles:
    def __init__(self, name: str, folder: Path | None = None) -> None:
        self.name, self.folder = name, folder or copies_folder()
        self.path, self.store = self.folder / name / name, self.folder / f"{name}.store"
        self._start, self.discarded = self.store / "start.json", self.store / "discarded"

    @property
    def is_whole(self) -> bool:
        return self._start.exists() and os.path.lexists(self.path)

    def note(self) -> Note:
        note = _read(self.store / "note.json", Note)
        if note.version > VERSION:
            raise SnapshotError(f"It has version {note.version}, and the newest known is {VERSION}: upgrade activecli.")
        return note

    def start(self) -> Start:
        return _read(self._start, Start)

    def applied(self) -> dict[str, Entry | None]:
        """What each file was when it was last brought over."""
        path = self.store / "applied.json"
        return _read(path, dict[str, Entry | None]) if path.exists() else {}

    def write(self, name: str, value: object) -> None:
        """This uses `json`, which can write a name that is not Unicode."""
        write_whole(self.store / f"{name}.json", json.dumps(msgspec.to_builtins(value, enc_hook=str)).encode())

    def parent(self, note: Note) -> CopyFiles | None:
        """The copy of which this is a copy."""
        inside = Path(note.root).relative_to(self.folder).parts if Path(note.root).is_relative_to(self.folder) else ()
        return CopyFiles(inside[0], self.folder) if inside and NAME.fullmatch(inside[0]) else None

    def marker(self, kind: str, other: str) -> Path:
        return self.folder / f"{self.name}.{kind}.{other}"

    def is_held(self) -> bool:
        return any(not is_stale(path) for path in self.folder.glob(f"{self.name}.held.*"))

    def has_children(self) -> bool:
        return any(self.folder.glob(f"{self.name}.child.*"))

    def strays(self) -> list[str]:
        """What the agent has put beside the checkout, or has moved that to."""
        return sorted(path.name for path in self.path.parent.glob("*") if path != self.path)

    def remove(self) -> bool:
        """False if a program has taken the copy up meanwhile. One does so by its marker first, and then looks."""
        with suppress(FileNotFoundError):
            self._start.rename(aside := self._start.with_suffix(".old"))
            if self.is_held():
                aside.rename(self._start)
                return False
        remove_tree(self.path.parent)
        markers = list(self.folder.glob(f"{self.name}.child.*"))
        with suppress(SnapshotError, OSError):
            note = self.note()
            git_view.unlink(Path(note.common_dir, "worktrees", self.name))
            markers += [parent.marker("child", self.name)] if (parent := self.parent(note)) else []
        for marker in markers:
            marker.unlink(missing_ok=True)
        remove_tree(self.store)
        return True


def is_stale(marker: Path) -> bool:
    return ".held.dropped-" in marker.name or is_orphan(marker)


def abandoned() -> Iterator[tuple[CopyFiles, Path]]:
    """Each copy that a program left open, with the marker that says so."""
    for marker in filter(is_stale, sorted(copies_folder().glob("*.held.*"))):
        if NAME.fullmatch(name := marker.name.partition(".")[0]):
            yield CopyFiles(name), marker


def emptied() -> Iterator[CopyFiles]:
    """Each copy whose checkout somebody has deleted."""
    for store in copies_folder().glob("*.store"):
        if NAME.fullmatch(store.stem) and not os.path.lexists((files := CopyFiles(store.stem)).path):
            yield files


def _read(path: Path, kind: type[_T]) -> _T:
    try:
        return msgspec.convert(json.loads(path.read_bytes()), kind, dec_hook=_as_path)
    except (ValueError, msgspec.ValidationError) as error:
        raise SnapshotError(f"{path} is damaged: {error}") from None


def _as_path(kind: type, value: Any) -> Path:
    return Path(value)
