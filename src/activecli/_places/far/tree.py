"""The supervisor's descendants. It is a subreaper, so no command can leave them."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress

_TIME_TO_TIDY = 0.2  # for a command that the CLI has just signalled
_TIME_TO_UNMOUNT = 1.0
_PATIENCE = 2.0  # for a killed process that is stuck in the kernel
# On SIGTERM, Codex's sandbox helper removes the empty folders that it made as mount points.
_SANDBOX_HELPER = b"codex-linux-san"


class Process:
    def __init__(self, name: bytes, parent: int, session: int, born: float) -> None:
        self.name, self.parent, self.session, self.born = name, parent, session, born


def adopt_orphans() -> None:
    """Also keeps the CLI's commands from tracing this process, or opening its descriptors."""
    import ctypes

    prctl = ctypes.CDLL(None, use_errno=True).prctl
    if prctl(36, 1, 0, 0, 0) != 0:  # PR_SET_CHILD_SUBREAPER
        raise OSError(ctypes.get_errno(), "the supervisor cannot become a subreaper")
    prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE


def members() -> dict[int, Process]:
    """Those that run."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:  # With no child there is no descendant, and a busy machine's table is long.
        return {}
    table, ticks = {}, os.sysconf("SC_CLK_TCK")
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
            head, _, rest = file.read().rpartition(b")")
            fields = rest.split()
            if fields and (fields[0] != b"Z" or fields[17] != b"1"):  # A zombie can have threads that run.
                table[int(pid)] = Process(
                    head.partition(b"(")[2], int(fields[1]), int(fields[3]), int(fields[19]) / ticks
                )
    found, parents = {}, {os.getpid()}
    while parents:
        young = {pid: process for pid, process in table.items() if process.parent in parents and pid not in found}
        found.update(young)
        parents = set(young)
    return found


def send(pid: int, number: int) -> None:
    with suppress(OSError):
        os.kill(pid, number)


def end_sandboxes() -> None:
    def helpers() -> list[int]:
        return [pid for pid, process in members().items() if process.name == _SANDBOX_HELPER]

    def builders() -> list[int]:
        return [pid for pid, process in members().items() if process.session in found and process.session != pid]

    # A bubblewrap that is still starting outlives its helper's signal, and would make mount points after the helper
    # has removed them. So each helper is paused until the rest of its session has gone.
    deadline, found = time.monotonic() + _PATIENCE, helpers()
    for pid in found:
        send(pid, signal.SIGSTOP)
    try:
        while found and (left := builders()) and time.monotonic() < deadline:
            for pid in left:
                send(pid, signal.SIGKILL)
            time.sleep(0.001)
    finally:
        for pid in found:
            send(pid, signal.SIGTERM)
            send(pid, signal.SIGCONT)
    deadline = time.monotonic() + _TIME_TO_UNMOUNT
    while found and helpers() and time.monotonic() < deadline:
        time.sleep(0.002)


def clock() -> float:
    """The time by which processes are born."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def end_commands(root: int, since: float) -> None:
    """End those that began after this `clock()` and have a session of their own, as each CLI gives a command."""
    began = since - 1 / os.sysconf("SC_CLK_TCK")

    def commands() -> list[int]:
        found = members()
        older = {root, *(process.session for process in found.values() if process.born < began)}
        return [pid for pid, process in found.items() if process.session not in older]

    start = time.monotonic()
    while (left := commands()) and time.monotonic() < start + _TIME_TO_TIDY + _PATIENCE:
        for pid in left if time.monotonic() > start + _TIME_TO_TIDY else ():
            send(pid, signal.SIGKILL)
        time.sleep(0.005)


def kill_all() -> None:
    """Twice in a row nothing must be found, as a daemon can fork and exit while the table is read."""
    end_sandboxes()
    deadline, empty = time.monotonic() + _PATIENCE, 0
    while empty < 2 and time.monotonic() < deadline:
        left = members()
        empty = 0 if left else empty + 1
        for pid in left:
            send(pid, signal.SIGKILL)
        time.sleep(0.001 if left else 0)
