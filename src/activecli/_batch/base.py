"""The part of a batch that never waits: its settings, and what its maps share."""

from __future__ import annotations

import os
import threading
from collections import Counter
from typing import TYPE_CHECKING, Any, Unpack

from msgspec.structs import replace

from activecli import _checks, _providers
from activecli._batch.gate import Gate
from activecli._batch.task import Task
from activecli._command.notices import NoticeLog
from activecli._command.options import CommandOptions, Options
from activecli._host import wsl
from activecli.errors import ClosedError
from activecli.jobs import BatchStats, Job
from activecli.provider import ProviderLike
from activecli.retry import RetryPolicy

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from activecli._batch.journal import Journal
    from activecli._batch.map_state import MapState

_RATE_LIMIT = RetryPolicy(max_attempts=6, initial_backoff=2, max_backoff=60, strategy="exponential")


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


class BatchState:
    """What the runs of one batch share."""

    def __init__(self, provider: ProviderLike, options: dict[str, Any], concurrency: int, backoff: RetryPolicy) -> None:
        self.provider = _providers.resolve(provider)
        if options.get("tools") is not None and hasattr(options["tools"], "__next__"):
            options["tools"] = list(options["tools"])  # every job reads it
        checked = Options(options)
        if checked.resume is not None or checked.background:
            raise ValueError("a batch takes neither resume nor background: each job is one turn of a new conversation")
        self.budget = checked.budget
        if self.budget is not None:
            self.budget._check_countable(self.provider)
        self.options = {**options, "working_dir": checked.working_dir, "model": checked.model, "budget": None}
        self.options["allow"] = checked.allow  # it may have been an iterator
        self.notice_log = NoticeLog()
        self.backoff = backoff
        self.gate = Gate(concurrency, backoff)
        self.journal: Journal | None = None
        self.stats = BatchStats()
        self.runs: set[MapState] = set()
        self.closed = False
        self._seen: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._opening = threading.Lock()

    def task(self, job: Job, output: object, worktree: bool) -> Task:
        options, provider = dict(self.options), self.provider
        if job.provider is not None:
            named = _providers.resolve(job.provider)
            if named.name != provider.name:
                provider, options["model"] = named, None
            elif not isinstance(job.provider, str | type):  # a name alone keeps the batch's launch settings
                provider = named
        if job.working_dir is not None:
            joined = os.path.join(options["working_dir"], os.path.expanduser(job.working_dir))
            options["working_dir"] = wsl.working_dir("working_dir", joined)
        options |= {name: value for name in ("model", "timeout") if (value := getattr(job, name)) is not None}
        given: Any = job.attachments
        items = tuple(_absolute(x) if x and isinstance(x, str) else x for x in given)
        return Task(job=job, provider=provider, options=options, attachments=items, output=output, worktree=worktree)

    def key(self, task: Task) -> str:
        """Equal jobs are told apart by how many came before."""
        from activecli._batch.journal import fingerprint

        if task.job.id is not None:
            return f"id:{task.job.id}"
        digest = fingerprint(task)
        with self._lock:
            self._seen[digest] += 1
            return f"{digest}:{self._seen[digest]}"

    def open_journal(self, path: str) -> None:
        from activecli._batch.journal import Journal

        with self._opening:
            if self.journal is None and not self.closed:
                journal = self.journal = Journal(path)
                self.count(journal.cost_usd, tokens=journal.tokens)
                if self.budget is not None:
                    self.budget._catch_up(journal.id, journal.cost_usd or 0.0, journal.tokens)

    def close_journal(self) -> None:
        with self._opening:
            if self.journal is not None:
                self.journal.close()

    def charge(self, usd: float | None, tokens: int) -> None:
        self.count(usd, tokens=tokens)
        if self.budget is not None:
            self.budget._record_for(None if self.journal is None else self.journal.id, usd or 0.0, tokens)

    def count(self, usd: float | None = None, **added: int) -> None:
        with self._lock:
            stats = self.stats
            cost = stats.cost_usd if usd is None else round((stats.cost_usd or 0.0) + usd, 12)
            self.stats = replace(stats, cost_usd=cost, **{name: getattr(stats, name) + n for name, n in added.items()})

    def check_open(self) -> None:
        if self.closed:
            raise ClosedError("The batch is closed. Make another; with the same journal, it carries on.")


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
        """`warm` is how many more processes are started ahead of their turn: by default, as many as `concurrency`.

        `rate_limit` gives the pauses after a rate limit, and how often one job is tried. The other options are those
        of a command, for every job.
        """
        self.concurrency = _checks.count("concurrency", concurrency)
        if isinstance(warm, bool) or not isinstance(warm, int | None):
            raise _checks.wrong_type("warm", "an int", warm)
        if warm is not None and warm < 0:
            raise ValueError(f"warm must be at least 0, not {warm}")
        if executor is not None and not callable(getattr(executor, "submit", None)):
            raise _checks.wrong_type("executor", "a concurrent.futures.Executor", executor)
        if executor is not None and hasattr(executor, "get_executor"):
            raise TypeError("executor must be an Executor, not Dask's Client: pass client.get_executor()")
        if executor is not None and warm:
            raise ValueError("warm cannot be used with executor, whose workers start each CLI when they get its job")
        self.warm = 0 if executor is not None else concurrency if warm is None else warm
        self._executor = executor
        self._journal = None if journal is None else _absolute(_checks.argument("journal", journal))
        self._worktree = _checks.boolean("worktree", worktree)
        self._state = BatchState(
            provider, dict(options), concurrency, _checks.instance("rate_limit", rate_limit, RetryPolicy)
        )
        self._bar = None
        if _checks.boolean("progress", progress):
            from activecli._batch.progress import bar_type

            self._bar = bar_type()

    @property
    def stats(self) -> BatchStats:
        """How many jobs are done, failed and running, and what has been spent."""
        return self._state.stats

    def __repr__(self) -> str:
        shared = self._state
        return f"<{type(self).__name__} {shared.provider.name}{' closed' if shared.closed else ''}: {shared.stats}>"
