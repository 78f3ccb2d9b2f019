"""Decides whether a job of a batch is replayed from the journal or runs, and records the jobs that ran.

A stored success is replayed if its fingerprint is the job's and each attached path is as the job found it or left it.
Jobs that share an attachment edit it in turn, so all contents that jobs made from one content have that as their
origin, and a job that took part in those edits has not changed while the origin is the same. All but `release` blocks.
"""

from __future__ import annotations

import logging
import os
import threading
import weakref
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from activecli._batch import credentials, fingerprint, stored_answers
from activecli._batch.contents import Contents
from activecli._batch.journal import Attached, Journal, Record
from activecli._batch.scripted import is_scripted
from activecli._batch.task import Report, Task
from activecli._command.options import Options
from activecli.jobs import Outcome
from activecli.results import Result

if TYPE_CHECKING:
    from activecli._typed.output import Output

_log = logging.getLogger("activecli")

_CHANGED = "job %d ran again, as this differs from the journal: %s"
_ANSWER_LOST = (
    "job %d ran again, though it may not have changed: a journal of version 1 holds its answer only as it was after "
    "validation, and %s cannot be rebuilt from that"
)
_OTHER_CREDENTIALS = (
    "job %d was replayed, though something that looks like a key, a header or a local port differs from the journal "
    "in: %s. If that can change the answer, use a new journal."
)


class _InUse:
    """The origin of an attached path, for as long as a job that has not ended holds it."""

    def __init__(self, origin: str) -> None:
        self.origin = origin


class Entry(msgspec.Struct, kw_only=True):
    """A job as the journal sees it, from its look-up until it has ended. The fields are those of its `Record`."""

    key: str
    given: str | None
    fingerprint: dict[str, str]
    credentials: dict[str, str]
    attached: dict[str, Attached]
    """By real path."""
    holds: list[_InUse] = []
    changes: tuple[str, ...] = ()
    """The parts in which it differs from its stored success, if it has one and must run again."""
    answer_lost: bool = False
    """Whether it must run again because its typed answer cannot be rebuilt from a record of version 1."""

    def fields(self) -> dict[str, Any]:
        attached = msgspec.to_builtins(list(self.attached.values()))
        return {
            "given": self.given,
            "fingerprint": self.fingerprint,
            "credentials": self.credentials,
            "attached": attached,
        }


class Recorder:
    """The journal of one batch, with what the batch has seen of its jobs so far."""

    def __init__(self, journal: Journal, options: Options) -> None:
        self._journal, self._options = journal, options
        self._contents = Contents(journal.path)
        self._shared: tuple[Output | None, dict[str, str], fingerprint.LeftOut] | None = None
        self._check_value = cache(partial(credentials.check_value, salt=journal.id))
        self._seen: Counter[str] = Counter()
        self._in_use: weakref.WeakValueDictionary[str, _InUse] = weakref.WeakValueDictionary()
        self._reported: set[tuple[str, str]] = set()
        self._lock = threading.RLock()

    def look_up(
        self, index: int, task: Task, output: Output | None, stopped: Callable[[], bool]
    ) -> tuple[Entry | None, Outcome[Any] | None]:
        """The entry of a job that is to run, or the outcome of one that is replayed. Neither, once `stopped()`."""
        entry, job = self._entry(task, output, stopped), task.job
        if stopped():
            return None, None
        old_key = None
        if self._journal.has_version_1:
            old_key = entry.key if job.id is not None else self._numbered(fingerprint.version_1(task))
        record, entry.changes = self._match(entry, task, old_key)
        if record and record.result and record.result.changes is None and self._options.checkpoints:
            entry.changes = ("checkpoints",)
        elif record is not None and record.result is not None:
            try:
                result = _typed(record, record.result, task, output)
            except stored_answers.LostAnswerError:
                entry.answer_lost = True
            except Exception:  # a mismatch, or a validator of the user's
                entry.changes = ("output",)
            else:
                if record.key == old_key and record.fingerprint is None and old_key not in self._journal.adopted:
                    self._journal.adopt(entry.key, old_key, entry.fields())
                if parts := _unequal(entry.credentials, record.credentials):
                    self._report(_OTHER_CREDENTIALS, index, ", ".join(sorted(parts)))
                stored: dict[str, Any] = {name: getattr(record, name) for name in ("cost_usd", "diff", "kept")}
                return None, Outcome(
                    index=index, job=job, result=result, replayed=True, _tokens=record.tokens, **stored
                )
        with self._lock:
            entry.holds = [self._in_use.setdefault(path, _InUse(one.origin)) for path, one in entry.attached.items()]
        return entry, None

    def begin(self, entry: Entry, stopped: Callable[[], bool]) -> None:
        """Read a job's attachments again as its turn begins, since it may have waited behind a job that edits them."""
        for path, attached in entry.attached.items():
            content = self._contents.digest(path, stopped)
            attached.before = attached.before if stopped() else content

    def record(self, entry: Entry, task: Task, outcome: Outcome[Any], report: Report) -> None:
        """Write the outcome of a job that ran."""
        for path, attached in entry.attached.items():
            if (now := self._contents.digest(path)) != attached.before:
                if _may_have_edited(path, task, report.result):
                    attached.after = now
                else:
                    attached.before = None
        try:
            fields = outcome.to_dict()
        except (TypeError, ValueError):  # a validator made what JSON cannot hold, and can make it again
            fields = replace(outcome, result=outcome.result and replace(outcome.result, output=None)).to_dict()
        del fields["replayed"]
        if _is_script(task, outcome.result):
            fields["scripted"] = True
        if task.output is not None and outcome.result is not None:
            snapshot = stored_answers.snapshot(outcome.result.output)
            if snapshot != fields["result"]["output"]:
                fields["snapshot"] = snapshot
        self._journal.add(entry.key, {**fields, "tokens": outcome._tokens, "answer": report.answer, **entry.fields()})

    def release(self, index: int, entry: Entry, ran: bool) -> None:
        """Note that a job has ended, and log why it ran again."""
        entry.holds = []
        if ran and entry.changes:
            self._report(_CHANGED, index, ", ".join(entry.changes))
        elif ran and entry.answer_lost:
            self._report(_ANSWER_LOST, index, "the type of `output`")

    def _report(self, message: str, index: int, reason: str) -> None:
        """Log a message about a job. It is a warning only the first time for each reason."""
        with self._lock:
            level = logging.INFO if (message, reason) in self._reported else logging.WARNING
            self._reported.add((message, reason))
        _log.log(level, message, index, reason)

    def _entry(self, task: Task, output: Output | None, stopped: Callable[[], bool]) -> Entry:
        if (shared := self._shared) is None or shared[0] is not output:
            of_all: fingerprint.LeftOut = {}
            shared = self._shared = output, fingerprint.shared_parts(self._options, output, of_all), of_all
        left_out = dict(shared[2])
        parts, attached = fingerprint.own_parts(task, left_out) | shared[1], {}
        checks = {part: self._check_value(frozenset(values)) for part, values in left_out.items() if values}
        for path in dict.fromkeys(os.path.realpath(one) for one in task.attachments if one and isinstance(one, str)):
            in_use = self._in_use.get(path)  # Then it may be halfway through an edit, which no record shows.
            name, content = fingerprint.digest(path), self._contents.digest(path, stopped)
            origin = in_use.origin if in_use else self._journal.origins.get((name, content), content)
            attached[path] = Attached(path=name, before=content, origin=origin)
        if task.job.id is not None:
            return Entry(key=f"id:{task.job.id}", given=None, fingerprint=parts, credentials=checks, attached=attached)
        key, given = self._numbered(fingerprint.digest(parts)), self._numbered(fingerprint.as_given(task))
        return Entry(key=key, given=given, fingerprint=parts, credentials=checks, attached=attached)

    def _numbered(self, digest: str) -> str:
        """Tell equal jobs apart by how many came before."""
        with self._lock:
            self._seen[digest] += 1
            return f"{digest}:{self._seen[digest]}"

    def _match(self, entry: Entry, task: Task, old_key: str | None) -> tuple[Record | None, tuple[str, ...]]:
        """The newest success that still holds, or else how the job differs from the newest that does not."""
        journal = self._journal
        newest: tuple[str, ...] = ()
        for record in journal.successes(entry.key):
            if not (differences := _differences(entry, task, record)):
                found = record if record.adopts is None else journal.version_1(record.adopts)
                return found and replace(found, credentials=record.credentials), ()
            newest = newest or differences
        if old_key is not None and old_key not in journal.adopted and (old := journal.version_1(old_key)):
            if not (differences := _shown_differences(task, old)):
                return replace(old, credentials=entry.credentials), ()
            newest = newest or differences
        if not newest and entry.given is not None and (earlier := next(journal.successes(entry.given), None)):
            newest = _differences(entry, task, earlier)
        return None, newest


def _typed(record: Record, result: Result[Any], task: Task, output: Output | None) -> Result[Any]:
    if output is None:
        return result
    if record.fingerprint is None:
        return replace(result, output=stored_answers.from_validated(output, task.output, result))
    first = result.output if record.snapshot is None else record.snapshot
    return replace(result, output=stored_answers.from_answer(output, task.output, result.text, record.answer, first))


def _unequal(now: dict[str, str], then: dict[str, str]) -> set[str]:
    return {name for name in now.keys() | then.keys() if now.get(name) != then.get(name)}


def _is_script(task: Task, result: Result[Any] | None) -> bool:
    """Whether a script plays the model of the job's provider, or of the fallback that gave this result."""
    fallbacks = (link.choice.provider for link in task.chain)
    answering = [one for one in fallbacks if result and one.name == result.provider]
    return any(map(is_scripted, answering or [task.provider]))


def _differences(entry: Entry, task: Task, record: Record) -> tuple[str, ...]:
    changed = _unequal(entry.fingerprint, record.fingerprint or {})
    if record.scripted and not _is_script(task, record.result):
        changed.add("scripted")
    for present, past in zip(entry.attached.values(), record.attached, strict=False):
        edited_by_jobs = past.after is not None and past.origin == present.origin
        if present.before not in (past.before, past.after) and not edited_by_jobs:
            changed.add("attachments")
    return tuple(sorted(changed))


def _shown_differences(task: Task, record: Record) -> tuple[str, ...]:
    """What a record of version 1 shows to have changed. It names the model that answered, not the one asked for."""
    result = record.result or Result(text="")
    differs = {
        "message": record.message not in (None, task.job.message),
        "output": task.output is None and result.output is not None,
        "provider": result.provider not in ("", task.provider.name),
        "worktree": task.worktree != (record.diff is not None),
    }
    return tuple(name for name, changed in differs.items() if changed)


def _may_have_edited(path: str, task: Task, result: Result[Any] | None) -> bool:
    """Whether a change to an attached path can be the job's own work, going by the tools that it used."""
    if result is None:
        return False
    folder, denied = task.options["working_dir"], {call.id for call in result.denials}
    # An attachment that git ignores has no copy in a worktree, so an edit that names it still counts.
    copied = task.worktree and _within(path, _checkout(os.path.realpath(folder)))
    for call in result.tool_calls:
        if call.id in denied or call.kind in ("read", "search", "fetch"):
            continue
        if call.kind == "edit" and call.paths:
            named = (os.path.join(folder, one) for one in call.paths if os.path.isabs(one) or not copied)
            if any(_within(os.path.realpath(one), path) for one in named):
                return True
        elif not copied:
            return True
    return False


def _checkout(folder: str) -> str:
    while not os.path.lexists(os.path.join(folder, ".git")) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    return folder


def _within(path: str, top: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(top, ""))
