"""What goes into a batch, and what comes out of it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, Generic

import msgspec

from activecli import _checks, _display, _providers, _wire
from activecli.attachments import Attachment, AttachmentLike
from activecli.errors import ActiveCliError
from activecli.errors import WorktreeError as WorktreeError
from activecli.places import Place
from activecli.provider import ProviderLike
from activecli.results import Result, T, _plain


class JournalError(ActiveCliError):
    """A batch's journal is in use, damaged, or cannot be written."""


class Job(msgspec.Struct, frozen=True, repr_omit_defaults=True):
    """One message for a batch, which gets a new conversation. A field that is `None` takes the batch's setting."""

    message: str
    id: str | None = None
    """The name under which the journal knows the job, even after its message has changed."""
    working_dir: str | os.PathLike[str] | None = None
    """The folder in which the agent works. A relative path starts from the batch's folder."""
    provider: ProviderLike | None = None
    """Another CLI for this job. The job then does not inherit the batch's `model`."""
    model: str | None = None
    attachments: Sequence[AttachmentLike] = ()
    """Files, folders or `Attachment`s. A relative path starts from the current directory."""
    timeout: float | None = None
    """The most seconds that the job's turn may take."""
    place: Place | None = None
    """Where to run the CLI. A job can have a place only if its batch has none."""

    def __post_init__(self) -> None:
        _checks.instance("message", self.message, str)
        if self.id is not None and not _checks.instance("id", self.id, str):
            raise ValueError("id must not be empty")
        if self.provider is not None:
            _providers.resolve(self.provider)
        if self.model is not None:
            _checks.word("model", self.model)
        _checks.seconds("timeout", self.timeout)
        if self.place is not None:
            _checks.instance("place", self.place, Place)
        if self.working_dir is not None:
            msgspec.structs.force_setattr(self, "working_dir", _checks.argument("working_dir", self.working_dir))
        given: Any = self.attachments
        if isinstance(given, str | bytes | os.PathLike | Attachment):
            raise _checks.wrong_type("attachments", "a list", given)
        items = (one if isinstance(one, Attachment) else _checks.argument("an attachment", one) for one in given or ())
        msgspec.structs.force_setattr(self, "attachments", tuple(items))

    @staticmethod
    def current() -> Job | None:
        """Inside a batch's handler or tool, return the job for which it was called."""
        return _current.get()


_current: ContextVar[Job | None] = ContextVar("activecli_job", default=None)


class Outcome(msgspec.Struct, Generic[T], frozen=True, kw_only=True):
    """How a job ended: with a `result` or with an `error`, never both."""

    index: int
    """The job's place in the input, from 0."""
    job: Job
    result: Result[T] | None = None
    error: BaseException | None = None
    cost_usd: float | None = None
    """What the job cost, failed attempts included; `None` if that is not known."""
    diff: str | None = None
    """With `worktree=True`, the job's changes as a patch for `git apply`."""
    kept: str | None = None
    """A folder with what the job left in its worktree and `diff` does not hold, such as ignored files."""
    replayed: bool = False
    """Whether it was read from the journal, and not run."""
    _tokens: int = 0
    """What the job used, failed attempts included."""

    @property
    def ok(self) -> bool:
        """Whether the job's turn completed."""
        return self.result is not None and self.result.status == "completed"

    def unwrap(self) -> Result[T]:
        """Return the job's result, or raise its error."""
        if self.error is not None:
            raise self.error
        assert self.result is not None
        return self.result

    def to_dict(self) -> dict[str, Any]:
        """JSON-able values. Of the job, only its id and message."""
        rest = {name: _plain(getattr(self, name)) for name in self.__struct_fields__[2:] if name[0] != "_"}
        return {"index": self.index, "id": self.job.id, "message": self.job.message, "ok": self.ok, **rest}

    def to_row(self) -> dict[str, Any]:
        """The outcome as one row of a table, in which each value is text, a number, a bool or `None`.

        Each field of a typed answer is a column `output.<field>`, and an answer that has no fields is the column
        `output`. A list or an object in such a column is JSON text.
        """
        error, result = self.error, self.result
        ours = error if isinstance(error, ActiveCliError) else None
        turn = result or (ours.result if ours else None)
        asked = None if self.job.provider is None else _providers.resolve(self.job.provider).name
        reason = None if self.ok else "interrupted" if error is None else f"{type(error).__name__}: {error}"
        row = {
            "index": self.index,
            "id": self.job.id,
            "ok": self.ok,
            "error": reason,
            "provider": (turn and turn.provider) or (ours and ours.provider) or asked,
            "model": (turn and turn.model) or self.job.model,
            "text": None if result is None else result.text,
            "cost_usd": self.cost_usd,
            "tokens": self._tokens or (None if turn is None else turn.usage.total_tokens),
            "diff": self.diff,
            "replayed": self.replayed,
        }
        if result is not None and result.output is not None:
            # Through JSON even if it is a str or an int, so that a member of an enum becomes its value.
            [answer] = _plain([result.output])
            fields = answer.items() if isinstance(answer, dict) else [(None, answer)]
            for name, value in fields:
                cell = _wire.dumps(value).decode() if isinstance(value, dict | list) else value
                row["output" if name is None else f"output.{name}"] = cell
        return row

    def _repr_html_(self) -> str:
        return _display.html(self)

    def __repr__(self) -> str:
        name = "" if self.job.id is None else f" {self.job.id!r}"
        return f"<Outcome {self.index}{name} {self.result or self.error!r}{' replayed' if self.replayed else ''}>"


class BatchStats(msgspec.Struct, frozen=True, kw_only=True):
    """A batch at one moment."""

    done: int = 0
    """Jobs that succeeded, the `replayed` among them."""
    failed: int = 0
    running: int = 0
    replayed: int = 0
    changed: int = 0
    """Jobs that ran again although the journal held a success, as they had changed since."""
    changes: dict[str, int] = {}
    """For each part that had changed, such as `message` or `permissions`, in how many of those jobs."""
    cost_usd: float | None = None
    """All that is known to be spent, earlier runs of the journal included. `None` until something is priced."""
    tokens: int = 0

    def __str__(self) -> str:
        replayed = f" ({self.replayed:,} from the journal)" if self.replayed else ""
        running = f", {self.running:,} running" if self.running else ""
        reasons = ", ".join(f"{part}: {jobs:,}" for part, jobs in sorted(self.changes.items()))
        changed = f", {self.changed:,} changed and ran again ({reasons})" if self.changed else ""
        spent = f"{self.tokens:,} tokens" if self.cost_usd is None else f"${self.cost_usd:.4f}"
        return f"{self.done:,} done{replayed}, {self.failed:,} failed{running}, {spent} spent{changed}"
