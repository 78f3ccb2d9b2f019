"""The stored record of one turn: a zip file with `record.json`, and the content of the files that the turn changed.

It needs nothing else, so neither `git gc` nor another record's removal can damage it. An unsaved one is in `live`,
under its program's tag, until no command of that program has the turn. A saved one is in `saved`, under its id.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import time
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import msgspec

from activecli._snapshot.store import Entry
from activecli._workspace import staging, undone
from activecli._workspace.state import is_expired, is_orphan, new_tag, private, remove_tree, state_folder, when_dropped
from activecli.errors import CheckpointError

VERSION = 1

_ID = re.compile(r"[0-9a-f]{32}")
_OPEN_AT_ONCE = 16
_SWEEP_SECONDS = 3600.0
_WITHOUT_FILES = "rewind(files=False) forgets the turn and leaves the files as they are."

_swept: dict[Path, float] = {}
_live: weakref.WeakValueDictionary[str, Held] = weakref.WeakValueDictionary()


class Record(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    files: dict[str, tuple[Entry | None, Entry | None]]
    """Each changed file, before and after the turn."""
    folders: dict[str, int | None] = {}
    """The mode of each folder that the turn removed, and `None` for each that it made."""
    shared: bool = False
    """Whether another command had a turn in the folder meanwhile."""
    first: str | None = None
    """The checkpoint of an earlier turn, to which `at_first` refers."""
    at_first: dict[str, Entry | None] = {}
    """What the changed files were before that turn, where that is not what they were before this one."""
    origins: dict[str, str | None] = {}
    """The changed files that were moved into view, each with its former name if that is known."""
    carried: dict[str, str] = {}
    """The former name of each ignored file or folder, and of each `.git`, that was in a folder that was renamed."""
    repositories: dict[str, str] = {}
    """The fingerprint of each repository that the turn made."""
    contested: list[str] = []
    """The changed files that somebody else changed too, during the turn."""

    def with_origins(self) -> Record:
        """The same turn, with the former names as files that it deleted."""
        left = {origin: (self.files[name][1], None) for name, origin in self.origins.items() if origin}
        return msgspec.structs.replace(self, files=left | self.files)

    def blobs(self) -> set[str]:
        entries = (*(entry for pair in self.files.values() for entry in pair), *self.at_first.values())
        return {entry.blob for entry in entries if entry is not None}


class Held:
    """A checkpoint of this program's. Its unsaved record lasts as long as this object."""

    def __init__(self) -> None:
        self.id, self.path = os.urandom(16).hex(), new_path(".zip")
        when_dropped(self, partial(os.unlink, self.path))
        _live[self.id] = self

    def write(self, record: Record, read: Callable[[str], bytes]) -> None:
        part = self.path.with_suffix(".part")
        try:
            part.touch(0o600)
            with zipfile.ZipFile(part, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                archive.writestr("record.json", json.dumps(msgspec.to_builtins(record)))  # A name may not be Unicode.
                for blob in record.blobs():
                    archive.writestr(blob, read(blob))
            part.replace(self.path)
        finally:
            part.unlink(missing_ok=True)


def new_path(suffix: str) -> Path:
    """A name in the store for something that is not to outlast this program."""
    return private(_folder("live")) / (new_tag() + suffix)


def hold(checkpoint: str) -> Held | None:
    """What keeps an unsaved record. A saved one gets its 30 days anew."""
    if _ID.fullmatch(checkpoint):
        with suppress(OSError):
            for suffix in ".zip", ".beginning", ".contents":
                os.utime(saved_path(checkpoint, suffix))
    return _live.get(checkpoint)


def keep(checkpoint: str) -> None:
    if (held := hold(checkpoint)) is None or not held.path.exists() or (saved := saved_path(checkpoint)).exists():
        return
    link(held.path, saved)


def link(source: Path, saved: Path) -> None:
    """Give a file a name among the saved ones, where it lasts 30 days."""
    private(saved.parent)
    part = new_path(".part")
    try:
        try:
            os.link(source, part)
        except OSError:
            shutil.copy(source, part)
        os.utime(part)
        part.replace(saved)
    finally:
        part.unlink(missing_ok=True)


def keep_patch(patch: str) -> Path:
    """Put a patch where it lasts as long as a saved record."""
    path = private(_folder("saved")) / f"{os.urandom(4).hex()}.patch"
    path.touch(0o600, exist_ok=False)
    path.write_bytes(patch.encode())
    return path


def load(checkpoint: str) -> Record:
    with _opened(checkpoint) as archive:
        fields = json.loads(archive.read("record.json"))
        check_version(fields, VERSION)
        return msgspec.convert(fields, Record)


def check_version(fields: object, newest: int) -> None:
    if isinstance(fields, dict) and isinstance(version := fields.get("version"), int) and version > newest:
        raise CheckpointError(f"A checkpoint has version {version}, and the newest known is {newest}: upgrade.")


def read(holders: Mapping[str, str], blobs: Sequence[str]) -> Iterator[bytes]:
    """The content of each blob, from the checkpoint that `holders` names for it."""
    archives: dict[str, zipfile.ZipFile] = {}
    with ExitStack() as stack:
        for blob in blobs:
            if (checkpoint := holders[blob]) not in archives:
                if len(archives) == _OPEN_AT_ONCE:
                    stack.close()
                    archives.clear()
                archives[checkpoint] = stack.enter_context(_opened(checkpoint))
            yield archives[checkpoint].read(blob)


def sweep() -> None:
    """Remove what ended programs have left, and saved records whose time is up. This is done once an hour."""
    live, now = _folder("live"), time.monotonic()
    if live in _swept and now - _swept[live] < _SWEEP_SECONDS:
        return
    _swept[live] = now
    staging.sweep()
    undone.sweep()
    for path in (*filter(is_orphan, live.glob("*")), *filter(is_expired, _folder("saved").glob("*"))):
        remove_tree(path)
        with suppress(OSError):
            path.unlink()


@contextmanager
def _opened(checkpoint: str) -> Iterator[zipfile.ZipFile]:
    held = _live.get(checkpoint)
    paths = [*([held.path] if held else ()), *([saved_path(checkpoint)] if _ID.fullmatch(checkpoint) else ())]
    if (path := next(filter(Path.is_file, paths), None)) is None:
        raise CheckpointError(
            "The changes of one of these turns are not known: the turn was cut off before they were recorded, or its "
            f"checkpoint is on another machine, or was last saved or loaded over 30 days ago. {_WITHOUT_FILES}"
        )
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, msgspec.ValidationError) as error:
        raise CheckpointError(f"A checkpoint in {path.parent} is damaged: {error}. {_WITHOUT_FILES}") from None


def saved_path(checkpoint: str, suffix: str = ".zip") -> Path:
    return _folder("saved") / f"{checkpoint}{suffix}"


def _folder(name: str) -> Path:
    return state_folder() / "checkpoints" / name
