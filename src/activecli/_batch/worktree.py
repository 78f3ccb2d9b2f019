"""A copy of the user's checkout for one job. It is removed only once all that the job left is safe elsewhere."""

from __future__ import annotations

import logging
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from activecli._batch import copying, filter_trust, git_view
from activecli._batch.leftovers import Note, remove_tree, save_patch
from activecli._batch.task import Report
from activecli._batch.tracking import Tracking
from activecli._runtime.refusals import raise_if_shortage
from activecli._snapshot.conversion import Conversion
from activecli._snapshot.git import Git, SnapshotError
from activecli._snapshot.listing import Listing
from activecli._snapshot.repository import NoRepositoryError, Repository
from activecli._snapshot.store import Snapshot, Store, stamp
from activecli.errors import WorkingDirError
from activecli.jobs import Job, WorktreeError

_log = logging.getLogger("activecli")


@contextmanager
def _failing_as(problem: str) -> Iterator[None]:
    """Raise what goes wrong in the block as a `WorktreeError`. A shortage keeps its own error, which has the errno."""
    try:
        yield
    except (SnapshotError, OSError) as error:
        if isinstance(error, OSError):
            raise_if_shortage("work on a job's worktree", error)
        raise WorktreeError(f"{problem} {error}") from error


def locate(working_dir: str, give_up: Callable[[], bool] = bool) -> Repository:
    """The repository that holds a folder."""
    if not os.path.isdir(working_dir):
        raise WorkingDirError(f"The working directory {working_dir} does not exist.")
    with _failing_as("A worktree could not be made."):
        try:
            return Repository.find(Git(give_up=give_up), Path(working_dir))
        except NoRepositoryError as error:
            raise WorktreeError(f"A worktree needs a git repository. {error}") from None


class Worktree:
    """A job's copy of the checkout. Making one blocks, as `collect` does; both end with an error once `give_up()`.

    The paths in `attachments` are copied even if git ignores them, and the files in `withheld` are never copied.
    """

    def __init__(
        self,
        working_dir: str,
        job: Job,
        give_up: Callable[[], bool] = bool,
        *,
        attachments: Sequence[str] = (),
        withheld: Sequence[str] = (),
    ) -> None:
        repository = locate(working_dir, give_up)
        self._root = repository.root
        with _failing_as(f"A worktree of {self._root} could not be made."):
            if not (folder := Path(working_dir).resolve()).is_relative_to(self._root):
                raise SnapshotError(f"The setting core.worktree puts {folder} outside its repository's checkout.")
            self._attachments = copying.names_in(self._root, attachments)
            self._withheld = set(copying.names_in(self._root, withheld))
            note = self._note = Note.begin(repository, job)
            self.path = note.home / note.name
            self.working_dir = self.path / folder.relative_to(self._root)
            try:
                self._fill(repository, give_up)
            except BaseException:
                note.remove_worktree()
                filter_trust.cancel(Path(note.folder), note.name)
                note.forget()
                raise

    def _fill(self, repository: Repository, give_up: Callable[[], bool]) -> None:
        note, objects = self._note, repository.common_dir / "objects"
        self._store = Store(note.store, object_format=repository.object_format, borrowed=objects, give_up=give_up)
        note.unprompted.touch()
        git = self._store.git
        self._conversion = Conversion(repository, filter_trust.begin(git, Path(note.folder), note.name, repository))
        listing = Listing(git, self._root)
        self._ignored = set(listing.ignored)
        note.home.mkdir(0o700)
        self.path.mkdir()
        attached = copying.attached(git, self._root, listing, self._attachments)
        included = self._copy(listing, attached)
        self.working_dir.mkdir(parents=True, exist_ok=True)
        places = {top: (nested, self.path / top / ".git") for top, nested in listing.repositories.items() if top}
        ignored_repositories = list(self._repositories_among(attached))
        self._ignored_stores = [store for _, store in ignored_repositories]
        self._histories = {}
        for nested, store in *places.values(), *ignored_repositories:
            git_view.imitate(git, nested, store.parent)
            self._histories[store] = git_view.history(store)
        git_view.link(git, repository, self.path, note.record)
        self._tracking = Tracking(git, {**places, "": (repository, note.record)})
        # The copy is read and not the original, which the user may be editing.
        self._base = self._store.take_listed(self.path, Listing(git, self.path, listing.scope, listing.files))
        links = [name for name, entry in self._base.files.items() if stat.S_ISLNK(entry.mode)]
        links += (name for name in included if os.path.islink(self.path / name))
        self._retargeted = copying.retarget(self._root, self.path, links, self._attachments)
        self._included = {name: stamp(os.lstat(self.path / name)) for name in included}

    def _copy(self, listing: Listing, attached: list[str]) -> list[str]:
        """Copy the folders and files, and return the ignored files among them."""
        git = self._store.git
        with_ignored = {name.rstrip("/").rpartition("/")[0] + "/" for name in listing.ignored}
        folders = {*listing.folders} - with_ignored  # An empty `.venv` would pass for a broken one.
        for folder in *folders, *(name for name in attached if name.endswith("/")):
            (self.path / folder).mkdir(parents=True, exist_ok=True)
        ignored = {name for name in attached if not name.endswith(("/", "/.git"))}
        ignored.update(copying.included(git, self._root, listing))
        names = [name for name in (*listing.files, *ignored) if name not in self._withheld]
        unread = copying.copy_files(git, self._root, self.path, names)
        self._withheld.update(unread)
        unread += (name for name in listing.unfit if name.endswith("/"))
        unread += (name for name in attached if name.endswith("/") and not os.access(self._root / name, os.R_OK))
        if unread:
            _log.warning("a worktree of %s lacks what cannot be read: %s", self._root, ", ".join(unread[:10]))
        return [name for name in ignored if os.path.lexists(self.path / name)]

    def _repositories_among(self, names: list[str]) -> Iterator[tuple[Repository, Path]]:
        """Each repository whose `.git` is one of the names, and where its copy's is to be."""
        for name in (name for name in names if name.endswith("/.git")):
            with suppress(NoRepositoryError):
                folder = (self._root / name).parent
                if (found := Repository.find(self._store.git, folder)).root == folder:
                    yield found, self.path / name

    def counterpart(self, path: str) -> str:
        """The worktree's copy of a path in the checkout, so that the agent is not sent to the original."""
        real = Path(path).resolve()
        copy = self.path / real.relative_to(self._root) if real.is_relative_to(self._root) else None
        return str(copy) if copy is not None and copy.exists() else path

    def mark_prompted(self) -> None:
        """From here on, a later run does not clear the worktree away if this program is killed."""
        self._note.unprompted.unlink(missing_ok=True)

    def collect(self, report: Report) -> None:
        """Fill in the report's `diff`, `kept` and `note`, and remove the worktree. If this raises, it stays."""
        note = report.note = self._note
        report.kept = str(self.path)
        try:
            with _failing_as(f"The job's changes could not be made into a diff, so {self.path} is kept."):
                if self.path.resolve() != self.path:
                    raise SnapshotError("It has been replaced by a link.")
                after = self._take()
                all_on_disk = self._tracking.undo_sparse(self._store, self._conversion, self._base, after)
                changes = self._store.diff(self._base, after, self._conversion)
            report.diff = "".join(change.diff for change in changes)
            if (note.record / "index.lock").exists():
                raise WorktreeError(
                    f"The job's git was cut off, and may have left files half written. {self.path} is kept."
                )
            with suppress(OSError):  # With no room for the patch, the worktree is what keeps the changes safe.
                if report.diff:
                    note.patch = save_patch(report.diff, note)
                if reason := self._reason_to_stay(all_on_disk):
                    _log.warning("the worktree %s is kept, as %s", self.path, reason)
                else:
                    self._clear(report, [*after.left_out, *(change.path for change in changes if not change.exact)])
        finally:
            filter_trust.settle(self._store.git, Path(note.folder), note.name, self._root)
            remove_tree(note.store)
        if not (report.diff or report.kept):
            note.forget()
            report.note = None

    def _take(self) -> Snapshot:
        """Snapshot what the job left, as it is to be in the user's checkout."""
        base = self._base
        tracked = self._tracking.read() - base.files.keys()
        forced = [name for name in tracked if os.path.lexists(self.path / name) and not self._user_ignores(name)]
        listing = Listing(self._store.git, self.path, base.scope, base.files, forced)
        for name in self._withheld & listing.files.keys():  # No patch can add a file that the user has.
            del listing.files[name]
            listing.ignored.append(name)
        after = self._store.take_listed(self.path, listing, base)
        originals = {target: name for name, target in self._retargeted.items() if name in base.files}
        for name in [name for name, entry in after.files.items() if stat.S_ISLNK(entry.mode)]:
            if (target := os.readlink(self.path / name)) in originals:
                unmoved = name in base.files and self._retargeted.get(name) == target
                after.files[name] = base.files[name if unmoved else originals[target]]
        return after

    def _user_ignores(self, name: str) -> bool:
        """Whether the user has an ignored file of this name, which would stop `git apply` from adding one."""
        places = name, *(f"{parent.as_posix()}/" for parent in Path(name).parents)
        return not self._ignored.isdisjoint(places) and os.path.lexists(self._root / name)

    def _reason_to_stay(self, all_on_disk: bool) -> str | None:
        """Why the whole worktree is needed besides the diff, if it is."""
        stores = self.path / ".git", self._note.record / "modules", *self._histories
        if any(git_view.has_new_history(store, self._histories.values()) for store in stores):
            return "a repository inside it has commits, branches or staged files that exist nowhere else"
        if filters := ", ".join(sorted(self._conversion.refused)):
            return f"its diff was made without the untrusted git filter {filters}, and may not apply"
        return None if all_on_disk else "the job changed files outside its sparse checkout, which the diff lacks"

    def _clear(self, report: Report, outside_diff: list[str]) -> None:
        """Move out what the diff does not hold, and remove the rest."""
        for store in self._ignored_stores:
            if store.resolve() == store:
                remove_tree(store)
        for name, copied in self._included.items():
            with suppress(OSError):
                path = self.path / name
                if path.parent.resolve() == path.parent and stamp(path.lstat()) == copied:
                    path.unlink()
        kept, moved = self._note.home / "kept", []
        names = [name for name in outside_diff if _holds_a_file(self.path / name)]
        try:
            if names:
                kept.mkdir()
            for name in names:
                (kept / name).parent.mkdir(parents=True, exist_ok=True)
                (self.path / name).rename(kept / name)
                moved.append(name)
        except OSError:
            for name in moved:
                (kept / name).rename(self.path / name)
            raise
        report.kept = str(kept) if names else None
        self._note.remove_worktree()


def _holds_a_file(path: Path) -> bool:
    """Whether there is anything to keep at a path. A FIFO, a socket and an empty folder have no content."""
    try:
        mode = path.lstat().st_mode
        return (
            any(map(_holds_a_file, path.iterdir())) if stat.S_ISDIR(mode) else stat.S_ISREG(mode) or stat.S_ISLNK(mode)
        )
    except FileNotFoundError:
        return False
    except PermissionError:
        return True
