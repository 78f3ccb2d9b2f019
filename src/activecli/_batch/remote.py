"""Tasks on an executor.

An `Executor` cannot interrupt a call, or hear from one. So the batch and the workers on its machine use files for that.
"""

from __future__ import annotations

import os
import pickle
import signal
import sys
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Literal, get_args

import msgspec
from msgspec.structs import replace

from activecli import _wire
from activecli._batch.legs import Totals
from activecli._batch.task import Report, Task
from activecli._command.notices import NoticeLog
from activecli.budget import BudgetTracker
from activecli.errors import ActiveCliError, StructuredOutputError
from activecli.events import NoticeEvent
from activecli.provider import Provider
from activecli.results import Usage

if TYPE_CHECKING:
    from activecli._typed.output import Output

_Kind = Literal["stop", "spent", "usage"]


class Mailbox:
    """Files through which a batch and the worker of one job signal to each other, if they share a temporary folder.

    Its path is unique, which also keeps Dask from taking equal tasks for one.
    """

    POLL = 0.1
    """Seconds between two looks."""

    def __init__(self) -> None:
        self._path = os.path.join(tempfile.gettempdir(), f"activecli-job-{uuid.uuid4().hex}")

    def post(self, kind: _Kind, line: bytes = b"") -> None:
        with suppress(OSError), open(f"{self._path}.{kind}", "wb", opener=_private) as file:
            file.write(line)

    def has(self, kind: _Kind) -> bool:
        return os.path.exists(f"{self._path}.{kind}")

    def read_spending(self) -> list[Totals] | None:
        """The totals of the job's legs, unless there are none or they are being written."""
        with suppress(OSError, msgspec.DecodeError), open(f"{self._path}.usage", "rb") as file:
            return msgspec.json.decode(file.read(), type=list[Totals])
        return None

    def clear(self, *kinds: _Kind) -> None:
        for kind in kinds or get_args(_Kind):
            with suppress(OSError):
                os.unlink(f"{self._path}.{kind}")


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


class Allowance(msgspec.Struct, frozen=True):
    """What was left of a batch's budget when a job began."""

    usd: float | None = None
    tokens: int | None = None
    price: bytes | None = None
    """The budget's `price`, if it has one. It is empty if that cannot be pickled."""

    @classmethod
    def left_of(cls, budget: BudgetTracker | None) -> Allowance:
        if budget is None:
            return cls()
        price = None if budget.price is None else b""
        with suppress(Exception):  # Then only the caller can price the job, through the mailbox.
            # Dask has cloudpickle, with which a function of a script or a notebook can be loaded elsewhere.
            price = budget.price and sys.modules.get("cloudpickle", pickle).dumps(budget.price)
        tokens = None if budget.max_tokens is None else max(budget.max_tokens - budget.total_tokens, 1)
        return cls(budget.remaining_usd, tokens, price)


def _left_to_the_caller(model: str | None, usage: Usage) -> float | None:
    return None


class _WorkerBudget(BudgetTracker):
    """Stops a job at its allowance, or when the batch says that other jobs have used up the budget."""

    def __init__(self, mailbox: Mailbox, allowance: Allowance) -> None:
        price = None if allowance.price is None else _left_to_the_caller
        with suppress(Exception):  # It may need a module that only the caller has.
            price = pickle.loads(allowance.price) if allowance.price else price
        super().__init__(max_usd=allowance.usd, max_tokens=allowance.tokens, price=price)
        self._mailbox = mailbox

    def _admit(self, provider: Provider) -> None:
        """The batch has admitted the job."""

    def _breach(self) -> str | None:
        if self._mailbox.has("spent"):
            return "max_tokens" if self.max_usd is None else "max_usd"
        return super()._breach()


class _Notices(NoticeLog):
    """Keeps a job's notices for the caller, who may not see a worker's log."""

    def __init__(self) -> None:
        self.kept: dict[str, NoticeEvent] = {}

    def write(self, notice: NoticeEvent) -> None:
        self.kept[notice.text] = NoticeEvent(level=notice.level, text=notice.text)


def portable(task: Task, output: Output | None) -> Task:
    """A worker gets the schema and not the type, which it may be unable to import.

    Nor can a class be pickled by value, as Dask does for those of a script or a notebook, once msgspec has used it.
    """
    return task if output is None else replace(task, output=output._shape.schema)


def restore_type(report: Report, output: Output | None) -> Report:
    """Turn the JSON that a worker returned into the type that was asked for."""
    result = report.result
    if output is not None and result is not None and result.status == "completed" and report.error is None:
        from activecli._typed.shapes import Mismatch

        try:
            report.result = replace(result, output=output._shape.convert(result.output))
        except Mismatch as wrong:
            text = _wire.dumps(result.output).decode()
            message = f"The answer does not fit its type: {wrong}."
            report.error = StructuredOutputError(message, text=text, path=wrong.path, result=result)
        except Exception as error:  # from a validator of the user's
            report.error = error
    return report


@contextmanager
def _leave_ctrl_c_to_the_batch() -> Iterator[None]:
    """Ctrl-C and a notebook's stop button reach a process pool's workers too, but the batch stops their jobs."""
    pools = sys.modules.get("multiprocessing")
    in_pool = pools is not None and pools.parent_process() and threading.current_thread() is threading.main_thread()
    if not in_pool or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, lambda *_: None)  # not SIG_IGN, which the agent would inherit
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def run_job(task: Task, mailbox: Mailbox, allowance: Allowance) -> Report:
    """Make one attempt at a task, on a worker. Failures are returned, so that an executor does not try them again."""
    from activecli._sync.batch.attempt import JobAttempt

    if mailbox.has("stop"):
        return Report()
    notices = _Notices()
    attempt, over = JobAttempt(task, _WorkerBudget(mailbox, allowance), notices), threading.Event()

    def on_usage(legs: list[Totals]) -> None:
        mailbox.post("usage", msgspec.json.encode(legs))

    def watch() -> None:
        while not over.wait(mailbox.POLL):
            if mailbox.has("stop"):
                attempt.abort()

    watcher = threading.Thread(target=watch, name="activecli-stop", daemon=True)
    watcher.start()
    with _leave_ctrl_c_to_the_batch():
        try:
            if attempt.prepare():
                attempt.ask(on_usage=on_usage)
        finally:
            over.set()
            watcher.join()
            mailbox.clear("usage")
            attempt.finish()
    report = attempt.report
    report.notices = list(notices.kept.values())
    try:
        pickle.loads(pickle.dumps(report.error))
    except Exception:  # a handler's own error, which would break a process pool on its way back
        report.error = ActiveCliError(f"{type(report.error).__name__}: {report.error}")
    return report
