"""Snapshots of a folder before and after each turn."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from activecli.results import FileChange


class Checkpoints:
    """One command's checkpoints. Making one does no I/O, and any thread may call it, also after the command's close.

    An id names one turn's two snapshots. It is all that is needed to find them again, from a fork in another folder or
    from another program, and may be a stranger's text. What goes wrong raises `CheckpointError`.
    """

    def __init__(self, working_dir: str) -> None:
        self.working_dir = working_dir

    def begin(self, give_up: Callable[[], bool]) -> str:
        """Take the snapshot before a turn, and return the checkpoint's id."""
        raise NotImplementedError

    def end(
        self, checkpoint: str, is_shared: Callable[[], bool], give_up: Callable[[], bool]
    ) -> tuple[FileChange, ...]:
        """Take the snapshot after the turn. `is_shared` then says whether another command had a turn there too."""
        raise NotImplementedError

    def adopt(self, checkpoints: Sequence[str]) -> None:
        """Make the checkpoints that a fork has inherited last as long as this object."""
        raise NotImplementedError

    def undo(self, checkpoints: Sequence[str], give_up: Callable[[], bool]) -> tuple[FileChange, ...]:
        """Undo these turns, oldest given first, and return what they had changed. Or raise `ConflictError`."""
        raise NotImplementedError

    def diff(self, checkpoints: Sequence[str], give_up: Callable[[], bool]) -> str:
        """What these turns changed, as one patch."""
        raise NotImplementedError

    def keep(self, checkpoints: Sequence[str]) -> None:
        """Make these last for 30 days from now."""
        raise NotImplementedError
