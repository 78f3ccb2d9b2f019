"""Tells a process from a later one with the same id."""

from __future__ import annotations

import os
import sys
from functools import cache

from activecli._host import proc_files
from activecli._runtime.refusals import trying_to


def identity(pid: int) -> str | None:
    """A text that no other process has had on this machine, or `None` if this one has ended.

    A process that may not be looked at gives an empty text: it runs, but nothing proves which one it is.
    """
    if sys.platform == "linux":
        with trying_to(f"look at process {pid}"):
            try:
                found = proc_files.stat(pid)
            except PermissionError:
                return ""
            return f"{_numbering()}:{found.born}" if found and found.running else None
    import psutil

    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else f"{process.create_time():.3f}"
    except psutil.NoSuchProcess:
        return None
    except psutil.AccessDenied:
        return ""


@cache
def _numbering() -> str:
    """Ids and start times mean something only within one boot and one namespace."""
    with open("/proc/sys/kernel/random/boot_id") as file:
        return f"{file.read().strip()}:{os.stat('/proc/self/ns/pid').st_ino}"
