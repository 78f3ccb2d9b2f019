"""Finds and ends what a CLI started, including commands that have left its process group.

A process belongs to the tree if it is in the CLI's session, carries the CLI's marker variable, or descends from one
that belongs. Only processes younger than the CLI are looked at, and nothing that is read from them is kept.
"""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

_TIME_TO_TIDY = 0.2  # for a command that the CLI has just signalled
_PATIENCE = 2.0  # for a killed process that is stuck in the kernel


def new_marker() -> str:
    """The name of a variable. It is the name that is random, so that nested use adds markers."""
    return f"ACTIVECLI_TREE_{os.urandom(8).hex().upper()}"


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def _stat(pid: int) -> tuple[bool, int, int, int] | None:
    """Whether the process still runs, its parent, its session and when it started."""
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split(None, 20)
    return (fields[0] not in b"ZX", int(fields[1]), int(fields[3]), int(fields[19])) if fields else None


class Tree:
    def __init__(self, root: int, marker: str) -> None:
        self._root = root
        self._marker = marker.encode() + b"="
        stat = _stat(root)
        self._born = stat[3] if stat else None
        self._known: set[tuple[int, int]] = set()

    def members(self) -> set[tuple[int, int]]:
        """The running processes with their start times. They are remembered, as a parent's exit hides a child."""
        if self._born is None:
            return set()
        stats = ((pid, _stat(pid)) for pid in map(int, filter(str.isdigit, os.listdir("/proc"))))
        young = {pid: stat for pid, stat in stats if stat and stat[0] and stat[3] >= self._born}
        found = {
            pid
            for pid, (_, _, session, born) in young.items()
            if session == self._root or (pid, born) in self._known or self._marker in _read(f"/proc/{pid}/environ")
        }
        while children := {pid for pid, stat in young.items() if stat[1] in found} - found:
            found |= children
        self._known = {(pid, young[pid][3]) for pid in found}
        return self._known

    def end_commands(self, since: float) -> None:
        """End the younger members that have a session of their own, as the CLIs give one to each command."""
        if self._born is None:
            return
        ticks = int((time.clock_gettime(time.CLOCK_BOOTTIME) - time.monotonic() + since) * os.sysconf("SC_CLK_TCK"))

        def commands() -> set[tuple[int, int]]:
            stats = {member: _stat(member[0]) for member in self.members()}
            older = {self._root, *(stat[2] for stat in stats.values() if stat and stat[3] < ticks)}
            return {member for member, stat in stats.items() if stat and stat[2] not in older}

        deadline = time.monotonic() + _TIME_TO_TIDY
        while (left := commands()) and time.monotonic() < deadline:
            time.sleep(0.005)
        _kill(left, commands)

    def kill(self) -> None:
        """Return once nothing is left. The root must not have been reaped, so that its id is still its own."""
        members = self.members()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._root, signal.SIGKILL)
        _kill(members, self.members)


def _kill(found: set[tuple[int, int]], find: Callable[[], set[tuple[int, int]]]) -> None:
    deadline = time.monotonic() + _PATIENCE
    while found and time.monotonic() < deadline:
        for pid, born in found:
            if (stat := _stat(pid)) and stat[3] == born:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
        time.sleep(0.001)
        found = find()
