"""Starting, watching and ending a process on Linux and macOS. `windows.Keeper` has the same methods."""

from __future__ import annotations

import json
import logging
import os
import select
import signal
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from subprocess import DEVNULL, PIPE, Popen
from types import BuiltinFunctionType
from typing import TYPE_CHECKING

assert sys.platform != "win32"

from activecli._host import guardian, processes
from activecli._host.posix_tree import PATIENCE, Step, Tree, roots
from activecli._runtime.base import Watch, start_thread
from activecli.provider import Provider

if TYPE_CHECKING:
    from activecli._host.sweep import Entry

_log = logging.getLogger("activecli")

_LOOK_AGAIN = 0.02
_LONGEST_FOLDER = 1500  # as JSON; the guardian's slot has room for no more
# Codex kills its sandboxes as soon as its stdin closes, which leaves their mount points. If the host dies, this shell
# keeps that pipe open until the guardian has had the sandboxes taken down, or for a few seconds.
_HOLD_STDIN = "/bin/sh", "-c", "read -r x; exec sleep 3", "activecli-stdin"


class Keeper:
    """The process is reaped by its owner after `kill()`, so that until then its pid cannot be another's."""

    def __init__(self, provider: Provider, marker: str, *, terminal: bool) -> None:
        self._provider = provider
        self._marker = marker
        # A program that talks to the user has to stay in the terminal's foreground group.
        self.leads_group = provider.process_group and not terminal
        self.popen: Popen[bytes] | None = None
        self._holder: Popen[bytes] | None = None
        self._tree: Tree | None = None
        self._let_go = False
        self._entry = 0, 0
        self._exit_fd: int | None = None
        self._ledger_line: tuple[object, ...] = ()
        self._give_up_at: dict[str, float] = {}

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
            "holder": None,
        }
        guardian.watch(self._marker, 0, json.dumps(entry))  # first, so that there is no moment without one
        older = table.listing() if provider.process_group else ()
        stdin, stdout, stderr = streams
        popen = self.popen = Popen(argv, 0, None, stdin, stdout, stderr, cwd=cwd, env=env, start_new_session=leads)
        target = -popen.pid if leads else popen.pid
        try:
            root = table.process(popen.pid)
            entry["born"] = root.born if root else None
            entry["keep_daemons"] = provider.keep_daemons  # until now the marker was all there was to go by
            if popen.stdin and provider.footprint.has_sandboxes and sys.platform == "linux":
                with suppress(OSError):
                    self._holder = Popen(
                        _HOLD_STDIN, 0, None, PIPE, popen.stdin, DEVNULL, cwd="/", env={}, start_new_session=True
                    )
                    if holder := table.process(self._holder.pid):
                        entry["holder"] = self._holder.pid, holder.born
            guardian.watch(self._marker, target, json.dumps(entry))
        except OSError:
            for pipe in filter(None, (popen.stdin, popen.stdout, popen.stderr)):
                pipe.close()
            raise
        finally:  # the owner has to be able to kill what has started
            self._ledger_line, born, spare = (target, self._marker, entry), entry["born"], entry["keep_daemons"]
            if provider.process_group:
                self._tree = Tree(table, popen.pid, born, self._marker, leads=leads, keep_daemons=spare, older=older)
        if tag := table.tag(popen.pid):
            self._entry = popen.pid, tag
            roots.add(self._entry)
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
        return self.popen is not None and _has_exited(self.popen.pid, wait=False)

    def release_stdin(self) -> None:
        """Leave the owner as the only writer of the process's stdin."""
        holder, self._holder = self._holder, None
        if holder:
            with holder, suppress(OSError):  # closes the pipe and reaps
                holder.kill()

    def survey(self) -> None:
        self._sweep("survey")

    def end_commands(self, since: float) -> None:
        self._sweep("end_commands", since)

    def _sweep(self, step: Step, since: float = 0.0) -> None:
        """What the system refuses this process is left to the guardian. If both fail for long, that is raised."""
        while tree := self._tree:
            failure = None
            try:
                if tree.sweep(step, since):
                    break
            except OSError as error:
                failure = error
            if answer := guardian.ask(*self._ledger_line, list(tree.known), step, since):
                tree.known = set(map(tuple, answer[1]))
            elif failure:
                self._bear(step, failure)
                continue
            if not (answer and answer[0]):
                _log.warning("a process that the CLI started is left running, as this program may not signal it")
            break
        self._give_up_at.pop(step, None)

    def _bear(self, step: str, error: OSError) -> None:
        """Pause before another try, or raise the error if the tries have failed for long enough."""
        if time.monotonic() >= self._give_up_at.setdefault(step, time.monotonic() + PATIENCE):
            raise error
        time.sleep(_LOOK_AGAIN)

    def terminate(self) -> bool:
        """Ask the process to end. False if the system has no way to ask."""
        with suppress(OSError):
            self._signal(self._provider.termination_signal, group=self.leads_group)
        return True

    def _signal(self, number: int, *, group: bool) -> None:
        if self.popen and self.popen.returncode is None and not self.has_exited():
            with suppress(ProcessLookupError):
                (os.killpg if group else os.kill)(self.popen.pid, number)

    def let_go(self) -> None:
        """From now on, `kill()` ends only the process itself."""
        self._let_go = True

    def kill(self) -> None:
        """Raises `OSError` if the process itself may not be signalled, or its tree cannot be looked for."""
        try:
            if not self._let_go:
                self._sweep("kill")
        finally:
            while True:
                try:
                    self._signal(signal.SIGKILL, group=self.leads_group and not self._let_go)
                    break
                except OSError as error:
                    self._bear("signal", error)

    def release(self) -> None:
        """There is nothing left to guard."""
        self.release_stdin()
        roots.discard(self._entry)
        guardian.release(self._marker)

    def close(self) -> None:
        self.release_stdin()  # In a forked process, Popen finds that the holder is no child, and sends no signal.
        if self._exit_fd is not None:
            fd, self._exit_fd = self._exit_fd, None
            os.close(fd)


def _has_exited(pid: int, *, wait: bool) -> bool:
    """Whether a child has exited, which does not reap it."""
    # Under gevent or eventlet the thread is a green one, and a call that blocks would stop all the others.
    if wait and not isinstance(time.sleep, BuiltinFunctionType):
        return _look_until_exit(pid)
    if sys.platform == "linux":
        try:
            return bool(os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT | (0 if wait else os.WNOHANG)))
        except ChildProcessError:  # the host ignores SIGCHLD, or reaps all its children
            return True
    else:  # macOS has no os.waitid before Python 3.13
        try:
            with closing(select.kqueue()) as queue:
                # For a zombie, the request itself fails, and the failure comes back as the event.
                event = select.kevent(pid, select.KQ_FILTER_PROC, select.KQ_EV_ADD, select.KQ_NOTE_EXIT)
                return bool(queue.control([event], 1, None if wait else 0))
        except (AttributeError, OSError):  # it has gone, or there is no descriptor for a queue, or gevent hides them
            process = processes.table().process(pid)
            return _look_until_exit(pid) if wait else not (process and process.running)


def _look_until_exit(pid: int) -> bool:
    while not _has_exited(pid, wait=False):
        time.sleep(_LOOK_AGAIN)
    return True
