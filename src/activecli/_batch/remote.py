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

from activecli._batch.task import Report, Task
from activecli.errors import ActiveCliError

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
