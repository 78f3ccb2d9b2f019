"""What a worker is given, and what it gives back. Both can be pickled, as the worker may be another machine."""

from __future__ import annotations

from typing import Any

import msgspec

from activecli._batch.legs import Totals
from activecli._batch.routes import Link
from activecli.attachments import Attachment
from activecli.errors import RateLimitError
from activecli.events import NoticeEvent
from activecli.jobs import Job
from activecli.provider import Provider
from activecli.results import Result


class Task(msgspec.Struct, frozen=True, kw_only=True):
    """A job with the batch's settings filled in. Its paths are absolute."""

    job: Job
    provider: Provider
    options: dict[str, Any]
    """For `open()`, without the budget, which stays with the batch."""
    attachments: tuple[str | Attachment, ...]
    output: Any
    worktree: bool
    own_files: tuple[str, ...] = ()
    """The files that the batch writes, such as its journal. A worktree gets no copy of them."""
    chain: tuple[Link, ...] = ()
    """The job's provider and then its fallbacks, if it has any."""


class Report(msgspec.Struct, kw_only=True):
    """One attempt at a task."""

    result: Result[Any] | None = None
    """Also that of a turn that failed, which has to be paid for."""
    error: BaseException | None = None
    answer: Any = None
    """A typed answer before validation, if the CLI gave it apart from the result's text."""
    prompted: bool = False
    has_side_effects: bool = False
    """Whether the agent did anything that a second attempt would do twice."""
    throttled: bool = False
    """Whether the CLI met a rate limit that no fallback covered, even one that it got over."""
    limits: dict[int, RateLimitError] = {}
    """The limits that were met, by their place in the task's chain."""
    legs: list[Totals] = []
    """What had been spent each time that a provider was left."""
    notices: list[NoticeEvent] = []
    """From a worker, for the caller's log."""
    diff: str | None = None
    kept: str | None = None
    note: Any = None
    """The `leftovers.Note` of a worktree job's files, which are on disk until the user has its outcome."""
