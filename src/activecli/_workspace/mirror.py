"""A folder as it was last seen, with the content of its files. Bringing it up to date reads only what has changed.

A folder whose own status is the same has the same names in it, so it is not listed again. A file whose status is the
same is not read again, and in a large tree git finds the others. One thread at a time may use a mirror.
"""

from __future__ import annotations

import os
import stat
import weakref
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from activecli._snapshot.git import Git
from activecli._snapshot.listing import Scope
from activecli._snapshot.repository import Repository
from activecli._snapshot.store import Entry, Stamp, is_settled, stamp
from activecli._workspace.contents import Contents
from activecli._workspace.rule_files import RuleFiles
from activecli._workspace.scan import Rescan, Scan, check_size
from activecli._workspace.stat_index import StatIndex, fits, packed
from activecli._workspace.state import remove_tree, when_dropped

_WORTH_AN_INDEX = 1000
"""How many files it takes for git's look at them to be faster than Python's."""
_SPARE_BYTES = 256 << 20


class Past:
    """What each file that has changed since some moment was then, and each such folder's mode. `None` is neither."""

    def __init__(self) -> None:
        self.files: dict[str, Entry | None] = {}
        self.folders: dict[str, int | None] = {}
        self.inodes: set[int] = set()
        """Those that the files had."""


class _Folder(msgspec.Struct):
    mode: int
    stamp: Stamp | None
    names: set[str] = set()
    left_out: set[str] = set()
    has_git: bool = False
    """Whether it has a `.git` that the scope does not know."""


class Mirror:
    """The mirror of `folder`, which is a real path. Its files are in the new folder `home` until it is dropped."""

    def __init__(self, folder: Path, home: Path) -> None:
        home.mkdir(0o700)
        when_dropped(self, partial(remove_tree, home))
        self._folder, self.home = folder, home
        self.contents = Contents(home / "contents")
        self.files: dict[str, Entry] = {}
        self.repository: Repository | None = None
        self._sizes: dict[str, int] = {}
        self._inodes: dict[str, int] = {}
        self._statuses: dict[str, bytes] = {}
        """Of each file whose next change is sure to alter its status."""
        self._folders: dict[str, _Folder] = {}
        self._scope: Scope = {}
        self._rules: RuleFiles | None = None
        self._index: StatIndex | None = None
        self._unindexed: set[str] = set()
        """The files of whose changes the index may not tell."""
        self._pasts: weakref.WeakSet[Past] = weakref.WeakSet()
        self._size = 0

    @property
    def is_worn(self) -> bool:
        """Whether it is mostly old content, or somebody has deleted its files."""
        return self.contents.size > 2 * self._size + _SPARE_BYTES or not (self.home / "contents").exists()

    def mark(self) -> Past:
        """A record of the present, which is filled in as things change."""
        self._pasts.add(past := Past())
        return past

    def folder_mode(self, name: str) -> int | None:
        return self._folders[name].mode if name in self._folders else None

    def left_out(self) -> set[str]:
        """What is there, but is ignored, cannot be read, or is the `.git` of a repository inside."""
        stores = (f"{top}.git" for top in self.repositories())
        return {name for folder in self._folders.values() for name in folder.left_out}.union(stores)

    def repositories(self) -> set[str]:
        """The folders below its own that have a `.git`."""
        return {*self._scope, *(name for name, folder in self._folders.items() if folder.has_git)} - {""}

    def renew(self, git: Git) -> None:
        """Catch up, by the rules that the folder has now."""
        if self._rules is not None and self._rules.hold(git, self.files, self.now()):
            with suppress(PermissionError):  # Between turns, what can no longer be read is left out.
                self.update(git)
                if self._rules.hold(git, self.files, self.now()):
                    return
        now = self.now()
        scan = Scan(git, self._folder)
        self._scope, self.repository = scan.scope, scan.repositories.get("")
        left_out = self.left_out()
        unseen = [(past, scan.files.keys() - self.files.keys() - past.files.keys()) for past in self._pasts]
        for name in self._folders.keys() - scan.readable:
            self._drop_folder(name)
        gone = self.files.keys() - scan.files.keys()
        self._note_folders(scan, now)
        unread = self._read(git, scan.files, gone, now, strict=False)
        self._rules = RuleFiles(self._folder, scan, [*unread, *(x for x in scan.unfit if x.endswith("/"))], now)
        for past, names in unseen:  # What was left out is not new.
            for name in names:
                if name in left_out or not left_out.isdisjoint(_folders_above(name)):
                    past.files.pop(name, None)

    def update(self, git: Git) -> None:
        """Catch up, by the rules of the last `renew`. A mirror in which either has failed must not be used again."""
        now, root = self.now(), f"{self._folder}/"
        try:
            found = self._relist(git, now)
        except FileNotFoundError:  # A folder went while it was being listed.
            found = self._relist(git, now)
        if self._index is not None:
            self._unindexed.update(self._index.changed(git))
        gone = []
        for name in (self._unindexed - found.keys()) & self.files.keys():
            try:
                status = os.lstat(root + name) if name in self._folders[_parent(name)].names else None
            except (FileNotFoundError, NotADirectoryError):
                status = None
            if status is not None and (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
                found[name] = status
            else:
                gone.append(name)
        if self._read(git, found, gone, now, strict=True) and self._rules is not None:
            self._rules.outdate()

    def suspects(self, git: Git) -> set[str]:
        """The files that may have changed since the last update. The mirror stays as it is."""
        return self._unindexed.union(self._index.changed(git) if self._index else ())

    def _relist(self, git: Git, now: int) -> dict[str, os.stat_result]:
        """List the folders that have changed, and return their files."""
        assert self._rules is not None
        if not (changed := self._changed_folders()):
            return {}
        known = {name for folder in changed for name in self._folders[folder].names}
        left_out = {name for folder in changed for name in self._folders[folder].left_out}
        scan = Rescan(
            git, self._folder, self._scope, changed=changed, listed=self._folders, known=known, left_out=left_out
        )
        self._rules.note(scan, [name for name in scan.ignored if name not in left_out])
        self._note_folders(scan, now)
        self._unindexed |= known
        return scan.files

    def now(self) -> int:
        """The time by the clock that dates files."""
        os.utime(self.home)
        return self.home.stat().st_mtime_ns

    def _changed_folders(self) -> dict[str, os.stat_result]:
        """Those that are still folders. The others are dropped, with all that was in them."""
        root, suspects = f"{self._folder}/", {}
        for name, folder in self._folders.items():
            try:
                status = os.lstat(root + name[:-1])
            except (FileNotFoundError, NotADirectoryError):
                if not name:
                    raise
                status = None
            if status is None or stamp(status) != folder.stamp:
                suspects[name] = status
        changed = {name: status for name, status in suspects.items() if status and stat.S_ISDIR(status.st_mode)}
        if lost := suspects.keys() - changed.keys():
            for name in [x for x in self._folders if x in lost or not lost.isdisjoint(_folders_above(x))]:
                self._drop_folder(name)
                changed.pop(name, None)
        return changed

    def _drop_folder(self, name: str) -> None:
        for file in self._folders[name].names:
            self._set(file, None)
        for past in self._pasts:
            past.folders.setdefault(name, self._folders[name].mode)
        del self._folders[name]

    def _note_folders(self, scan: Scan, now: int) -> None:
        for name in scan.readable:
            if name not in self._folders:
                for past in self._pasts:
                    past.folders.setdefault(name, None)
            status = scan.statuses[name]
            self._folders[name] = _Folder(status.st_mode, stamp(status) if is_settled(status, now) else None)
        for name in scan.files:
            self._folders[_parent(name)].names.add(name)
        for name in (name for name in scan.unfit if name.endswith("/.git")):
            self._folders[_parent(name)].has_git = True
        for name in (*scan.ignored, *(name for name in scan.unfit if name.endswith("/"))):
            if name not in self._folders:
                self._folders[_parent(name)].left_out.add(name)

    def _read(
        self, git: Git, found: dict[str, os.stat_result], gone: Iterable[str], now: int, *, strict: bool
    ) -> list[str]:
        """Store the files that may have changed. Returns the unreadable ones. With `strict`, a known one raises."""
        for name in gone:
            self._set(name, None)
        fresh = {name: status for name, status in found.items() if packed(status) != self._statuses.get(name)}
        growth = sum(status.st_size - self._sizes.get(name, 0) for name, status in fresh.items())
        check_size(len(self.files) + len(self._folders) + sum(x not in self.files for x in fresh), self._size + growth)
        unread = []
        with self.contents.adding(git.check) as add:
            for name, status in fresh.items():
                try:
                    entry = Entry(status.st_mode, add(f"{self._folder}/{name}", status.st_mode))
                except FileNotFoundError:
                    self._set(name, None)
                except PermissionError:
                    if strict and name in self.files:
                        raise
                    self._set(name, None)
                    self._folders[_parent(name)].left_out.add(name)
                    unread.append(name)
                else:
                    self._set(name, entry, status.st_size)
                    self._inodes[name] = status.st_ino
                    if is_settled(status, now):
                        self._statuses[name] = packed(status)
        self._reindex(now)
        return unread

    def _set(self, name: str, entry: Entry | None, size: int = 0) -> None:
        if entry != (old := self.files.get(name)):
            for past in self._pasts:
                past.files.setdefault(name, old)
        if (inode := self._inodes.pop(name, None)) is not None:
            for past in self._pasts:
                past.inodes.add(inode)
        self._statuses.pop(name, None)
        self._size += size - self._sizes.pop(name, 0)
        self._unindexed.add(name)
        if entry is None:
            self.files.pop(name, None)
        else:
            self.files[name], self._sizes[name] = entry, size

    def _reindex(self, now: int) -> None:
        """Each status was found true after `now`."""
        self._unindexed = {name for name in self._unindexed if name in self.files}
        statuses = self._statuses
        if sum(name in statuses and fits(statuses[name], now) for name in self._unindexed) >= _WORTH_AN_INDEX:
            indexed = {name: status for name, status in statuses.items() if fits(status, now)}
            remove_tree(self.home / "index")
            self._index = StatIndex(self.home / "index", self._folder, indexed)
            self._unindexed = self.files.keys() - indexed.keys()


def _parent(name: str) -> str:
    return name[: name.rfind("/", 0, -1) + 1]


def _folders_above(name: str) -> list[str]:
    return [name[: end + 1] for end, letter in enumerate(name[:-1]) if letter == "/"]
