"""Snapshots of a folder before and after each turn."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from math import inf
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from activecli._runtime.refusals import raise_if_shortage
from activecli._snapshot.conversion import Conversion
from activecli._snapshot.git import Git, SnapshotError
from activecli._snapshot.repository import NoRepositoryError, Repository
from activecli._snapshot.restore import RestoreConflictError, Steps, mode_at, restore
from activecli._snapshot.store import Entry, Store
from activecli._workspace import beginnings, new_repositories, records, staging
from activecli._workspace.arrivals import Arrivals, carry_back
from activecli._workspace.authors import Authors, Sightings
from activecli._workspace.mirror import Mirror, Past
from activecli._workspace.patches import conflict, file_changes, listed
from activecli._workspace.records import Held, Record
from activecli._workspace.state import remove_tree
from activecli._workspace.undone import Undone
from activecli._workspace.work import Span, Work
from activecli.errors import CheckpointError
from activecli.results import FileChange

GiveUp = Callable[[], bool]
Read = Callable[[Sequence[str]], Iterable[bytes]]

_ONLY_COPIES = (
    "Nothing was undone, as these came from a place that no checkpoint covers, and may be your only copies: {}. "
    "Move them away or delete them, and undo again."
)
_CONTESTED = "Nothing was undone, as both the agent and somebody else changed these during a turn: {}."
_BY_OTHERS = "These changed while no tool of the agent's could write to them, so an undo leaves them alone: {}."
_THROUGHOUT = Work([Span(-inf, inf, ())], set(), [])


class _Spares:
    """The mirrors of a folder that no turn is using. Commands share them, so a fork does not read the folder again."""

    def __init__(self) -> None:
        self._mirrors: list[Mirror] = []
        self._lock = threading.Lock()

    def take(self, folder: Path, wanted: Mirror | None) -> Mirror:
        with self._lock:
            self._mirrors = sorted((x for x in self._mirrors if not x.is_worn), key=lambda one: one is wanted)
            if self._mirrors:
                return self._mirrors.pop()
        return Mirror(folder, records.new_path(".mirror"))

    def give(self, mirror: Mirror) -> None:
        with self._lock:
            self._mirrors = [*self._mirrors[-1:], mirror]


_spares: weakref.WeakValueDictionary[tuple[int, Path], _Spares] = weakref.WeakValueDictionary()


class _Begun(NamedTuple):
    held: Held
    mirror: Mirror
    past: Past
    arrivals: Arrivals
    repositories: set[str]
    sightings: Sightings


class _First(NamedTuple):
    """The folder before a command's first turn, for as long as that turn's mirror is in use."""

    checkpoint: str
    mirror: weakref.ref[Mirror]
    past: Past
    left_out: set[str]


_firsts: weakref.WeakKeyDictionary[Held, _First] = weakref.WeakKeyDictionary()
"""By the checkpoint of a first turn, for the forks that inherit it."""


class Checkpoints:
    """One command's checkpoints. Making one does no I/O, and any thread may call it, also after the command's close.

    An id names one turn's two snapshots. It is all that is needed to find them again, from a fork in another folder or
    from another program, and may be a stranger's text. What goes wrong raises `CheckpointError`.
    """

    def __init__(self, working_dir: str) -> None:
        self.working_dir = working_dir
        self._held: dict[str, Held] = {}
        self._spares: _Spares | None = None
        self._begun: _Begun | None = None
        self._first: _First | None = None
        self.word_of_others = ""
        """A sentence on the files that changed during the last turn and are not among its changes, if there are any."""

    @property
    def _folder(self) -> Path:
        return Path(os.path.realpath(self.working_dir))

    def begin(self, give_up: GiveUp) -> str:
        """Take the snapshot before a turn, and return the checkpoint's id."""
        with _failing_as(f"A checkpoint of {self.working_dir} could not be taken."):
            records.sweep()
            folder = self._folder
            self._spares = _spares.setdefault((os.getpid(), folder), _Spares())
            mirror = self._spares.take(folder, self._first and self._first.mirror())
            mirror.renew(Git(mirror.home, give_up))
            held, arrivals = Held(), Arrivals(folder, mirror.left_out(), mirror.now())
        self._held[held.id] = held
        self._begun = _Begun(held, mirror, mirror.mark(), arrivals, mirror.repositories(), Sightings(folder))
        if self._first is None:
            self._first = _firsts[held] = _First(held.id, weakref.ref(mirror), self._begun.past, arrivals.left_out)
        return held.id

    def look(self) -> None:
        """Note which files have changed so far in the turn, and when."""
        if (begun := self._begun) is not None:
            git = Git(begun.mirror.home, lambda: self._begun is not begun)
            begun.sightings.look(partial(begun.mirror.suspects, git))

    def end(
        self, checkpoint: str, is_shared: Callable[[], bool], give_up: GiveUp, work: Work = _THROUGHOUT
    ) -> tuple[FileChange, ...]:
        """Take the snapshot after the turn. `is_shared` then says whether another command had a turn there too."""
        begun, self._begun = self._begun, None
        assert begun is not None and begun.held.id == checkpoint and self._spares is not None
        held, mirror, past, arrivals, repositories, sightings = begun
        sightings.close()
        with _failing_as(f"The turn's changes to {self.working_dir} could not be recorded, so they cannot be undone."):
            mirror.update(Git(mirror.home, give_up))
            files = {name: (old, new) for name, old in past.files.items() if (new := mirror.files.get(name)) != old}
            folders = {x: old for x, old in past.folders.items() if (old is None) != (mirror.folder_mode(x) is None)}
            authors = Authors(self._folder, sightings, work, files)
            self.word_of_others = _BY_OTHERS.format(listed(sorted(authors.others))) if authors.others else ""
            files = {name: pair for name, pair in files.items() if name not in authors.others}
            folders = {name: old for name, old in folders.items() if authors.is_agents_folder(name)}
            first = self._first if self._first and self._first.mirror() is mirror else None
            earlier = first.past.files if first else {}
            origins = arrivals.origins(files, past.inodes, work.commands, authors.is_by_command)
            made = new_repositories.made_among(mirror.repositories() - repositories, arrivals.is_older)
            made = [top for top in made if authors.is_by_command(f"{top}.git")]
            record = Record(
                files=files,
                folders=folders | arrivals.folder_modes(origins.values()),
                origins=origins,
                carried=arrivals.carried(mirror.left_out()) if folders else {},
                repositories={top: new_repositories.fingerprint(self._folder, top) for top in made},
                shared=is_shared(),
                contested=sorted(authors.contested),
                first=first.checkpoint if first else None,
                at_first={name: earlier[name] for name, (old, _) in files.items() if earlier.get(name, old) != old},
            )
            held.write(record, mirror.contents.read)
        try:
            with _failing_as(f"The turn's changes to {self.working_dir} could not be made into patches."):
                return self._changes(files, partial(map, mirror.contents.read), mirror.repository, give_up)
        finally:
            self._spares.give(mirror)

    def adopt(self, checkpoints: Sequence[str]) -> None:
        """Make the checkpoints that a fork has inherited last as long as this object."""
        self._held |= {held.id: held for held in map(records.hold, checkpoints) if held is not None}
        if checkpoints and (oldest := self._held.get(checkpoints[0])):
            self._first, self._spares = _firsts.get(oldest), _spares.get((os.getpid(), self._folder))

    def undo(self, checkpoints: Sequence[str], give_up: GiveUp) -> tuple[FileChange, ...]:
        """Undo these turns, oldest given first, and return what they had changed. Or raise `ConflictError`."""
        with _failing_as(f"The changes to {self.working_dir} could not be undone."):
            staging.sweep()
            turns = {checkpoint: records.load(checkpoint) for checkpoint in checkpoints}
            if shared := [record for record in turns.values() if record.shared]:
                message = "Another command worked in this folder at the same time, so nothing was undone: {}."
                raise conflict(message.format, {name for record in shared for name in record.files})
            files, edited = _composed(record.with_origins() for record in turns.values())
            if edited:
                raise conflict("Nothing was undone, as these were changed between the turns: {}.".format, edited)
            folders = {name: mode for record in reversed(turns.values()) for name, mode in record.folders.items()}
            read, check = _reader(turns), Git(give_up=give_up).check
            changes = self._changes(_composed(turns.values())[0], read, self._find(give_up), give_up)
            back = {name: (new, old) for name, (old, new) in files.items()}
            # Such a file is never deleted or overwritten here. The user may have moved it away by now.
            strangers = _strangers(turns.values(), files)
            for name in strangers:
                back[name] = files[name][0] if mode_at(self._folder, name) else None, files[name][0]
            # Nor is one that somebody else changed too, unless it is back as it was.
            contested = {name for record in turns.values() for name in record.contested} & files.keys()
            back |= {name: (files[name][0], files[name][0]) for name in contested}
            kept = Undone(self._folder)
            try:
                restore(self._folder, back, read, folders=folders, staging=staging.noted, check=check, keep=kept.copy)
            except RestoreConflictError as error:
                if contested.issuperset(error.paths):
                    raise conflict(_CONTESTED.format, error.paths) from None
                if strangers.issuperset(error.paths):
                    raise conflict(_ONLY_COPIES.format, error.paths) from None
                raise conflict("Nothing was undone, as these have changed since: {}.".format, error.paths) from None
            for record in reversed(turns.values()):
                new_repositories.remove(self._folder, record.repositories, kept.move)
                carry_back(self._folder, record.carried)
            restore(self._folder, {}, read, folders=folders)  # Those two may have emptied more folders.
        if self._first and self._first.checkpoint in turns:
            self._first = None
        return changes

    def diff(self, checkpoints: Sequence[str], give_up: GiveUp) -> str:
        """What these turns changed, as one patch."""
        with _failing_as(f"The changes to {self.working_dir} could not be made into a patch."):
            turns = {checkpoint: records.load(checkpoint) for checkpoint in checkpoints}
            # All files start at one moment, or the patch would fit no folder that there ever was.
            from_first = all(record.first == checkpoints[0] for record in turns.values())
            read, steps = _reader(turns), list(turns.values())
            if not from_first and (beginning := beginnings.load(checkpoints[0])):
                from_first, read = True, _reader(turns, beginning.read)
                steps = [replace(record, at_first=beginning.files(record.files)) for record in steps]
            files, _ = _composed(steps, from_first=from_first)
            return "".join(change.diff for change in self._changes(files, read, self._find(give_up), give_up))

    def keep(self, checkpoints: Sequence[str]) -> None:
        """Make these last for 30 days from now."""
        with _failing_as("The checkpoints could not be saved."):
            for checkpoint in checkpoints:
                records.keep(checkpoint)
            if (first := self._first) and first.checkpoint in checkpoints[:1] and (mirror := first.mirror()):
                beginnings.keep(first.checkpoint, mirror, first.past, first.left_out)

    def _find(self, give_up: GiveUp) -> Repository | None:
        with suppress(NoRepositoryError):
            return Repository.find(Git(give_up=give_up), self._folder)
        return None

    def _changes(self, files: Steps, read: Read, repo: Repository | None, give_up: GiveUp) -> tuple[FileChange, ...]:
        """The patches fit the repository's line ends. No filter is run, as an agent could have set any."""
        if not files:
            return ()
        folder, home = self._folder, records.new_path(".patches")
        repo = repo if repo and folder.is_relative_to(repo.root) and repo.common_dir.is_dir() else None
        place = "".join(f"{part}/" for part in folder.relative_to(repo.root).parts) if repo else ""
        try:
            store = Store(home, object_format=repo.object_format if repo else "sha1", give_up=give_up)
            blobs = list(dict.fromkeys(entry.blob for pair in files.values() for entry in pair if entry))
            ids = dict(zip(blobs, map(store.add, read(blobs)), strict=True))

            def stored(entry: Entry | None) -> Entry | None:
                return entry and Entry(entry.mode, ids[entry.blob])

            steps = {place + name: (stored(old), stored(new)) for name, (old, new) in files.items()}
            return file_changes(store, steps, Conversion(repo, {}) if repo else None, place)
        finally:
            remove_tree(home)


def _composed(turns: Iterable[Record], *, from_first: bool = False) -> tuple[Steps, set[str]]:
    """What the turns did together, and the files that something else changed between two turns that changed them.

    With `from_first`, a file begins as it was before the first turn.
    """
    files: dict[str, tuple[Entry | None, Entry | None]] = {}
    edited = set()
    for record in turns:
        at_first = record.at_first if from_first else {}
        for name, (old, new) in record.files.items():
            if name in files and files[name][1] != old:
                edited.add(name)
            files[name] = files[name][0] if name in files else at_first.get(name, old), new
    return {name: (old, new) for name, (old, new) in files.items() if old != new}, edited


def _strangers(turns: Iterable[Record], files: Steps) -> set[str]:
    """Those of the files that a turn moved in from an unknown place, also if a later one renamed them."""
    names: set[str] = set()
    blobs: set[str] = set()
    for turn in turns:
        came = {name for name, origin in turn.origins.items() if origin is None}
        left = {new.blob for _, new in turn.files.values() if new}
        if any(name in names and old and not new and old.blob not in left for name, (old, new) in turn.files.items()):
            came.update(name for name, (old, _) in turn.files.items() if old is None)  # Renamed and rewritten.
        names |= came | {name for name, (_, new) in turn.files.items() if new and new.blob in blobs}
        blobs.update(new.blob for name, (_, new) in turn.files.items() if new and name in names)
    return {name for name, (_, new) in files.items() if new and name in names}


def _reader(turns: dict[str, Record], otherwise: Callable[[str], bytes] | None = None) -> Read:
    holders = {blob: checkpoint for checkpoint, record in turns.items() for blob in record.blobs()}
    if otherwise is None:
        return partial(records.read, holders)

    def read(blobs: Sequence[str]) -> Iterator[bytes]:
        recorded = records.read(holders, [blob for blob in blobs if blob in holders])
        return (next(recorded) if blob in holders else otherwise(blob) for blob in blobs)

    return read


@contextmanager
def _failing_as(problem: str) -> Iterator[None]:
    try:
        yield
    except (SnapshotError, OSError) as error:
        if isinstance(error, OSError):
            raise_if_shortage("work on a checkpoint", error)
        raise CheckpointError(f"{problem} {error}") from error
