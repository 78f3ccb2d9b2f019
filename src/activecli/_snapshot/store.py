"""The store of snapshots: a folder of git objects, with no index, refs or settings."""

from __future__ import annotations

import hashlib
import os
import re
import stat
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal

import msgspec

from activecli._snapshot.conversion import Conversion, Side, is_utf8
from activecli._snapshot.git import Git, Scratch, SnapshotError, lines, quoted, split
from activecli._snapshot.listing import Listing, Scope

Stamp = tuple[int, ...]

_AS_BINARY = {"diff.default.binary": "true"}
_EMPTY_LITERAL = "literal 0\nHcmV?d00001"


class Entry(msgspec.Struct, frozen=True):
    """A file or a symbolic link in a snapshot."""

    mode: int
    blob: str

    @property
    def git_mode(self) -> str:
        """All that a patch can say of the mode."""
        if stat.S_ISLNK(self.mode):
            return "120000"
        return "100755" if self.mode & stat.S_IXUSR and sys.platform != "win32" else "100644"


class Snapshot(msgspec.Struct, frozen=True, kw_only=True):
    """A folder at one moment."""

    files: dict[str, Entry]
    scope: Scope
    left_out: list[str]
    """What was there too, but is ignored or cannot be held. A folder's name ends with a slash."""
    stamps: dict[str, Stamp]
    """While a file has its stamp, it need not be read again."""


class Change(msgspec.Struct, frozen=True, kw_only=True):
    """What happened to one file between two snapshots."""

    path: str
    kind: Literal["added", "modified", "deleted"]
    diff: str
    exact: bool = True
    """False if the user's filter would make `git apply` write other bytes, whatever the patch held."""


class Store:
    """Keeps the content of snapshots in `folder`.

    Content that is in `borrowed`, a repository's folder of objects, is not stored again. That is for snapshots that
    are soon done with, as the repository may prune it. `give_up` is asked during long work.
    """

    def __init__(
        self,
        folder: Path,
        *,
        object_format: str = "sha1",
        borrowed: Path | None = None,
        give_up: Callable[[], bool] = bool,
    ) -> None:
        self._objects, self._format = folder / "objects", object_format
        self.git = Git(folder, give_up)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self._objects / "info").mkdir(parents=True, exist_ok=True)
        if borrowed is not None:
            (self._objects / "info/alternates").write_bytes(lines([quoted(borrowed)]))

    def take(self, folder: Path, since: Snapshot | None = None) -> Snapshot:
        """Snapshot a folder. With `since`, what is ignored is what was then, and only changed files are read."""
        if since is None:
            return self.take_listed(folder, Listing(self.git, folder))
        return self.take_listed(folder, Listing(self.git, folder, since.scope, since.files), since)

    def take_listed(self, folder: Path, listing: Listing, since: Snapshot | None = None) -> Snapshot:
        stamps = {name: stamp(status) for name, status in listing.files.items()}
        files = {name: since.files[name] for name in stamps if since and since.stamps.get(name) == stamps[name]}
        unread = {name: status.st_mode for name, status in listing.files.items() if name not in files}
        with self._scratch() as scratch:
            now = scratch.folder.stat().st_mtime_ns
            files |= _store(scratch, folder, unread)
        # A file that was written in this tick of the file system's clock could change again and keep its stamp.
        settled = {name: stamps[name] for name, status in listing.files.items() if is_settled(status, now)}
        return Snapshot(files=files, scope=listing.scope, left_out=listing.ignored + listing.unfit, stamps=settled)

    def diff(self, old: Snapshot, new: Snapshot, conversion: Conversion | None = None) -> list[Change]:
        """The changes by path. Joined, their diffs are a patch for `git apply`, in a checkout that has `conversion`."""
        sides = [{name: (x.git_mode, x.blob) for name, x in each.files.items()} for each in (old, new)]
        names = sorted(name for name in {*old.files, *new.files} if sides[0].get(name) != sides[1].get(name))
        if not names:
            return []
        before, after = ({name: side[name] for name in names if name in side} for side in sides)
        inexact: set[str] = set()
        if conversion is not None:
            with self._scratch() as scratch:
                inexact = conversion.rewrite(scratch, before, after)
        with self._scratch() as scratch:
            patches = _patches(scratch, before, after)
            if alike := {name: after[name] for name in names if before.get(name) == after.get(name)}:
                patches |= _rewrites(scratch, alike)
        return [
            Change(
                path=name,
                kind="added" if name not in before else "modified" if name in after else "deleted",
                diff=patches[name] if conversion is None else conversion.with_mode(patches[name]),
                exact=name not in inexact,
            )
            for name in names
        ]

    def checked_out_from(self, snapshot: Snapshot, blobs: Mapping[str, str], conversion: Conversion | None) -> set[str]:
        """Those files of a snapshot that git would store as the given blobs."""
        raw = {name: snapshot.files[name].blob for name in blobs}
        if conversion and (other := {name: raw[name] for name in raw if raw[name] != blobs[name]}):
            with self._scratch() as scratch:
                raw |= conversion.stored_forms(scratch, other)
        return {name for name in blobs if raw[name] == blobs[name]}

    def read(self, blobs: Sequence[str]) -> Iterator[bytes]:
        with self._scratch() as scratch:
            yield from scratch.read_blobs(blobs)

    def add(self, content: bytes) -> str:
        """Store one blob without starting git, and return its id."""
        header = b"blob %d\0" % len(content)
        (digest := hashlib.new(self._format, header)).update(content)
        blob, packer = digest.hexdigest(), zlib.compressobj(0)
        if not (path := self._objects / blob[:2] / blob[2:]).exists():
            path.parent.mkdir(exist_ok=True)
            with (part := self._objects / f"tmp_obj_{os.urandom(6).hex()}").open("wb") as file:
                file.writelines((packer.compress(header), packer.compress(content), packer.flush()))
            part.replace(path)
        return blob

    def _scratch(self) -> AbstractContextManager[Scratch]:
        return self.git.scratch(self._objects, self._format)


def stamp(status: os.stat_result) -> Stamp:
    return status.st_mode, status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def is_settled(status: os.stat_result, now: int) -> bool:
    """Whether a later write is sure to change the stamp. Windows has no time of change that a program cannot set."""
    coarse = status.st_ctime_ns % 10**9 == 0  # The folder's clock may count whole seconds, or pairs of them.
    return sys.platform != "win32" and status.st_ctime_ns + coarse * 2 * 10**9 < now


def _store(scratch: Scratch, folder: Path, modes: dict[str, int]) -> dict[str, Entry]:
    """Put files into the store, byte for byte."""
    paths = []
    for number, (name, mode) in enumerate(modes.items()):
        path = os.path.join(folder, name)
        if stat.S_ISLNK(mode):
            target, path = os.readlink(path), str(scratch.folder / f"link-{number}")
            Path(path).write_bytes(os.fsencode(target))
        paths.append(quoted(path))
    command = "hash-object", "-w", "--no-filters", "--stdin-paths"
    blobs = split(scratch.run(*command, data=lines(paths)), "\n") if paths else []
    return {name: Entry(mode, blob) for (name, mode), blob in zip(modes.items(), blobs, strict=True)}


def _rewrites(scratch: Scratch, files: Side) -> dict[str, str]:
    """Patches for files whose bytes have changed while their stored form has not.

    Git makes no patch from a blob to itself, but it applies one, and so writes the file anew.
    """
    patches = {}
    for name, added in _patches(scratch, {}, files, binary=True).items():
        (mode, blob), header = files[name], added.partition("\n")[0]
        content = added.partition("\nGIT binary patch\n")[2].partition("\n\n")[0] or _EMPTY_LITERAL
        patches[name] = f"{header}\nindex {blob}..{blob} {mode}\nGIT binary patch\n{content}\n\n{content}\n\n"
    return patches


def _patches(scratch: Scratch, *sides: Side, binary: bool = False) -> dict[str, str]:
    """The patch of each file that differs between two sets of modes and blobs."""
    trees = []
    for side in sides:
        (scratch.folder / "index").unlink(missing_ok=True)
        entries = lines((f"{mode} {blob}\t{name}" for name, (mode, blob) in side.items()), "\0")
        scratch.run("update-index", "-z", "--index-info", data=entries)
        trees.append(scratch.run("write-tree").decode().strip())
    (scratch.folder / "index").unlink(missing_ok=True)  # Git would read a `.gitattributes` from it.

    def by_file(settings: dict[str, str]) -> list[bytes]:
        patch = scratch.run("diff-tree", "-r", "--patch", "--binary", "--no-renames", *trees, settings=settings)
        found: dict[bytes, bytes] = {}
        for part in re.split(rb"(?m)^(?=diff --git )", patch)[1:]:  # A file that became a link has two parts.
            header = part[: part.index(b"\n")]
            found[header] = found.get(header, b"") + part
        return list(found.values())

    patches = by_file(_AS_BINARY if binary else {})
    if not all(map(is_utf8, patches)):  # Text in another encoding goes as a binary patch, which is ASCII.
        pairs = zip(patches, by_file(_AS_BINARY), strict=True)
        patches = [text if is_utf8(text) else encoded for text, encoded in pairs]
    before, after = sides
    names = sorted((name for name in {*before, *after} if before.get(name) != after.get(name)), key=os.fsencode)
    if len(names) != len(patches):
        raise SnapshotError("git refuses the name of a changed file.")
    return {name: patch.decode() for name, patch in zip(names, patches, strict=True)}
