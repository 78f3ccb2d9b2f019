"""The system's table of processes: /proc on Linux, and psutil on macOS and the BSDs.

A pid is not an identity, so a process is known by its pid and its start time. The guardian imports this module, so
psutil is all that it may need beyond the standard library.
"""

from __future__ import annotations

import os
import signal
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

assert sys.platform != "win32"


class Process(NamedTuple):
    running: bool
    """False for a zombie."""
    parent: int
    session: int
    born: float
    """On the table's own clock."""


class Table(ABC):
    name: str

    @abstractmethod
    def listing(self) -> Iterable[tuple[int, int]]:
        """Each pid, with a number that changes if the pid is reused, or 0 where there is no cheap one."""

    @abstractmethod
    def process(self, pid: int) -> Process | None: ...

    @abstractmethod
    def carries(self, pid: int, variable: str) -> bool | None:
        """Whether the process was started with the variable. `None` if that cannot be told just now."""

    @abstractmethod
    def time_of(self, moment: float) -> float:
        """The start time of a process that began at this `time.monotonic()`."""

    def tag(self, pid: int) -> int:
        """The number that `listing` gives with this pid."""
        return 0

    def is_same(self, pid: int, born: float) -> bool:
        process = self.process(pid)
        return process is not None and process.born == born

    def kill(self, pid: int, born: float) -> bool:
        """Kill the process, unless its pid is now another's. False if that is not permitted."""
        try:
            self._kill(pid, born)
        except ProcessLookupError:
            pass
        except PermissionError:
            return False
        return True

    def _kill(self, pid: int, born: float) -> None:
        if self.is_same(pid, born):
            os.kill(pid, signal.SIGKILL)


class PsutilTable(Table):
    name = "psutil"

    def __init__(self) -> None:
        import psutil

        self._psutil = psutil

    def listing(self) -> Iterable[tuple[int, int]]:
        return [(pid, 0) for pid in self._psutil.pids() if pid]

    def process(self, pid: int) -> Process | None:
        psutil = self._psutil
        with suppress(psutil.Error, OSError):
            found = psutil.Process(pid)
            with found.oneshot():
                return Process(
                    found.status() != psutil.STATUS_ZOMBIE, found.ppid(), os.getsid(pid), found.create_time()
                )
        return None

    def carries(self, pid: int, variable: str) -> bool | None:
        # On macOS psutil raises SystemError for some processes that are starting or ending.
        with suppress(self._psutil.Error, OSError, SystemError):
            if environ := self._psutil.Process(pid).environ():
                return variable in environ
        return None

    def time_of(self, moment: float) -> float:
        return time.time() - time.monotonic() + moment


if sys.platform == "linux":

    class ProcTable(Table):
        name = "proc"

        def listing(self) -> Iterable[tuple[int, int]]:
            # The kernel makes a new inode for each process, and reports 1 when it could not.
            with os.scandir("/proc") as entries:
                inodes = [(int(entry.name), entry.inode()) for entry in entries if entry.name.isdigit()]
            return [(pid, inode if inode > 1 else 0) for pid, inode in inodes]

        def tag(self, pid: int) -> int:
            try:
                return os.stat(f"/proc/{pid}").st_ino
            except OSError:
                return 0

        def process(self, pid: int) -> Process | None:
            fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split(None, 20)
            if not fields:
                return None
            running = fields[0] not in b"ZX" or int(fields[17]) > 1  # the first thread can end before the others
            return Process(running, int(fields[1]), int(fields[3]), int(fields[19]))

        def carries(self, pid: int, variable: str) -> bool | None:
            environ = _read(f"/proc/{pid}/environ")  # empty in the middle of an exec
            return variable.encode() + b"=" in environ if environ else None

        def time_of(self, moment: float) -> float:
            uptime = time.clock_gettime(time.CLOCK_BOOTTIME) - time.monotonic() + moment
            return int(uptime * os.sysconf("SC_CLK_TCK"))

        def _kill(self, pid: int, born: float) -> None:
            try:
                handle = os.pidfd_open(pid)
            except (AttributeError, OSError):  # an old kernel, or a sandbox
                super()._kill(pid, born)
                return
            try:
                if self.is_same(pid, born):
                    signal.pidfd_send_signal(handle, signal.SIGKILL)
            finally:
                os.close(handle)


def _read(path: str, size: int = 1 << 14) -> bytes:
    try:
        fd = os.open(path, os.O_RDONLY)
    except OSError:
        return b""
    try:
        parts = [os.read(fd, size)]
        while len(parts[-1]) == size:
            parts.append(os.read(fd, size))
        return b"".join(parts)
    except OSError:
        return b""
    finally:
        os.close(fd)


def table(name: str | None = None) -> Table:
    """The table of this name, or the one that suits the system."""
    if sys.platform == "linux" and name != PsutilTable.name:
        return ProcTable()
    return PsutilTable()
