"""A private copy of a checkout, in which a command works."""

from __future__ import annotations

from collections.abc import Callable

from activecli.results import FileChange


class Copy:
    """Any thread may call it. `diff`, `apply` and `discard` work after the last `release`, too."""

    name: str
    """All that `reopen` needs."""
    origin: str
    """The working directory that was copied."""
    working_dir: str
    """Its counterpart in the copy."""

    @classmethod
    def make(cls, working_dir: str, give_up: Callable[[], bool] = bool) -> Copy:
        raise NotImplementedError

    @classmethod
    def reopen(cls, name: str) -> Copy | None:
        """The copy of this name, which may be a stranger's text, or `None` if it is gone."""
        raise NotImplementedError

    def hold(self) -> None:
        """A command works in the copy, or in a copy of it."""
        raise NotImplementedError

    def release(self) -> None:
        """Undo one `hold`. With the last, the copy goes if it was discarded, or holds nothing unapplied."""
        raise NotImplementedError

    def diff(self, give_up: Callable[[], bool]) -> str:
        """All that has changed in the copy, as one patch."""
        raise NotImplementedError

    def apply(self, give_up: Callable[[], bool]) -> tuple[FileChange, ...]:
        """Bring over the changes that have not been, and return them. Or raise `ConflictError`."""
        raise NotImplementedError

    def discard(self) -> None:
        """Delete the copy, as soon as nobody holds it."""
        raise NotImplementedError
