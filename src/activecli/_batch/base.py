"""The part of a batch that never waits: its arguments and what it has to show."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Unpack

from activecli import _checks
from activecli._batch.batch_state import BatchState, absolute
from activecli._command import placed
from activecli._command.options import CommandOptions
from activecli.jobs import BatchStats
from activecli.provider import ProviderLike
from activecli.retry import RetryPolicy

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from activecli._batch.map_state import MapState

_RATE_LIMIT = RetryPolicy(max_attempts=6, initial_backoff=2, max_backoff=60, strategy="exponential")


class BatchBase:
    def __init__(
        self,
        provider: ProviderLike,
        *,
        concurrency: int = 4,
        warm: int | None = None,
        journal: str | os.PathLike[str] | None = None,
        worktree: bool = False,
        progress: bool = False,
        executor: Executor | None = None,
        rate_limit: RetryPolicy = _RATE_LIMIT,
        **options: Unpack[CommandOptions],
    ) -> None:
        """Set up the batch. No job runs before `map()`.

        Args:
            provider: The CLI for the jobs that name no other.
            concurrency: How many jobs run at once.
            warm: How many more processes start ahead of their job. The default is `concurrency`.
            journal: A file in which to record outcomes, so that a rerun skips the jobs that have succeeded.
            worktree: Whether each job works in a copy of the git repository, and returns its changes as a patch.
            progress: Whether to draw a progress bar. That needs tqdm.
            executor: A `concurrent.futures.Executor` on whose workers the jobs run.
            rate_limit: How long to pause after a rate limit, and how often to try one job.
            **options: The options of a command, for every job. `resume` and `background` are not allowed.

        Raises:
            ValueError: `checkpoints` was given without `worktree`, or `warm` with `executor`.
        """
        self.concurrency = _checks.count("concurrency", concurrency)
        if warm is not None:
            _checks.count("warm", warm, least=0)
        if executor is not None and not callable(getattr(executor, "submit", None)):
            raise _checks.wrong_type("executor", "a concurrent.futures.Executor", executor)
        if executor is not None and hasattr(executor, "get_executor"):
            raise TypeError("executor must be an Executor, not Dask's Client: pass client.get_executor()")
        if executor is not None and warm:
            raise ValueError("warm cannot be used with executor, whose workers start each CLI when they get its job")
        self.warm = 0 if executor is not None else concurrency if warm is None else warm
        self._executor = executor
        self._journal = None if journal is None else absolute(_checks.argument("journal", journal))
        self._worktree = _checks.boolean("worktree", worktree)
        self._state = BatchState(
            provider, dict(options), concurrency, _checks.instance("rate_limit", rate_limit, RetryPolicy)
        )
        placed.check_local(options.get("place"), worktree=worktree)
        if options.get("checkpoints") and not worktree:
            raise ValueError(
                "checkpoints=True needs worktree=True in a batch: in a folder that jobs share with each other and with "
                "your program, one job's changes cannot be told from the rest"
            )
        self._state.own_files = () if self._journal is None else (self._journal,)
        self._open_maps: set[MapState] = set()
        self._bar = None
        if _checks.boolean("progress", progress):
            from activecli._batch.progress import bar_type

            self._bar = bar_type()

    @property
    def stats(self) -> BatchStats:
        """How many jobs are done, failed and running, and what has been spent."""
        return self._state.stats

    def __repr__(self) -> str:
        state = self._state
        return f"<{type(self).__name__} {state.provider.name}{' closed' if state.closed else ''}: {state.stats}>"
