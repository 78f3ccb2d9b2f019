"""Writes one command's entry. It never writes over what another command has stored, or brings back a deleted one."""

from __future__ import annotations

import logging
import os
import socket
import weakref
from collections.abc import Callable
from contextlib import suppress

from starlette.exceptions import HTTPException

from activecli._command.base import CommandBase
from activecli._host.identity import identity
from activecli.errors import TurnInFlightError
from activecli.events import Event, NoticeEvent
from activecli.integrations._conversations.budgets import Budgets
from activecli.integrations._conversations.entries import BudgetMark, Entry, Store, Terms, Worker
from activecli.integrations._conversations.locks import locked

_log = logging.getLogger("activecli")


class Keeper:
    """`loaded` is the entry that the command was made from, and `describe` gives its terms."""

    def __init__(
        self,
        store: Store,
        budgets: Budgets,
        key: str,
        command: CommandBase,
        loaded: Entry | None,
        describe: Callable[[CommandBase, BudgetMark | None], Terms],
    ) -> None:
        self.shared = loaded is not None
        self.saved = True
        self.superseded = False
        """Whether another worker's entry has taken the place of this command's, so that saving is of no use."""
        self.busy = False
        """Whether the entry says that this program is at work on it."""
        self._store, self._budgets, self._key, self._describe = store, budgets, key, describe
        self._command = weakref.ref(command)  # The driver refers to a keeper, and must not keep its command.
        self._writer, self._revision = os.urandom(8).hex(), 0
        self._base = None if loaded is None else (loaded.writer, loaded.revision)
        self._other = None if loaded is None else loaded.busy

    def knows(self, entry: Entry | None) -> bool:
        """Whether the store has nothing that the command lacks. A write that raised may have landed all the same."""
        if entry is None:
            return self._base is None
        return entry.writer == self._writer or (entry.writer, entry.revision) == self._base

    def check_free(self) -> None:
        check_free(self._other)

    def save(self, *, busy: bool = False) -> None:
        if (command := self._command()) is None:
            return
        state, was_saved, self.saved = command._state, self.saved, False
        tracker = state.inbox.budget
        terms = self._describe(command, None if tracker is None else self._budgets.settle(tracker, self._key))
        only_marks = busy and was_saved
        busy = busy or state.inbox.turn is not None or state.inbox.exclusive is not None
        self._revision += 1
        entry = Entry(
            writer=self._writer,
            revision=self._revision,
            seq=state.feed.replay.seq,
            busy=Worker(socket.gethostname(), os.getpid(), identity(os.getpid()) or "") if busy else None,
            terms=terms,
            conversation=command.save(),
        )
        with locked(self._key):
            if not self.knows(self._store.read(self._key, Entry)):
                self.superseded, self.saved = True, only_marks
                raise HTTPException(409, "Another worker has changed or closed this conversation meanwhile.")
            self._store.write(self._key, entry)
        self.saved, self.busy, self._base, self._other = True, busy, (self._writer, self._revision), None

    def keep_spend(self) -> None:
        if (command := self._command()) is not None and (tracker := command._state.inbox.budget) is not None:
            with suppress(HTTPException):  # It has been logged, and the end of the turn tries again.
                self._budgets.settle(tracker, self._key)

    def keep(self) -> list[Event]:
        try:
            self.save()
        except Exception as error:
            reason = error.detail if isinstance(error, HTTPException) else f"Saving raised {type(error).__name__}."
            text = f"The conversation could not be stored, so its latest state is only in memory. {reason}"
            _log.error("%s", text, exc_info=not isinstance(error, HTTPException))
            return [NoticeEvent(text=text)]
        return []


def check_free(worker: Worker | None) -> None:
    """Raise if another program is known to be at work on a conversation. Of one on another machine, nothing is."""
    if worker and worker.started and worker.host == socket.gethostname() and identity(worker.pid) == worker.started:
        raise TurnInFlightError("Another worker is at a turn of this conversation. Wait for its end.")
