"""Where a thread is to be cut."""

from __future__ import annotations

from activecli._providers.codex import history
from activecli._providers.codex.rollouts import Rollouts
from activecli.adapter import Setup


def first_to_drop(setup: Setup, home: str, path: str) -> str | None:
    """The turn after `setup.rewind_to`, if there is one. Raises if cutting there would not leave just that much."""
    turns = [turn.get("id") for turn in history.listed(Rollouts(setup, home).records(path))]
    if setup.rewind_to not in turns:
        raise LookupError("it has no such turn.")
    following = turns[turns.index(setup.rewind_to) + 1 :]
    if following[:1] == [None]:  # Codex cuts only where a turn of its own begins.
        raise LookupError("it would keep the turns that it was told afterwards.")
    return following[0] if following else None
