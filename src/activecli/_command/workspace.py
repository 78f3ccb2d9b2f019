"""A command's folder, with its checkpoints and its worktree if it has them. Their code is loaded only then."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from activecli._command import folders
from activecli._command.conversation import Worktree
from activecli._command.entries import Entry
from activecli.errors import CheckpointError, ConflictError, _NotEnabledError
from activecli.results import FileChange

if TYPE_CHECKING:
    from activecli._workspace.checkpoints import Checkpoints
    from activecli._workspace.copy import Copy

GiveUp = Callable[[], bool]


class Workspace:
    """All methods but `visit` block. `borrowed` are other commands' copies, which have to last as long as this one.

    It takes over the hold with which `make_copy` returns `copy`.
    """

    def __init__(
        self, working_dir: str, *, checkpoints: bool, copy: Copy | None = None, borrowed: Sequence[Copy] = ()
    ) -> None:
        self.working_dir = working_dir if copy is None else copy.working_dir
        self.copy = copy
        self.checkpoints: Checkpoints | None = None
        self.copies = [*borrowed, *([copy] if copy else ())]
        self._held = self.copies[:]
        for one in borrowed:
            one.hold()
        if checkpoints:
            from activecli._workspace.checkpoints import Checkpoints

            self.checkpoints = Checkpoints(self.working_dir)

    @staticmethod
    def make_copy(working_dir: str, saved: Worktree | None = None, give_up: GiveUp = bool) -> Copy:
        """A new copy of the folder, or the saved one if that is still there and belongs to this folder."""
        from activecli._workspace.copy import Copy

        found = None if saved is None else Copy.reopen(saved.name, working_dir)
        return found or Copy.make(working_dir, give_up)

    @property
    def worktree(self) -> Worktree | None:
        return None if self.copy is None else Worktree(self.copy.name, self.copy.origin)

    @cached_property
    def _real_dir(self) -> str:
        return os.path.realpath(self.working_dir)

    def note_remote(self) -> None:
        """The folder is on another machine, so a turn in it changes nothing at the same path here."""
        self._real_dir = f"remote:{self.working_dir}"

    def environment(self, environ: dict[str, str], given: Collection[str]) -> dict[str, str]:
        """A CLI's environment, without inherited variables that would lead its git out of a copy."""
        if not self.copies:
            return environ
        from activecli._host.git import LOCATORS

        return {name: value for name, value in environ.items() if name not in LOCATORS or name in given}

    @property
    def takes_checkpoints(self) -> bool:
        return self.checkpoints is not None

    def stop_checkpoints(self) -> None:
        """Later turns take none, and no turn's files can be undone. Call it between turns."""
        self.checkpoints = None

    def visit(self) -> folders.Visit:
        return folders.Visit(self._real_dir, self)

    def check_undoable(self, entries: Sequence[Entry]) -> None:
        if self.checkpoints is None:
            raise _NotEnabledError("rewind(files=True) needs checkpoints: pass checkpoints=True to open().")
        if any(entry.checkpoint is None for entry in entries):
            raise CheckpointError("One of these turns was taken without checkpoints, so its changes are not known.")

    def undo(self, entries: Sequence[Entry], give_up: GiveUp) -> tuple[FileChange, ...]:
        assert self.checkpoints is not None
        if folders.is_visited(self._real_dir, self):
            paths = sorted({change.path for entry in entries for change in entry.result.changes or ()})
            message = "Another command is in a turn in this folder, so nothing was undone. Wait for its result()."
            raise ConflictError(message, paths=tuple(paths))
        return self.checkpoints.undo(_ids(entries), give_up)

    def diff(self, entries: Sequence[Entry], give_up: GiveUp) -> str:
        if self.copy is not None:
            return self.copy.diff(give_up)
        if self.checkpoints is None:
            raise _NotEnabledError("diff() needs checkpoints=True or worktree=True.")
        return self.checkpoints.diff(_ids(entries), give_up)

    def apply(self, give_up: GiveUp) -> tuple[FileChange, ...]:
        """A turn that runs in the original folder meanwhile could take these changes for its own, so it is told."""
        copy = self.own_copy("apply()")
        visit = folders.Visit(os.path.realpath(copy.origin), self)
        try:
            return copy.apply(give_up)
        finally:
            visit.leave()

    def own_copy(self, what: str) -> Copy:
        if self.copy is None:
            raise _NotEnabledError(f"{what} needs a worktree: pass worktree=True to open() or fork().")
        return self.copy

    def adopt(self, entries: Sequence[Entry]) -> None:
        """The command begins with these turns, which another took."""
        if self.checkpoints is not None and (ids := _ids(entries)):
            self.checkpoints.adopt(ids)

    def keep(self, entries: Sequence[Entry]) -> None:
        """A saved conversation names these turns' checkpoints."""
        if self.checkpoints is not None:
            self.checkpoints.keep(_ids(entries))

    def release(self) -> None:
        """The command is closed. This may be called again."""
        while self._held:
            self._held.pop().release()


def _ids(entries: Sequence[Entry]) -> list[str]:
    return [entry.checkpoint for entry in entries if entry.checkpoint is not None]
