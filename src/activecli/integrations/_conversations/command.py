"""The command that a service hands out. With a store, all that changes its conversation goes through `_changing`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

from activecli._async.command.command import AsyncCommand
from activecli.integrations._conversations.keeper import Keeper
from activecli.results import FileChange, Result

_SETTINGS = "permissions", "provider", "model"


class ServedCommand(AsyncCommand):
    _refresh: Callable[[], object] | None = None
    """Brings it up to date with the store, and back into memory. A fork has none, and is not stored."""

    @property
    def _keeper(self) -> Keeper | None:
        return keeper if isinstance(keeper := self._state.keeper, Keeper) else None

    def __setattr__(self, name: str, value: object) -> None:
        if name not in _SETTINGS or self._refresh is None:
            return super().__setattr__(name, value)
        self._refresh()
        assert self._keeper is not None
        self._keeper.check_free()
        super().__setattr__(name, value)
        return self._keeper.save()

    async def send(self, *args: Any, **options: Any) -> Any:
        with self._changing():
            return await super().send(*args, **options)

    async def compact(self, instructions: str | None = None, *, timeout: float | None = None) -> Result[None]:
        with self._changing():
            return await super().compact(instructions, timeout=timeout)

    async def rewind(self, *, files: bool, after: Result[Any] | None = None) -> tuple[FileChange, ...]:
        with self._changing():
            changes = await super().rewind(files=files, after=after)
        if self._keeper is not None and not self._keeper.saved:
            self._keeper.save()  # It raises, so that nobody takes the rewind for stored.
        return changes

    def _rewound(self) -> None:
        self._save_now()
        self._state.feed.replay.forget()
        self._state.changed.notify()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Begin from the newest entry, and mark it as busy. The end of a turn takes the mark off again."""
        if self._refresh is None:
            yield
            return
        self._state.inbox.check_free()
        self._refresh()
        keeper, inbox = self._keeper, self._state.inbox
        assert keeper is not None
        inbox.check_open()
        keeper.check_free()
        keeper.save(busy=True)
        try:
            yield
        finally:
            if keeper.busy and inbox.turn is None:
                self._save_now()

    def _save_now(self) -> None:
        if self._keeper is not None:
            self._keeper.keep()

    def _save_again(self) -> bool:
        """Whether nothing is left to store, after another try if something was."""
        keeper = self._keeper
        return keeper is None or keeper.saved or keeper.superseded or not keeper.keep()

    def _become(self, fresh: ServedCommand) -> ServedCommand:
        """Take another's conversation, so that whoever holds this command has the newest. Return what it was."""
        before = copy(self)
        vars(self).update(vars(fresh), _draft=self._draft, _unsent=self._unsent)
        return before
