"""Which commands are in memory. Nothing here waits, so no request can come between a look and a change."""

from __future__ import annotations

import logging
import time
import weakref
from collections.abc import Mapping, MutableMapping
from contextlib import suppress
from functools import partial
from typing import Any

from starlette.exceptions import HTTPException

from activecli._command import fallback
from activecli._command.base import CommandBase
from activecli._command.options import Options
from activecli._providers import resolve
from activecli.errors import ClosedError, UnsupportedError, WorkingDirError
from activecli.integrations._conversations import terms
from activecli.integrations._conversations.budgets import Budgets
from activecli.integrations._conversations.command import ServedCommand
from activecli.integrations._conversations.entries import BudgetMark, Entry, Store, Terms, is_id, refusal
from activecli.integrations._conversations.keeper import Keeper, check_free
from activecli.integrations._conversations.locks import locked
from activecli.integrations._conversations.service import Service
from activecli.provider import ProviderLike

_log = logging.getLogger("activecli")


def _unknown() -> HTTPException:
    return HTTPException(404, "There is no such conversation.")


class Roster:
    """Conversations that are nowhere else."""

    def __init__(self, service: Service, limit: int) -> None:
        self.commands: dict[str, ServedCommand] = {}
        self._service, self._limit = service, limit

    def open(self, key: str, own: Mapping[str, Any]) -> None:
        if len(self.commands) >= self._limit:
            raise HTTPException(503, f"There are already {self._limit} conversations. Close one first.")
        self.commands[key] = self._service.open(own)

    def get(self, key: str) -> ServedCommand:
        if key not in self.commands:
            raise _unknown()
        return self.commands[key]

    def has(self, key: object) -> bool:
        return key in self.commands

    def ids(self) -> list[str]:
        return list(self.commands)

    def remove(self, key: str) -> ServedCommand | None:
        """Forget a conversation, and return the command that has to be closed."""
        self.get(key)
        return self.commands.pop(key)

    def clear(self) -> list[ServedCommand]:
        """Let go of all commands, for the caller to close."""
        commands, self.commands = list(self.commands.values()), {}
        return commands

    def tidy(self) -> None:
        """Called now and then."""


class StoredRoster(Roster):
    """The store has every conversation, and `commands` those that were used last, with the latest at the end."""

    def __init__(self, service: Service, limit: int, mapping: MutableMapping[Any, Any]) -> None:
        super().__init__(service, limit)
        self._store = Store(mapping)
        self._budgets = Budgets(self._store, service.options.budget)
        self._unstored: dict[str, dict[str, Any]] = {}  # what a conversation needs beside its entry
        self._put_away: weakref.WeakValueDictionary[str, ServedCommand] = weakref.WeakValueDictionary()
        self._ending: list[ServedCommand] = []  # closed, with a process that is on its way out

    def open(self, key: str, own: Mapping[str, Any]) -> None:
        self._make_room()
        command = self._service.open(own)
        try:
            self._attach(key, command, None, terms.own_names(self._service, own), own).save()
        except BaseException:
            self._unstored.pop(key, None)
            self._end(command)
            raise
        self.commands[key] = command

    def get(self, key: str) -> ServedCommand:
        self._release()
        command = self.commands.get(key)
        if command is not None and _is_at_work(command):  # It can be answered and interrupted while the store is down.
            return command
        entry = self._entry(key)
        if command is not None and command._keeper is not None and command._keeper.knows(entry):
            if not command._state.inbox.closing or not command._save_again():
                self.commands[key] = self.commands.pop(key)
                return command
            entry = self._entry(key)
        return self._load(key, entry, None, {})

    def reopen(self, key: str, provider: ProviderLike | None, given: Mapping[str, Any]) -> ServedCommand:
        if fixed := [name for name in ("resume", "working_dir", "worktree") if name in given]:
            raise ValueError(f"a conversation keeps its {fixed[0]}: to have another, use open()")
        Options.checked({**given, "working_dir": "/"})
        if (command := self.commands.get(key)) is not None:
            command._state.inbox.check_free()
            if (keeper := command._keeper) and not keeper.saved and keeper.knows(self._entry(key)):
                keeper.save()
        entry = self._entry(key)
        check_free(entry.busy)
        command = self._load(key, entry, provider, given)
        assert command._keeper is not None
        command._keeper.save()
        had, tracker = entry.terms.budget, command._state.inbox.budget
        if had is not None and (tracker is None or self._budgets.settle(tracker, key).account != had.account):
            self._budgets.leave(had, key)
        return command

    def has(self, key: object) -> bool:
        return is_id(key) and self._store.text(str(key)) is not None

    def ids(self) -> list[str]:
        return self._store.ids()

    def remove(self, key: str) -> ServedCommand | None:
        if key not in self.commands and not self.has(key):
            raise _unknown()
        entry = None
        with suppress(HTTPException):  # One that is damaged can be deleted too.
            entry = self._store.read(key, Entry)
        with locked(key):
            self._store.delete(key)
        if entry is not None and entry.terms.budget is not None:
            with suppress(HTTPException):
                self._budgets.leave(entry.terms.budget, key)
        return self._forget(key)

    def clear(self) -> list[ServedCommand]:
        ending, self._ending = self._ending, []
        self._put_away.clear()
        return [*super().clear(), *ending]

    def tidy(self) -> None:
        self._release()
        for command in list(self.commands.values()):
            command._save_again()

    def _entry(self, key: str) -> Entry:
        if is_id(key) and (entry := self._store.read(key, Entry)) is not None:
            return entry
        if (command := self._forget(key)) is not None:  # Another worker has closed it.
            self._end(command)
        raise _unknown()

    def _forget(self, key: str) -> ServedCommand | None:
        self._unstored.pop(key, None)
        self._put_away.pop(key, None)
        if (command := self.commands.pop(key, None)) is not None:
            command._state.keeper = command._refresh = None
        return command

    def _load(self, key: str, entry: Entry, chosen: ProviderLike | None, explicit: Mapping[str, Any]) -> ServedCommand:
        service, had, unstored = self._service, entry.terms, self._unstored.get(key, {})
        given = {**{name: unstored[name] for name in had.withheld if name in unstored}, **explicit}
        try:
            options = terms.restore(service, had, given)
            others = [choice.provider for choice in fallback.checked("fallback", given.get("fallback") or ())]
            known = [*([unstored["provider"]] if "provider" in unstored else []), *others]
            provider = terms.find(service, had.provider, known, "provider") if chosen is None else resolve(chosen)
            if "budget" not in given:
                common = None if "budget" in had.own else service.options.budget
                options["budget"] = common if had.budget is None else self._budgets.restore(had.budget)
            elif had.budget is not None and given["budget"] is not None:
                self._budgets.adopt(given["budget"], had.budget)
            if key not in self.commands:
                self._make_room()
            command = service.load(entry.conversation, provider, options)
        except (ValueError, UnsupportedError, WorkingDirError) as error:
            raise refusal(str(error.args[0])) from error
        # No earlier command of this conversation, in any worker, has given out such a number.
        command._state.feed.replay.begin_at(max(time.time_ns() // 1000, entry.seq + 1))
        if (held := self.commands.pop(key, None)) is not None:
            if held._keeper is not None and not held._keeper.saved:
                _log.error("a conversation's latest state here is lost, as another worker has stored a different one")
            self._end(held._become(command))
        elif (held := self._put_away.pop(key, None)) is not None:
            held._become(command)
        command = self.commands[key] = held or command
        self._attach(key, command, entry, terms.own_names(service, explicit, had.own), given)
        return command

    def _attach(
        self, key: str, command: ServedCommand, entry: Entry | None, own: list[str], given: Mapping[str, Any]
    ) -> Keeper:
        service, unstored = self._service, self._unstored

        def describe(command: CommandBase, budget: BudgetMark | None) -> Terms:
            described = terms.describe(service, command, own, budget)
            needed = {name: given[name] for name in described.withheld if name in given}
            if described.provider.source == "own":
                needed["provider"] = command.provider
            if needed:
                unstored[key] = needed
            return described

        keeper = command._state.keeper = Keeper(self._store, self._budgets, key, command, entry, describe)
        command._refresh = partial(_refresh, weakref.ref(self), key, weakref.ref(command))
        return keeper

    def _make_room(self) -> None:
        """Put away the idle conversation that was used longest ago, and if it can be, one that nobody listens to."""
        if len(self.commands) < self._limit:
            return
        for key, command in sorted(self.commands.items(), key=lambda item: item[1]._state.inbox.observers.present):
            if not _is_at_work(command) and command._save_again():
                self._put_away[key] = self.commands.pop(key)
                self._end(command._become(command))
                return
        raise HTTPException(503, f"All {self._limit} conversations that fit in memory are in use. Try again later.")

    def _end(self, command: ServedCommand) -> None:
        state = command._state
        state.keeper = None
        state.inbox.close()
        state.changed.notify()
        self._ending.append(command)
        self._release()

    def _release(self) -> None:
        """Let go of the worktrees of closed commands whose processes have ended."""
        for command in [one for one in self._ending if one._engine.driver is None]:
            self._ending.remove(command)
            command._state.workspace.release()


def _refresh(roster: weakref.ref[StoredRoster], key: str, held: weakref.ref[ServedCommand]) -> None:
    """The references are weak, so that dropping the conversations ends their processes at once."""
    command, owner = held(), roster()
    assert command is not None
    if owner is not None and owner._put_away.get(key) is not command:
        command._state.inbox.check_open()
    if owner is not None and owner.get(key) is not command:
        raise ClosedError("The command is closed. Take the conversation from Conversations again.")
    command._state.inbox.check_open()


def _is_at_work(command: ServedCommand) -> bool:
    state = command._state
    return not state.idle or bool(state.inbox.starts) or state.inbox.exclusive is not None
