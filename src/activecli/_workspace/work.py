"""What a command tells a checkpoint about its turn. Times are nanoseconds of the wall clock."""

from __future__ import annotations

from typing import NamedTuple


class Span(NamedTuple):
    """A time in which a tool could write to `paths`, or to any file if there are none."""

    start: float
    end: float
    paths: tuple[str, ...]


class Work(NamedTuple):
    """What the agent did in a turn."""

    spans: list[Span]
    edited: set[str]
    """The paths that an edit tool has written to."""
    commands: list[str]
