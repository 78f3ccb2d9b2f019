"""Tasks on an executor.

An `Executor` cannot interrupt a call. So the batch asks by creating a file, which workers on its machine can see.
"""

from __future__ import annotations

import os
import pickle
import tempfile
import threading
import uuid
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from activecli import _wire
from activecli._batch.task import Report, Task
from activecli.errors import ActiveCliError, StructuredOutputError

if TYPE_CHECKING:
    from activecli._typed.output import Output

_POLL = 0.1


class StopFile:
    """Its path is unique, which also keeps Dask from taking equal tasks for one."""

    def __init__(self) -> None:
        self.path = os.path.join(tempfile.gettempdir(), f"activecli-stop-{uuid.uuid4().hex}")

    def create(self) -> None:
        with suppress(OSError), open(self.path, "x"):
            pass

    def remove(self) -> None:
        with suppress(OSError):
            os.unlink(self.path)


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


def run_job(task: Task, stop_file: str) -> Report:
    """What the worker calls. Failures are returned, so that an executor does not try them again."""
    from activecli._sync.work import Work

    if os.path.exists(stop_file):
        return Report()
    work, over = Work(task), threading.Event()

    def watch() -> None:
        while not over.wait(_POLL):
            if os.path.exists(stop_file):
                work.abort()

    watcher = threading.Thread(target=watch, name="activecli-stop", daemon=True)
    watcher.start()
    try:
        if work.prepare():
            work.ask()
    finally:
        over.set()
        watcher.join()
        work.finish()
    report = work.report
    try:
        pickle.loads(pickle.dumps(report.error))
    except Exception:  # a handler's own error, which would break a process pool on its way back
        report.error = ActiveCliError(f"{type(report.error).__name__}: {report.error}")
    return report
