"""A private copy of a checkout, in which a command works."""

from __future__ import annotations

import logging
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from activecli._snapshot.conversion import Conversion
from activecli._snapshot.git import SnapshotError
from activecli._snapshot.repository import NoRepositoryError, Repository
from activecli._snapshot.restore import RestoreConflictError, restore
from activecli._snapshot.store import Snapshot, Store
from activecli._workspace import copy_files, staging, unapplied
from activecli._workspace.checkout import Checkout, failing_as, locate, place_in
from activecli._workspace.copy_files import CopyFiles, Note
from activecli._workspace.filling import fill
from activecli._workspace.listing import CommandListing
from activecli._workspace.patches import conflict, file_changes, relative
from activecli._workspace.state import new_tag, private, when_dropped
from activecli.errors import ActiveCliError
from activecli.results import FileChange

_log = logging.getLogger("activecli")

GiveUp = Callable[[], bool]

_open: weakref.WeakValueDictionary[tuple[int, Path], Copy] = weakref.WeakValueDictionary()


class Copy:
    """Any thread may call it. `diff`, `apply` and `discard` work after the last `release`, too.

    `make` and `reopen` return it with one `hold`.
    """

    def __init__(self, files: CopyFiles, note: Note) -> None:
        self.name = files.name
        """All that `reopen` needs."""
        self.origin = note.origin
        """The working directory that was copied."""
        self.working_dir = str(files.path / note.place)
        """Its counterpart in the copy."""
        self._files, self._note, self._lock = files, note, threading.RLock()
        self._holds = 0
        self._marker: tuple[Path, weakref.finalize[[], object]] | None = None
        self._last_diff: str | None = None
        """Set once the copy has been removed with nothing unapplied."""

    @classmethod
    def make(cls, working_dir: str, give_up: GiveUp = bool) -> Copy:
        repository = locate(working_dir, give_up)
        with failing_as(f"A worktree of {repository.root} could not be made."):
            place = "".join(f"{part}/" for part in place_in(repository, working_dir).parts)
            where = {"root": str(repository.root), "common_dir": str(repository.common_dir)}
            files = CopyFiles(f"activecli-copy-{os.urandom(8).hex()}", private(copy_files.copies_folder()))
            copy = cls._one(files, Note(version=copy_files.VERSION, origin=working_dir, place=place, **where))
            copy.hold()
            try:
                copy._fill(repository, give_up)
            except BaseException:
                copy.release()
                raise
        _sweep(give_up)
        return copy

    @classmethod
    def reopen(cls, name: str, working_dir: str) -> Copy | None:
        """The copy of this name, which may be a stranger's text. `None` if it is gone, or is not of that folder."""
        if not copy_files.NAME.fullmatch(name) or not (files := CopyFiles(name)).is_whole or files.discarded.exists():
            return None
        with failing_as(f"The worktree {files.path} could not be opened."):
            copy = cls._one(files, files.note())
            if os.path.realpath(working_dir) not in map(os.path.realpath, (copy.origin, copy.working_dir)):
                return None
            copy.hold()
        if not files.is_whole:
            copy.release()
            return None
        _sweep(bool)
        return copy

    @classmethod
    def _one(cls, files: CopyFiles, note: Note) -> Copy:
        return _open.setdefault((os.getpid(), files.path), cls(files, note))

    def _fill(self, repository: Repository, give_up: GiveUp) -> None:
        files, note = self._files, self._note
        # It borrows no objects, as it may outlast a `git gc`.
        store = Store(files.store, object_format=repository.object_format, give_up=give_up)
        files.write("note", note)
        if parent := files.parent(note):
            parent.marker("child", self.name).touch()
        listing = CommandListing(store.git, repository.root)
        if note.place not in listing.folders:
            raise SnapshotError(f"The repository ignores {self.origin}, so the copy would not have it.")
        files.path.parent.mkdir(0o700)
        start = fill(store, repository, listing, files.path)
        os.makedirs(self.working_dir, exist_ok=True)
        files.write("start", start)

    def hold(self) -> None:
        """A command works in the copy, or in a copy of it."""
        with self._lock, failing_as(f"The worktree {self._files.path} could not be opened."):
            if self._marker is None:
                (marker := self._files.marker("held", tag := new_tag())).touch()
                dropped = when_dropped(self, partial(marker.rename, self._files.marker("held", f"dropped-{tag}")))
                dropped.atexit = False  # The agent may still be running then.
                self._marker = marker, dropped
            self._holds += 1

    def release(self) -> None:
        """Undo one `hold`. With the last, the copy goes if it was discarded, or holds nothing unapplied."""
        with self._lock:
            self._holds -= 1
            if self._holds == 0 and self._marker is not None:
                (marker, dropped), self._marker = self._marker, None
                # Until the work is done, a kill leaves a marker that has the next program do it.
                if (action := dropped.detach()) is not None:
                    action[1]()
                self._take_over(marker.with_name(marker.name.replace(".held.", ".held.dropped-")))

    def diff(self, give_up: GiveUp) -> str:
        """All that has changed in the copy, as one patch."""
        with self._lock, failing_as(f"The changes in {self._files.path} could not be made into a patch."):
            if self._last_diff is not None:
                return self._last_diff
            checkout = self._checkout(give_up)
            return _diff(checkout, self._take(checkout)[0])

    def apply(self, give_up: GiveUp) -> tuple[FileChange, ...]:
        """Bring over the changes that have not been, and return them. Or raise `ConflictError`."""
        files, root, place = self._files, Path(self._note.root), self._note.place
        with self._lock, failing_as(f"The changes in {files.path} could not be brought over."):
            if self._last_diff is not None:
                return ()
            staging.sweep()
            checkout, applied = self._checkout(give_up), files.applied()
            if not root.is_dir():
                raise SnapshotError(f"{root}, of which it is a copy, is gone.")
            store, after = checkout.store, self._take(checkout)[0]
            pending = unapplied.steps({**checkout.start.base.files, **applied}, after.files)
            changes = file_changes(store, pending, checkout.conversion, place)
            steps, folders = unapplied.fitted(pending, root), unapplied.folders(pending, files.path)
            try:
                restore(root, steps, store.read, folders=folders, staging=staging.noted, check=store.git.check)
            except RestoreConflictError as error:
                message = "Nothing was applied, as these have changed in the original folder too: {}."
                raise conflict(message.format, (relative(name, place) for name in error.paths)) from None
            files.write("applied", applied | {name: new for name, (_, new) in pending.items()})
            self._tidy()
            return changes

    def discard(self) -> None:
        """Delete the copy, as soon as nobody holds it."""
        with self._lock, failing_as(f"The worktree {self._files.path} could not be discarded."):
            with suppress(FileNotFoundError):
                self._files.discarded.touch()
            self._tidy()

    def _checkout(self, give_up: GiveUp) -> Checkout:
        files = self._files
        if not files.is_whole:
            raise SnapshotError("The worktree has been discarded or deleted.")
        start = files.start()
        store = Store(files.store, object_format=start.indexes[""].object_format, give_up=give_up)
        conversion = None
        with suppress(NoRepositoryError):  # No filter is trusted: an agent may have worked in the origin, too.
            conversion = Conversion(Repository.find(store.git, Path(self._note.root)), {})
        return Checkout(files.path, start, store, conversion)

    def _take(self, checkout: Checkout) -> tuple[Snapshot, bool]:
        applied = [name for name, entry in self._files.applied().items() if entry]
        after, all_on_disk = checkout.take(applied, CommandListing)
        unapplied.lead_home(checkout, after)
        return after, all_on_disk

    def _take_over(self, marker: Path, give_up: GiveUp = bool) -> None:
        """Do what is due once a marker's program has let go of the copy."""
        self._tidy(give_up)
        if not give_up():
            with suppress(OSError):
                marker.unlink()

    def _tidy(self, give_up: GiveUp = bool) -> None:
        """Remove the copy if nobody has it open and nothing would be lost. In doubt it stays."""
        files = self._files
        try:
            with self._lock:
                if files.is_held():
                    return
                diff, is_wanted = None, not files.discarded.exists()
                if is_wanted and (strays := files.strays()):
                    _log.warning("%s is kept until discard(), as it holds %s", files.path.parent, strays[:10])
                    return
                if is_wanted and files.is_whole and (diff := self._spent(give_up)) is None:
                    return
                if not files.remove():
                    return
                self._last_diff = self._last_diff if diff is None else diff
            if (parent := files.parent(self._note)) and parent.is_whole:
                self._one(parent, parent.note())._tidy(give_up)
        except (ActiveCliError, OSError) as error:
            _log.warning("the worktree %s is kept, as it could not be read: %s", files.path, error)

    def _spent(self, give_up: GiveUp) -> str | None:
        """The copy's diff, if that is all that is needed of it."""
        if self._files.has_children():
            return None
        checkout = self._checkout(give_up)
        after, all_on_disk = self._take(checkout)
        if unapplied.steps({**checkout.start.base.files, **self._files.applied()}, after.files):
            _log.info("the worktree %s is kept, as it has changes that were not applied", self._files.path)
        elif reason := unapplied.beyond_apply(checkout, after, all_on_disk, Path(self._note.common_dir)):
            _log.warning("the worktree %s is kept until discard(), as %s", self._files.path, reason)
        else:
            return _diff(checkout, after)
        return None


def _diff(checkout: Checkout, after: Snapshot) -> str:
    steps = unapplied.steps(checkout.start.base.files, after.files)
    return "".join(change.diff for change in file_changes(checkout.store, steps, checkout.conversion, ""))


def _sweep(give_up: GiveUp) -> None:
    """Close the copies that were dropped, or whose programs have ended. Forget those that were deleted."""
    for files in copy_files.emptied():
        with suppress(ActiveCliError, OSError):
            Copy._one(files, files.note())._tidy(give_up)
    for files, marker in copy_files.abandoned():
        with suppress(ActiveCliError, OSError):
            if (files.store / "note.json").exists():
                copy = Copy._one(files, files.note())
                copy._take_over(marker, give_up)
                if files.is_whole and not files.is_held():
                    _log.warning("an earlier worktree of %s holds work, and is kept: %s", copy.origin, files.path)
            elif not files.is_held():
                files.remove()
                marker.unlink()
