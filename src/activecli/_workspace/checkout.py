"""Reads what an agent has done to a copy of a checkout, be it a batch's or a command's."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from activecli._runtime.refusals import raise_if_shortage
from activecli._snapshot.conversion import Conversion
from activecli._snapshot.git import Git, SnapshotError
from activecli._snapshot.listing import Listing
from activecli._snapshot.repository import NoRepositoryError, Repository
from activecli._snapshot.store import Snapshot, Stamp, Store, stamp
from activecli._workspace import git_view
from activecli._workspace.state import remove_tree
from activecli._workspace.tracking import Index, Tracking
from activecli.errors import WorkingDirError, WorktreeError


@contextmanager
def failing_as(problem: str) -> Iterator[None]:
    """Raise what goes wrong in the block as a `WorktreeError`. A shortage keeps its own error, which has the errno."""
    try:
        yield
    except (SnapshotError, OSError) as error:
        if isinstance(error, OSError):
            raise_if_shortage("work on a worktree", error)
        raise WorktreeError(f"{problem} {error}") from error


def locate(working_dir: str, give_up: Callable[[], bool] = bool) -> Repository:
    """The repository that holds a folder."""
    if not os.path.isdir(working_dir):
        raise WorkingDirError(f"The working directory {working_dir} does not exist.")
    with failing_as("A worktree could not be made."):
        try:
            return Repository.find(Git(give_up=give_up), Path(working_dir))
        except NoRepositoryError as error:
            raise WorktreeError(f"A worktree needs a git repository. {error}") from None


def place_in(repository: Repository, working_dir: str) -> Path:
    """Where a folder is in its repository's checkout."""
    if not (folder := Path(working_dir).resolve()).is_relative_to(repository.root):
        raise SnapshotError(f"The setting core.worktree puts {folder} outside its repository's checkout.")
    return folder.relative_to(repository.root)


class Start(msgspec.Struct, frozen=True, kw_only=True):
    """A copy as it was made. Names are relative to its root. A command's copy stores this: see `copy_files`."""

    base: Snapshot
    head: str | None
    indexes: dict[str, Index]
    ignored: set[str]
    """What the user's checkout had and ignored."""
    withheld: set[str]
    """The files that the user has, and the copy was not given."""
    included: dict[str, Stamp]
    """The ignored files that it was given."""
    retargeted: dict[str, str]
    """The new targets of the links that led into the user's checkout."""
    histories: dict[str, git_view.History]
    """What the `.git` of each nested repository held."""
    ignored_repositories: list[str]
    """Each `.git` that came with an attachment."""


class Checkout:
    """The copy at `path`."""

    def __init__(self, path: Path, start: Start, store: Store, conversion: Conversion | None) -> None:
        self.path, self.start, self.store, self.conversion = path, start, store, conversion
        self.root, self.record = start.indexes[""].root, start.indexes[""].git_dir

    def take(self, known: Collection[str] = (), lister: type[Listing] = Listing) -> tuple[Snapshot, bool]:
        """Snapshot the copy as it is to be in the user's checkout. Files that are `known` count even if ignored.

        The flag is false if the agent has changed a file that is not on the disk.
        """
        if self.path.resolve() != self.path:
            raise SnapshotError("It has been replaced by a link.")
        start, base, git = self.start, self.start.base, self.store.git
        tracking = Tracking(git, start.indexes)
        tracked = tracking.read() - base.files.keys()
        forced = [name for name in tracked if os.path.lexists(self.path / name) and not self._user_ignores(name)]
        listing = lister(git, self.path, base.scope, [*base.files, *known], forced)
        for name in start.withheld & listing.files.keys():  # No patch can add a file that the user has.
            del listing.files[name]
            listing.ignored.append(name)
        after = self.store.take_listed(self.path, listing, base)
        originals = {target: name for name, target in start.retargeted.items() if name in base.files}
        for name in [name for name, entry in after.files.items() if stat.S_ISLNK(entry.mode)]:
            if (target := os.readlink(self.path / name)) in originals:
                unmoved = name in base.files and start.retargeted.get(name) == target
                after.files[name] = base.files[name if unmoved else originals[target]]
        return after, tracking.undo_sparse(self.store, self.conversion, base, after)

    def _user_ignores(self, name: str) -> bool:
        """Whether the user has an ignored file of this name, which would stop `git apply` from adding one."""
        places = name, *(f"{parent.as_posix()}/" for parent in Path(name).parents)
        return not self.start.ignored.isdisjoint(places) and os.path.lexists(self.root / name)

    def beyond_files(self, all_on_disk: bool) -> str | None:
        """Why the whole copy is needed besides its files, if it is."""
        histories = self.start.histories
        stores = self.path / ".git", self.record / "modules", *(self.path / name for name in histories)
        if any(git_view.has_new_history(store, histories.values()) for store in stores):
            return "a repository inside it has commits, branches or staged files that exist nowhere else"
        return None if all_on_disk else "the job changed files outside its sparse checkout, which the diff lacks"

    def is_untouched(self, name: str) -> bool:
        """Whether this is an ignored file that is still as it was copied."""
        with suppress(OSError):
            path = self.path / name
            return path.parent.resolve() == path.parent and stamp(path.lstat()) == self.start.included.get(name)
        return False

    def remove_untouched(self) -> None:
        """Remove what is ignored and was only copied."""
        for store in (self.path / name for name in self.start.ignored_repositories):
            if store.resolve() == store:
                remove_tree(store)
        for name in filter(self.is_untouched, self.start.included):
            with suppress(OSError):
                (self.path / name).unlink()


def holds_a_file(path: Path, spared: Callable[[Path], bool] = lambda path: False) -> bool:
    """Whether there is anything to keep at a path. A FIFO, a socket and an empty folder have no content."""
    try:
        mode = path.lstat().st_mode
        if spared(path):
            return False
        if stat.S_ISDIR(mode):
            return any(holds_a_file(inner, spared) for inner in path.iterdir())
        return stat.S_ISREG(mode) or stat.S_ISLNK(mode)
    except FileNotFoundError:
        return False
    except PermissionError:
        return True
