"""Starting, watching and ending a process on Linux and macOS. `windows.Keeper` has the same methods."""

from __future__ import annotations

import json
import os
import select
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from subprocess import Popen
from typing import TYPE_CHECKING

assert sys.platform != "win32"

from activecli._host import guardian, processes
from activecli._host.posix_tree import Tree, roots
from activecli._runtime.base import Watch, start_thread
from activecli.provider import Provider

if TYPE_CHECKING:
    from activecli._host.sweep import Entry

_LONGEST_FOLDER = 1500  # as JSON; the guardian's slot has room for no more


class Keeper:
    """The process is reaped by its owner after `kill()`, so that until then its pid cannot be another's."""

    def __init__(self, provider: Provider, marker: str, *, terminal: bool) -> None:
        self._provider = provider
        self._marker = marker
        # A program that talks to the user has to stay in the terminal's foreground group.
        self.leads_group = provider.process_group and not terminal
        self._popen: Popen[bytes] | None = None
        self._tree: Tree | None = None
        self._let_go = False
        self._entry = 0, 0
        self._exit_fd: int | None = None

    def start(
        self, argv: list[str], streams: list[int | None], cwd: str, env: Mapping[str, str], folder: str | None
    ) -> Popen[bytes]:
        """`folder` holds the process's private files, which the guardian removes if the host cannot."""
        provider, table, leads = self._provider, processes.table(), self.leads_group
        entry: Entry = {
            "table": table.name,
            "born": None,
            "whole_tree": provider.process_group,
            "keep_daemons": False,
            "signal": provider.termination_signal,
            "grace": min(provider.kill_grace, 60),
            "folder": folder if len(json.dumps(folder)) < _LONGEST_FOLDER else None,
        }
        guardian.watch(self._marker, 0, json.dumps(entry))  # first, so that there is no moment without one
        older = table.listing() if provider.process_group else ()
        stdin, stdout, stderr = streams
        popen = self._popen = Popen(argv, 0, None, stdin, stdout, stderr, cwd=cwd, env=env, start_new_session=leads)
        root = table.process(popen.pid)
        if tag := table.tag(popen.pid):
            self._entry = popen.pid, tag
            roots.add(self._entry)
        born = entry["born"] = root.born if root else None
        entry["keep_daemons"] = provider.keep_daemons  # until now the marker was all there was to go by
        guardian.watch(self._marker, -popen.pid if leads else popen.pid, json.dumps(entry))
        if provider.process_group:
            self._tree = Tree(
                table, popen.pid, born, self._marker, leads=leads, keep_daemons=provider.keep_daemons, older=older
            )
        return popen

    def watch_exit(self, pid: int, on_exit: Callable[[], object]) -> Watch | None:
        """Exit is watched apart from the pipes, which a grandchild can hold open."""
        if sys.platform == "linux":
            with suppress(AttributeError, OSError):
                self._exit_fd = os.pidfd_open(pid)
                return self._exit_fd, False, on_exit

        def wait() -> None:
            _has_exited(pid, wait=True)
            on_exit()

        start_thread(wait, "activecli-exit")
        return None

    def has_exited(self) -> bool:
        return self._popen is not None and _has_exited(self._popen.pid, wait=False)

    def survey(self) -> None:
        if self._tree:
            self._tree.survey()

    def end_commands(self, since: float) -> None:
        if self._tree:
            self._tree.end_commands(since)

    def terminate(self) -> bool:
        """Ask the process to end. False if the system has no way to ask."""
        if self._popen and not self.has_exited():
            with suppress(ProcessLookupError, PermissionError):
                (os.killpg if self.leads_group else os.kill)(self._popen.pid, self._provider.termination_signal)
        return True

    def let_go(self) -> None:
        """From now on, `kill()` ends only the process itself."""
        self._let_go = True

    def kill(self) -> None:
        if self._tree and not self._let_go:
            self._tree.kill()
        if self._popen:
            with suppress(PermissionError):
                self._popen.kill()

    def release(self) -> None:
        """There is nothing left to guard."""
        roots.discard(self._entry)
        guardian.release(self._marker)

    def close(self) -> None:
        if self._exit_fd is not None:
            fd, self._exit_fd = self._exit_fd, None
            os.close(fd)


def _has_exited(pid: int, *, wait: bool) -> bool:
    """Without reaping."""
    if sys.platform == "linux":
        try:
            return bool(os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT | (0 if wait else os.WNOHANG)))
        except ChildProcessError:  # the host ignores SIGCHLD, or reaps all its children
            return True
    else:  # macOS has no os.waitid before Python 3.13
        queue = select.kqueue()
        try:
            # For a zombie, the request itself fails, and the failure comes back as the event.
            event = select.kevent(pid, select.KQ_FILTER_PROC, select.KQ_EV_ADD, select.KQ_NOTE_EXIT)
            return bool(queue.control([event], 1, None if wait else 0))
        except ProcessLookupError:
            return True
        finally:
            queue.close()
