"""Which provider a job begins on, given the limits that the jobs of its batch have met, and which follow it."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from copy import copy
from math import inf

from activecli import errors
from activecli._command.fallback import Choice, Exhausted
from activecli.errors import ActiveCliError, RateLimitError, TurnFailedError
from activecli.provider import Provider

_OF_THE_JOB = (
    errors.AttachmentError,
    errors.BudgetExceededError,
    errors.CheckpointError,
    errors.ClosedError,
    errors.WorkingDirError,
)
"""Errors that any other provider would meet too."""


class Link:
    """A provider with a model, and its latest limit. Jobs share a link, from any thread; a worker gets a copy."""

    def __init__(self, choice: Choice, patience: float) -> None:
        self.choice = choice
        self.limit: tuple[float, RateLimitError] | None = None
        """The time until which no job begins here, and the reason."""
        self._patience = patience  # How long a limit with no known end is taken to last.

    @property
    def free_at(self) -> float:
        return -inf if self.limit is None else self.limit[0]

    def note(self, error: RateLimitError) -> None:
        until = error.resets_at.timestamp() if error.resets_at else time.time() + self._patience
        self.limit = until, copy(error)

    def __str__(self) -> str:
        provider, model = self.choice
        return provider.name if model == "default" else f"{provider.name} ({model})"


class Links:
    """The links of one batch."""

    def __init__(self, fallback: tuple[Choice, ...], patience: float) -> None:
        self._fallback, self._patience = fallback, patience
        self._known: dict[Choice, Link] = {}

    def chain(self, provider: Provider, model: str | None) -> tuple[Link, ...]:
        """A job's own provider and its fallbacks, or nothing if it has none.

        Each names the model that it would have after those before it, so that it is the same if a job begins there.
        """
        choices = [Choice(provider, model or "default")]
        for other, named in self._fallback:
            if named or all(other != one.provider for one in choices):
                earlier = [one.model for one in choices if one.provider.name == other.name]
                choices.append(Choice(other, named or (earlier[-1] if earlier else "default")))
        if len(choices := list(dict.fromkeys(choices))) == 1:
            return ()
        return tuple(self._known.setdefault(choice, Link(choice, self._patience)) for choice in choices)


class Route(Exhausted):
    """The way of one attempt along a chain. Its command asks this about limits, and reports each provider it leaves."""

    def __init__(self, chain: Sequence[Link], adjust: Callable[[Provider], Provider], on_leave: Callable[[], object]):
        self.met: dict[int, RateLimitError] = {}
        """The limits that this attempt has met, by their place in the chain."""
        self._chain, self._on_leave = chain, on_leave
        self._open = {Choice(adjust(link.choice.provider), link.choice.model): link for link in chain}
        self._passing: TurnFailedError | None = None

    def plan(self) -> list[Choice]:
        """Those that are free, in their order, and then the others as their limits end."""
        now = time.time()
        return sorted(self._open, key=lambda choice: max(self._open[choice].free_at, now))

    def spares(self) -> int:
        """How many are free, besides the one on which the job begins."""
        return sum(self._open[choice].free_at <= time.time() for choice in self.plan()[1:])

    def detour(self, start: Choice) -> str | None:
        """Why the job does not begin on its own provider, if it does not."""
        own, link = self._chain[0], self._open[start]
        if link is own or own.limit is None:
            return None
        end = own.limit[1].resets_at
        until = "" if end is None else f" until {end.astimezone():%Y-%m-%d %H:%M}"
        return f"{own} is under a limit{until}, so jobs go straight to {link}."

    def pass_over(self, start: Choice, error: BaseException) -> str | None:
        """Leave out a fallback that could not begin the job, and say so. `None` if the error is the job's."""
        link = self._open[start]
        if link is self._chain[0] or not isinstance(error, ActiveCliError) or isinstance(error, _OF_THE_JOB):
            return None
        del self._open[start]
        return f"The fallback {link} is passed over. {error.args[0]}"

    def verdict(self, error: BaseException | None) -> BaseException | None:
        """The job's error. One provider's long limit must not stop a batch if another has only a passing trouble."""
        if self._passing is None or not isinstance(error, RateLimitError) or error.retryable:
            return error
        return self._passing._fill(result=error.result)

    def note(self, choice: Choice, error: BaseException) -> None:
        if isinstance(error, RateLimitError):
            link = self._link(choice)
            link.note(error)
            self.met[self._chain.index(link)] = copy(error)
        if isinstance(error, TurnFailedError) and error.retryable:
            self._passing = copy(error)
        self._on_leave()

    def limit_of(self, choice: Choice) -> RateLimitError | None:
        """A limit whose end is only a guess does not keep a job from trying, once the others have failed it."""
        until, error = self._link(choice).limit or (-inf, None)
        return error if error and error.resets_at and until > time.time() else None

    def choices(self) -> list[Choice]:
        return []  # The plan has them all.

    def _link(self, choice: Choice) -> Link:
        return self._open[Choice(choice.provider, choice.model or "default")]
