"""A copy of the user's checkout for one job. It is removed only once all that the job left is safe elsewhere."""

from __future__ import annotations

import logging
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from activecli._batch import filter_trust, git_view
from activecli._batch.leftovers import Note, remove_tree, save_patch
from activecli._batch.task import Report
from activecli._runtime.refusals import raise_if_shortage
from activecli._snapshot.conversion import Conversion
from activecli._snapshot.git import Git, SnapshotError, read_plain
from activecli._snapshot.listing import Listing, Rules
from activecli._snapshot.repository import NoRepositoryError, Repository
from activecli._snapshot.store import Store, stamp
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
    """Making one blocks, as `collect` does. Both end early, with an error, once `give_up()` is true."""

    def __init__(self, working_dir: str, job: Job, give_up: Callable[[], bool] = bool) -> None:
        repository = locate(working_dir, give_up)
        self._root = repository.root
        with _failing_as(f"A worktree of {self._root} could not be made."):
            if not (folder := Path(working_dir).resolve()).is_relative_to(self._root):
                raise SnapshotError(f"The setting core.worktree puts {folder} outside its repository's checkout.")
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
        self._conversion = Conversion(repository, filter_trust.begin(Path(note.folder), note.name, repository))
        listing = Listing(git, self._root)
        if unread := [name for name in listing.unfit if name.endswith("/")]:
            _log.warning("a worktree of %s lacks folders that cannot be read: %s", self._root, ", ".join(unread[:10]))
        note.home.mkdir(0o700)
        self.path.mkdir()
        with_ignored = {name.rstrip("/").rpartition("/")[0] + "/" for name in listing.ignored}
        for folder in {*listing.folders} - with_ignored:  # An empty `.venv` would pass for a broken one.
            (self.path / folder).mkdir(parents=True, exist_ok=True)
        included = _included(git, self._root, listing)
        _copy_files(git, self._root, self.path, [*listing.files, *included])
        self._included = {
            name: stamp(os.lstat(self.path / name)) for name in included if os.path.lexists(self.path / name)
        }
        self.working_dir.mkdir(parents=True, exist_ok=True)
        for top, nested in listing.repositories.items():
            if top:
                git_view.imitate(git, nested, self.path / top)
        git_view.link(git, repository, self.path, note.record)
        # The copy is read and not the original, which the user may be editing.
        self._base = self._store.take_listed(self.path, Listing(git, self.path, listing.scope, listing.files))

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
                after = self._store.take(self.path, self._base)
                changes = self._store.diff(self._base, after, self._conversion)
            report.diff = "".join(change.diff for change in changes)
            if (note.record / "index.lock").exists():
                raise WorktreeError(
                    f"The job's git was cut off, and may have left files half written. {self.path} is kept."
                )
            with suppress(OSError):  # With no room for the patch, the worktree is what keeps the changes safe.
                if report.diff:
                    note.patch = save_patch(report.diff, note)
                if not (note.record / "modules").exists():  # It has the commits of submodules that the job cloned.
                    self._clear(report, [*after.left_out, *(change.path for change in changes if not change.exact)])
        finally:
            filter_trust.settle(self._store.git, Path(note.folder), note.name, self._root)
            remove_tree(note.store)
        if not (report.diff or report.kept):
            note.forget()
            report.note = None

    def _clear(self, report: Report, outside_diff: list[str]) -> None:
        """Move out what the diff does not hold, and remove the rest."""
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


def _included(git: Git, root: Path, listing: Listing) -> list[str]:
    """The ignored files that `.worktreeinclude` lists."""
    if not (patterns := read_plain(root / ".worktreeinclude")):
        return []
    ignored = [name for name in listing.ignored if not name.endswith("/")]
    for folder in (name for name in listing.ignored if name.endswith("/")):
        for parent, folders, files in os.walk(root / folder):
            git.check()
            folders[:] = [name for name in folders if name != ".git"]
            links = (name for name in folders if os.path.islink(os.path.join(parent, name)))
            start = Path(parent).relative_to(root).as_posix()
            ignored += (f"{start}/{name}" for name in (*files, *links) if name != ".git")
    return sorted(Rules(excludes=patterns, ignore_case=listing.scope[""].ignore_case).matches(git, ignored))


def _copy_files(git: Git, source: Path, target: Path, names: list[str]) -> None:
    """Copy files and links with their modes and times. One that the user has deleted meanwhile is passed over."""
    for folder in {name.rpartition("/")[0] for name in names}:
        (target / folder).mkdir(parents=True, exist_ok=True)
    for name in names:
        git.check()
        original, copy = f"{source}/{name}", f"{target}/{name}"
        with suppress(FileNotFoundError):
            status = os.lstat(original)
            if stat.S_ISLNK(status.st_mode):
                os.symlink(os.readlink(original), copy)
            elif stat.S_ISREG(status.st_mode):
                shutil.copyfile(original, copy)
                os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
                os.chmod(copy, status.st_mode & 0o777)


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
