"""A copy of the user's checkout for one job. It is removed only once all that the job left is safe elsewhere."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from activecli._batch import filter_trust
from activecli._batch.leftovers import Note, save_patch
from activecli._batch.task import Report
from activecli._snapshot.conversion import Conversion
from activecli._snapshot.listing import Listing
from activecli._snapshot.repository import Repository
from activecli._snapshot.store import Store
from activecli._workspace.checkout import Checkout, failing_as, holds_a_file, place_in
from activecli._workspace.checkout import locate as locate
from activecli._workspace.filling import fill
from activecli._workspace.state import remove_tree
from activecli.errors import WorktreeError
from activecli.jobs import Job

_log = logging.getLogger("activecli")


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
        with failing_as(f"A worktree of {self._root} could not be made."):
            place = place_in(repository, working_dir)
            note = self._note = Note.begin(repository, job)
            self.path = note.home / note.name
            self.working_dir = self.path / place
            try:
                self._fill(repository, give_up, attachments, withheld)
            except BaseException:
                note.remove_worktree()
                filter_trust.cancel(Path(note.folder), note.name)
                note.forget()
                raise

    def _fill(
        self, repository: Repository, give_up: Callable[[], bool], attachments: Sequence[str], withheld: Sequence[str]
    ) -> None:
        note, objects = self._note, repository.common_dir / "objects"
        self._store = Store(note.store, object_format=repository.object_format, borrowed=objects, give_up=give_up)
        note.unprompted.touch()
        git = self._store.git
        self._conversion = Conversion(repository, filter_trust.begin(git, Path(note.folder), note.name, repository))
        listing = Listing(git, self._root)
        note.home.mkdir(0o700)
        start = fill(self._store, repository, listing, self.path, attachments, withheld)
        self.working_dir.mkdir(parents=True, exist_ok=True)
        self._checkout = Checkout(self.path, start, self._store, self._conversion)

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
            with failing_as(f"The job's changes could not be made into a diff, so {self.path} is kept."):
                after, all_on_disk = self._checkout.take()
                changes = self._store.diff(self._checkout.start.base, after, self._conversion)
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

    def _reason_to_stay(self, all_on_disk: bool) -> str | None:
        """Why the whole worktree is needed besides the diff, if it is."""
        if reason := self._checkout.beyond_files(all_on_disk):
            return reason
        if filters := ", ".join(sorted(self._conversion.refused)):
            return f"its diff was made without the untrusted git filter {filters}, and may not apply"
        return None

    def _clear(self, report: Report, outside_diff: list[str]) -> None:
        """Move out what the diff does not hold, and remove the rest."""
        self._checkout.remove_untouched()
        kept, moved = self._note.home / "kept", []
        names = [name for name in outside_diff if holds_a_file(self.path / name)]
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
