"""Which provider takes over a turn after a usage limit or an outage."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from copy import copy
from typing import NamedTuple, TypeAlias

from activecli import _checks, _providers
from activecli.errors import ActiveCliError, AuthError, BudgetExceededError, RateLimitError, TurnFailedError
from activecli.provider import Provider, ProviderLike

FallbackLike: TypeAlias = ProviderLike | tuple[ProviderLike, str | None]


class Choice(NamedTuple):
    """A provider and a model. With `None`, that is the one which the provider last had in the conversation."""

    provider: Provider
    model: str | None


def checked(name: str, value: object) -> tuple[Choice, ...]:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise _checks.wrong_type(name, "a list of providers, such as [Codex, (Gemini, 'a-model')]", value)
    choices = []
    for item in value:
        provider, model = item if isinstance(item, tuple | list) and len(item) == 2 else (item, None)
        named = None if model is None else _checks.word(f"a model in {name}", model)
        choices.append(Choice(_providers.resolve(provider), named))
    return tuple(choices)


class Exhausted:
    """The limits whose end is known. The jobs of a batch share one of these, from any thread."""

    def __init__(self) -> None:
        self._limits: dict[Choice, RateLimitError] = {}
        self._left: dict[Choice, None] = {}

    def for_fork(self, *, same_providers: bool) -> Exhausted:
        """It shares the limits. Neither goes back to a provider that only the other had, as its rules may differ."""
        other = Exhausted()
        other._limits, other._left = self._limits, dict(self._left) if same_providers else {}
        return other

    def note(self, choice: Choice, error: BaseException) -> None:
        if isinstance(error, RateLimitError) and error.resets_at is not None:
            self._limits[choice], self._left[choice] = copy(error), None

    def limit_of(self, choice: Choice) -> RateLimitError | None:
        """The limit that it is under now."""
        error = self._limits.get(choice)
        return error if error and error.resets_at and error.resets_at.timestamp() > time.time() else None

    def choices(self) -> list[Choice]:
        """Those that were left for a limit."""
        return list(self._left)


class Chain:
    """The fallbacks of one turn: those that were listed, and then any that was left for a limit which has ended."""

    def __init__(self, listed: tuple[Choice, ...], exhausted: Exhausted) -> None:
        self._listed, self._exhausted = listed, exhausted
        self._tried: list[Choice] = []
        self._limits: list[RateLimitError] = []
        self._first: BaseException | None = None

    def applies_to(self, error: BaseException | None, *, prompted: bool) -> bool:
        """Whether another provider may do better. A fallback that cannot start, or has no login, is passed over."""
        if not self._listed or not isinstance(error, ActiveCliError) or isinstance(error, BudgetExceededError):
            return False
        if self._tried and (not prompted or isinstance(error, AuthError)):
            return True
        return isinstance(error, RateLimitError) or (isinstance(error, TurnFailedError) and error.retryable)

    def next(self, failed: Choice, error: BaseException) -> Choice | None:
        self._tried.append(failed)
        self._first = self._first or error
        self._exhausted.note(failed, error)
        if isinstance(error, RateLimitError):
            self._limits.append(error)
        for choice in *self._listed, *self._exhausted.choices():
            if any(choice in (tried, Choice(tried.provider, None)) for tried in self._tried):
                continue
            if (limit := self._exhausted.limit_of(choice)) is None:
                return choice
            self._limits.append(copy(limit))
        return None

    def last_word(self, error: BaseException) -> BaseException:
        """The error when none is left: the limit that ends first, or else what made the turn fall back."""
        chosen = self._first or error
        if self._limits:
            chosen = min(self._limits, key=lambda one: one.resets_at.timestamp() if one.resets_at else float("inf"))
        if chosen is not error:
            chosen.add_note(f"The last fallback failed with {type(error).__name__}: {error.args[0]}")
        return chosen
