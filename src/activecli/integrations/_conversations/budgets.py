"""Keeps what budgets have spent in the store, so that neither a restart nor a second worker begins again at zero."""

from __future__ import annotations

import os
import weakref
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from activecli.budget import BudgetTracker
from activecli.integrations._conversations.entries import BudgetMark, Store, Tally, refusal
from activecli.integrations._conversations.locks import locked

_SERVICE = "service"
_Limit = TypeVar("_Limit", int, float)


class _Account(NamedTuple):
    name: str
    counted: tuple[float, int] | None = None
    """The tracker's totals when it last agreed with the tally."""


def lower(one: _Limit | None, other: _Limit | None) -> _Limit | None:
    """The stricter of two limits."""
    return min((limit for limit in (one, other) if limit is not None), default=None)


class Budgets:
    """Any number of trackers, in any worker, may share a tally. Each adds what it has counted, and takes the sum."""

    def __init__(self, store: Store, common: BudgetTracker | None) -> None:
        self._store, self._common = store, common
        self._accounts: weakref.WeakKeyDictionary[BudgetTracker, _Account] = weakref.WeakKeyDictionary()
        if common is not None:
            self._accounts[common] = _Account(_SERVICE)
            self._agree(common)

    def settle(self, tracker: BudgetTracker, key: str) -> BudgetMark:
        """Bring the tracker of this conversation and its tally up to date with each other."""
        name = self._accounts.setdefault(tracker, _Account(os.urandom(8).hex())).name
        self._agree(tracker, None if name == _SERVICE else key)
        if name == _SERVICE and self._common is not None and self._common is not tracker:
            self._agree(self._common)
        limits = {"max_usd": tracker.max_usd, "warn_at_usd": tracker.warn_at_usd}
        return BudgetMark(account=name, max_tokens=tracker.max_tokens, priced=tracker.price is not None, **limits)

    def restore(self, mark: BudgetMark) -> BudgetTracker:
        """A tracker that shares the tally, with limits no higher than the marked ones."""
        live = next((one for one, account in self._accounts.items() if account.name == mark.account), None)
        price = None if live is None else live.price
        if mark.priced and price is None:
            raise refusal("its budget had a price function, and has none now. Give budget= to reopen().")
        limits = mark.max_usd, mark.max_tokens
        if live is not None:
            limits = lower(mark.max_usd, live.max_usd), lower(mark.max_tokens, live.max_tokens)
            if limits == (live.max_usd, live.max_tokens):
                return live
        tracker = BudgetTracker(limits[0], mark.warn_at_usd, limits[1], price)
        self.adopt(tracker, mark)
        return tracker

    def adopt(self, tracker: BudgetTracker, mark: BudgetMark) -> None:
        """The tracker takes the place of the marked one, and so has spent at least as much."""
        if self._accounts.setdefault(tracker, _Account(mark.account)).name != mark.account:
            tally = self._store.read(_key(mark.account), Tally) or Tally()
            tracker.record(tally.usd - tracker.total_usd, tally.tokens - tracker.total_tokens)
        self._agree(tracker)

    def leave(self, mark: BudgetMark, key: str) -> None:
        """The conversation no longer has this budget."""
        with locked(_key(mark.account)):
            if mark.account != _SERVICE and (tally := self._store.read(_key(mark.account), Tally)):
                if others := [one for one in tally.conversations if one != key]:
                    self._store.write(_key(mark.account), replace(tally, conversations=others))
                else:
                    self._store.delete(_key(mark.account))

    def _agree(self, tracker: BudgetTracker, user: str | None = None) -> None:
        name, counted = self._accounts[tracker]
        with locked(_key(name)):
            stored = self._store.read(_key(name), Tally)
            tally, usd, tokens = stored or Tally(), tracker.total_usd, tracker.total_tokens
            if stored is None or counted is None:
                tally = replace(tally, usd=max(tally.usd, usd), tokens=max(tally.tokens, tokens))
            else:  # After a reset(), the difference is negative.
                total = max(round(tally.usd + usd - counted[0], 12), 0.0)
                tally = replace(tally, usd=total, tokens=max(tally.tokens + tokens - counted[1], 0))
            if user is not None and user not in tally.conversations:
                tally = replace(tally, conversations=[*tally.conversations, user])
            if tally != (stored or Tally()):
                self._store.write(_key(name), tally)
        self._accounts[tracker] = _Account(name, (tally.usd, tally.tokens))
        if tally.usd < usd or tally.tokens < tokens:
            tracker.reset()
            usd, tokens = 0.0, 0
        if (tally.usd, tally.tokens) != (usd, tokens):
            tracker.record(tally.usd - usd, tally.tokens - tokens)


def _key(account: str) -> str:
    return f"budget.{account}"
