"""Decides when the patch file of a worktree job may go: once its changes cannot be lost with this program."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from activecli.jobs import Outcome

if TYPE_CHECKING:
    from activecli._batch.leftovers import Note

_log = logging.getLogger("activecli")


class Handover:
    """The patch files of one batch. Each belongs to one `map()`, its `owner`, and to a job's index there."""

    def __init__(self) -> None:
        self._held: dict[object, dict[int, Note]] = {}
        self._handed: list[Note] = []
        """Those that a consumer was given, which then left off reading. It may have failed on one."""
        self.leftovers_reported = False

    def report_leftovers(self) -> None:
        """Warn of what earlier batches left behind. This blocks."""
        from activecli._batch import leftovers

        self.leftovers_reported = True
        leftovers.report()

    def hold(self, owner: object, index: int, note: Note | None) -> None:
        if note is not None:
            note.adopt(index)
            self._held.setdefault(owner, {})[index] = note

    def release(self, owner: object, index: int) -> None:
        """The journal has the job's outcome, and a rerun will yield it."""
        if (note := self._held.get(owner, {}).pop(index, None)) is not None:
            note.release()

    def end_map(self, owner: object, unread: Iterable[Outcome[Any]], *, read_to_the_end: bool) -> None:
        notes = self._held.pop(owner, {})
        for outcome in unread:
            if not outcome.replayed and (outcome.diff or outcome.kept):
                _rescue(outcome, notes.pop(outcome.index, None))
        for note in notes.values():
            if read_to_the_end:
                note.release()
            else:
                self._handed.append(note)

    def end_batch(self, *, failing: bool) -> None:
        """`failing` is whether an exception is on its way up, which takes the outcomes that were read with it."""
        handed, self._handed = self._handed, []
        for note in handed:
            if failing and note.patch is not None:
                _log.warning(
                    "an error ended the batch after job %s was read: its changes are in %s", note.index, note.patch
                )
                note.forget()
            else:
                note.release()


def _rescue(outcome: Outcome[Any], note: Note | None) -> None:
    """Say where the changes of an unread outcome are. The note stays, as nobody may be reading the log now."""
    from activecli._batch.leftovers import save_patch

    if outcome.diff:
        try:
            patch = save_patch(outcome.diff, note)
        except OSError as error:  # Then it is in the journal, in the kept worktree, or on the worker's machine.
            _log.warning("job %d was never read, and no patch file could be written: %s", outcome.index, error)
        else:
            _log.warning("job %d was never read: its changes are in %s", outcome.index, patch)
    if outcome.kept:
        _log.warning("job %d was never read: it left files in %s", outcome.index, outcome.kept)
