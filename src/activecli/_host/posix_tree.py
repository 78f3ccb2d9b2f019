"""Finds and ends what a CLI started on a POSIX system, including commands that have left its process group.

A process belongs to the tree if it carries the CLI's marker variable, or if its parent or the leader of its session
belongs. Only processes younger than the CLI are looked into, and nothing that is read from them is kept.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Literal, TypeAlias

assert sys.platform != "win32"

from activecli._host import proc_files
from activecli._host.proc_files import Process
from activecli._host.processes import Table

Step: TypeAlias = Literal["survey", "end_commands", "kill"]

_TIME_TO_TIDY = 0.2  # for a command that the CLI has just signalled
PATIENCE = 2.0  # for a killed process that is stuck in the kernel, or a call that the system refuses
_LISTINGS = 4
# Codex's sandbox helper, as Linux shortens the name. On SIGTERM it kills its command and removes the empty folders that
# it made as mount points. Codex itself ends it with SIGKILL.
_SANDBOX_HELPER = b"codex-linux-san\n"
_TIME_TO_UNMOUNT = 1.0

roots: set[tuple[int, int]] = set()
"""The listing's entries for this host's own CLIs. None of them is in another's tree, so a sweep need not read them."""

# Hundreds of threads that each make small system calls spend most of their time handing over the GIL. The lock only
# saves that, so nobody waits long for it: not a signal handler, and not a forked process.
_sweeping = threading.RLock()
_LONGEST_QUEUE = 1.0


class Tree:
    """`born` is the root's start time, or `None` if it was gone before that could be read.

    `older` is the table's listing from before the root started, which saves reading each of those processes.
    """

    def __init__(
        self,
        table: Table,
        root: int,
        born: float | None,
        marker: str,
        *,
        leads: bool,
        keep_daemons: bool,
        older: Iterable[tuple[int, int]] = (),
    ) -> None:
        self._table = table
        self._root = root
        self._born = born
        self._marker = marker
        self._leads = leads
        self._keep_daemons = keep_daemons
        self.known = set() if born is None else {(root, born)}
        """The pid and start time of each member at the last look."""
        self._strangers = {entry for entry in older if entry[1]}  # never read again

    def _young(self) -> dict[tuple[int, int], Process]:
        """The table is listed until it holds nothing new, as a daemon forks and exits while it is being read."""
        young: dict[tuple[int, int], Process] = {}
        seen = self._strangers | {entry for entry in roots.copy() if entry[0] != self._root}
        for _ in range(_LISTINGS):
            was_running = self.root_is_running
            listing = set(self._table.listing())
            self._strangers &= listing
            if listing <= seen:
                break
            for entry in listing - seen:
                if (process := self._table.process(entry[0])) is None:
                    continue
                if process.born >= (self._born or 0):
                    young[entry] = process
                elif entry[1]:
                    self._strangers.add(entry)
            if {pid for pid, _ in listing - seen} == {self._root} and was_running == self.root_is_running:
                break  # the root alone, and it did not exit meanwhile
            seen |= listing
        return young

    def members(self) -> dict[int, Process]:
        """The running processes. They are remembered, as a parent's exit hides a child."""
        locked = _sweeping.acquire(timeout=_LONGEST_QUEUE)
        try:
            return self._members()
        finally:
            if locked:
                _sweeping.release()

    def _members(self) -> dict[int, Process]:
        entries = self._young()
        young = {pid: process for (pid, _), process in entries.items()}
        marked = {} if self._keep_daemons else {pid: self._table.carries(pid, self._marker) for pid in young}
        # A session's id is not reused while it has members, so it is the root's unless another now has that pid.
        has_session = self._leads and (self._root not in young or young[self._root].born == self._born)
        found = {
            pid
            for pid, (_, _, session, born) in young.items()
            if (has_session and session == self._root) or (pid, born) in self.known or marked.get(pid)
        }
        while more := {
            pid
            for pid, process in young.items()
            if pid not in found and (process.parent in found or (process.session in found and not self._keep_daemons))
        }:
            found |= more
        self.known = {(pid, young[pid].born) for pid in found}
        self._strangers.update(
            (pid, tag)
            for pid, tag in entries
            if tag and marked.get(pid) is False and pid not in found and pid != self._root
        )
        return {pid: young[pid] for pid in found if young[pid].running}

    def sweep(self, step: Step, since: float = 0.0) -> bool:
        """Take one of the three steps that read the table. False if a process could not be signalled."""
        if step == "survey":
            self._end_sandboxes(self.members())
            return True
        return self.kill() if step == "kill" else self._end_commands(since)

    def _end_sandboxes(self, members: dict[int, Process], *, kill_root: bool = False) -> None:
        """Let the members that hold a sandbox take it down, before anything kills them.

        A bubblewrap that is still starting outlives its helper's signal, and would make mount points after the helper
        has removed them. So each helper is paused until the rest of its session has gone.
        """
        helpers: dict[int, float] = {}
        for pid, process in members.items() if sys.platform == "linux" else ():
            with suppress(PermissionError):
                if proc_files.read(pid, "comm") == _SANDBOX_HELPER:
                    helpers[pid] = process.born

        def tell(number: int) -> None:
            for pid, born in helpers.items():
                with suppress(ProcessLookupError, PermissionError):
                    if self._table.is_same(pid, born):
                        os.kill(pid, number)

        def builders() -> dict[int, Process]:
            return {pid: one for pid, one in self.members().items() if one.session in helpers and one.session != pid}

        try:
            tell(signal.SIGSTOP)
            if kill_root:  # Not earlier, as the root's death signals the helpers.
                self.signal(signal.SIGKILL)
            if helpers:
                self._kill(builders(), builders)
            tell(signal.SIGTERM)
        finally:
            tell(signal.SIGCONT)
        deadline = time.monotonic() + _TIME_TO_UNMOUNT
        for pid, born in helpers.items():
            while (
                (now := self._table.process(pid)) and now.running and now.born == born and time.monotonic() < deadline
            ):
                time.sleep(0.001)

    def _end_commands(self, since: float) -> bool:
        """End the younger members that have a session of their own, as the CLIs give one to each command."""
        began = self._table.time_of(since)

        def commands() -> dict[int, Process]:
            members = self.members()
            older = {self._root, *(process.session for process in members.values() if process.born < began)}
            return {pid: process for pid, process in members.items() if process.session not in older}

        deadline = time.monotonic() + _TIME_TO_TIDY
        while (left := commands()) and time.monotonic() < deadline:
            time.sleep(0.005)
        return self._kill(left, commands)

    @property
    def root_is_running(self) -> bool:
        root = self._table.process(self._root)
        return root is not None and root.born == self._born and root.running

    def signal(self, number: int) -> None:
        """Signal the root's group, or the root if it leads none, unless its pid may be another's by now."""
        if self._born is not None and self._table.is_same(self._root, self._born):
            with suppress(ProcessLookupError, PermissionError):
                (os.killpg if self._leads else os.kill)(self._root, number)

    def kill(self) -> bool:
        """Return once nothing is left. False if a process could not be signalled."""
        members = self.members()
        self._end_sandboxes(members, kill_root=True)
        return self._kill(members, self.members)

    def _kill(self, found: dict[int, Process], find: Callable[[], dict[int, Process]]) -> bool:
        deadline = time.monotonic() + PATIENCE
        out_of_reach: set[tuple[int, float]] = set()
        while left := {(pid, process.born) for pid, process in found.items()} - out_of_reach:
            out_of_reach.update(member for member in left if not self._table.kill(*member))
            if time.monotonic() >= deadline:
                break
            time.sleep(0.001)
            found = find()
        return not out_of_reach
