"""What all the maps of one batch share: the jobs' settings, the gate, the journal and the totals."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from activecli import _providers
from activecli._batch.gate import Gate
from activecli._batch.handover import Handover
from activecli._batch.routes import Links
from activecli._batch.scripted import is_scripted
from activecli._batch.task import Task
from activecli._command import placed
from activecli._command.base import CommandBase
from activecli._command.notices import NoticeLog
from activecli._command.options import Options, model_name
from activecli.errors import ClosedError
from activecli.jobs import BatchStats, Job
from activecli.provider import ProviderLike
from activecli.retry import RetryPolicy

if TYPE_CHECKING:
    from activecli._batch.journal import Journal
    from activecli._batch.recorder import Recorder


def absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


class BatchState:
    def __init__(self, provider: ProviderLike, options: dict[str, Any], concurrency: int, backoff: RetryPolicy) -> None:
        self.provider = _providers.resolve(provider)
        if options.get("tools") is not None and hasattr(options["tools"], "__next__"):
            options["tools"] = list(options["tools"])  # every job reads it
        checked = Options.checked(options)
        if checked.resume is not None or checked.background:
            raise ValueError("a batch takes neither resume nor background: each job is one turn of a new conversation")
        self.budget = checked.budget
        if self.budget is not None:
            self.budget._check_countable(self.provider)
        if checked.fallback:
            CommandBase(self.provider, checked)  # It raises for a fallback that could not take over.
        self.options = {**options, "working_dir": checked.working_dir, "model": checked.model, "budget": None}
        self.options |= {"allow": checked.allow, "fallback": checked.fallback}  # They may have been iterators.
        self._links = Links(checked.fallback, backoff.max_backoff)
        self.notice_log = NoticeLog()
        self.backoff = backoff
        self.gate = Gate(concurrency, backoff)
        self.journal: Journal | None = None
        self.recorder: Recorder | None = None
        self.own_files: tuple[str, ...] = ()
        self.handover = Handover()
        self.stats = BatchStats()
        self.closed = False
        self._checked = checked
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
        place = options["place"] = placed.kept(self._checked.place, job.place, "each job of this batch")
        placed.check_local(place, worktree=worktree)
        if placed.is_remote(place) and (place != self._checked.place or str(job.working_dir).startswith("~")):
            options["working_dir"] = placed.working_dir(place, job.working_dir)
        elif job.working_dir is not None:
            joined = os.path.join(options["working_dir"], os.path.expanduser(job.working_dir))
            options["working_dir"] = placed.working_dir(place, joined)
        options |= {name: value for name in ("model", "timeout") if (value := getattr(job, name)) is not None}
        given: Any = job.attachments
        items = tuple(absolute(x) if x and isinstance(x, str) else x for x in given)
        task = Task(job=job, provider=provider, options=options, attachments=items, output=output, worktree=worktree)
        options["fallback"], chain = None, self._links.chain(provider, model_name(options["model"]))
        return replace(task, own_files=self.own_files, chain=chain)

    def open_journal(self, path: str) -> None:
        from activecli._batch.journal import Journal
        from activecli._batch.recorder import Recorder

        with self._opening:
            if self.journal is None and not self.closed:
                journal = Journal(path, scripted=is_scripted(self.provider))
                self.recorder, self.journal = Recorder(journal, self._checked), journal
                self.count(journal.cost_usd, tokens=journal.tokens)
                if self.budget is not None:
                    self.budget._catch_up(journal.id, journal.cost_usd or 0.0, journal.tokens)

    def close_journal(self) -> None:
        with self._opening:
            if self.journal is not None:
                self.journal.close()

    def charge(self, usd: float | None, tokens: int) -> None:
        if self.journal is not None:
            self.journal.spend(usd, tokens)
        self.count(usd, tokens=tokens)
        if self.budget is not None:
            self.budget._record_for(None if self.journal is None else self.journal.id, usd or 0.0, tokens)

    def count(self, usd: float | None = None, **added: int) -> None:
        with self._lock:
            stats = self.stats
            cost = stats.cost_usd if usd is None else round((stats.cost_usd or 0.0) + usd, 12)
            self.stats = replace(stats, cost_usd=cost, **{name: getattr(stats, name) + n for name, n in added.items()})

    def count_changed(self, parts: tuple[str, ...]) -> None:
        """Count a job that ran again, as these parts of it had changed."""
        with self._lock:
            stats = self.stats
            changes = stats.changes | {part: stats.changes.get(part, 0) + 1 for part in parts}
            self.stats = replace(stats, changed=stats.changed + 1, changes=changes)

    def check_open(self) -> None:
        if self.closed:
            raise ClosedError("The batch is closed. Make another; with the same journal, it carries on.")
