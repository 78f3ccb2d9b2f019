"""Reads Linux's /proc. The guardian imports this module, so it needs only the standard library."""

from __future__ import annotations

import os
from typing import NamedTuple

_PART = 1 << 14


class Process(NamedTuple):
    running: bool
    """False for a zombie."""
    parent: int
    session: int
    born: float
    """On the clock of the table that it was read from."""


def stat(pid: int) -> Process | None:
    """The process, or `None` if it has gone."""
    if not (fields := read(pid, "stat").rpartition(b")")[2].split(None, 20)):
        return None
    running = fields[0] not in b"ZX" or int(fields[17]) > 1  # the first thread can end before the others
    return Process(running, int(fields[1]), int(fields[3]), int(fields[19]))


def read(pid: int, name: str) -> bytes:
    """One of a process's files; empty if it has gone. Any other failure is raised, so as not to be taken for that."""
    try:
        fd = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
        try:
            parts = [os.read(fd, _PART)]
            while len(parts[-1]) == _PART:
                parts.append(os.read(fd, _PART))
            return b"".join(parts)
        finally:
            os.close(fd)
    except (FileNotFoundError, ProcessLookupError):
        return b""
