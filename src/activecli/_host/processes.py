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

from activecli._host import proc_files
from activecli._host.proc_files import Process

assert sys.platform != "win32"


class Table(ABC):
    """Its methods raise `OSError` if the table cannot be read, as when the host has no free descriptor."""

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
            with suppress(PermissionError):
                return proc_files.stat(pid)
            return None

        def carries(self, pid: int, variable: str) -> bool | None:
            try:
                environ = proc_files.read(pid, "environ")  # empty in the middle of an exec
            except PermissionError:
                return None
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


def table(name: str | None = None) -> Table:
    """The table of this name, or the one that suits the system."""
    if sys.platform == "linux" and name != PsutilTable.name:
        return ProcTable()
    return PsutilTable()
