"""Starting, watching and ending a process on Windows. `posix.Keeper` has the same methods.

The process starts suspended and joins a Job Object before it can start another, so the job holds the whole tree.
"""

from __future__ import annotations

import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from activecli._host import launchers, win32
from activecli._runtime.base import Watch, start_thread
from activecli.provider import Provider

assert sys.platform == "win32"

_log = logging.getLogger("activecli")

_CREATE_SUSPENDED = 0x4
_CLOCK_STEP = 0.02
_TIME_TO_TIDY = 0.2  # for a command that the CLI is ending itself
_PATIENCE = 2.0  # for a killed process that is stuck in a driver


class Keeper:
    leads_group = False

    def __init__(self, provider: Provider, marker: str, *, terminal: bool) -> None:
        self._provider = provider
        self._terminal = terminal
        self._whole_tree = provider.process_group
        self.popen: subprocess.Popen[bytes] | None = None
        self._root: win32.Process | None = None
        self._job: win32.Job | None = None
        self._known: dict[int, win32.Process] = {}

    def start(
        self, argv: list[str], streams: list[int | None], cwd: str, env: Mapping[str, str], folder: str | None
    ) -> subprocess.Popen[bytes]:
        program, line = launchers.command_line(argv, env)
        # Without a window the process has a console of its own, which also keeps the user's Ctrl-C from it.
        flags = _CREATE_SUSPENDED | (0 if self._terminal else subprocess.CREATE_NO_WINDOW)
        stdin, stdout, stderr = streams
        popen = subprocess.Popen(line, 0, program, stdin, stdout, stderr, cwd=cwd, env=env, creationflags=flags)
        try:
            root = win32.Process(popen.pid)
            try:
                job = win32.Job()
                job.add(root)
                self._job = job
            except OSError as error:
                _log.warning("the CLI will outlive this process if it is killed, as it got no Job Object: %s", error)
            root.resume()
        except BaseException:
            with popen:
                popen.kill()
            raise
        self.popen, self._root, self._known = popen, root, {root.pid: root}
        return popen

    def watch_exit(self, pid: int, on_exit: Callable[[], object]) -> Watch | None:
        root = self._root
        assert root is not None

        def wait() -> None:
            root.wait(None)
            on_exit()

        start_thread(wait, "activecli-exit")
        return None

    def has_exited(self) -> bool:
        return self._root is not None and self._root.wait(0)

    def _members(self) -> list[win32.Process]:
        """The running processes that are ours to end."""
        job = self._job
        if job is None or not self._whole_tree:
            return []
        found = []
        for pid in job.pids():
            with suppress(OSError):
                process = self._known.get(pid) or win32.Process(pid)
                if job.holds(process) and not process.wait(0):
                    found.append(process)
        if not self._provider.keep_daemons:
            return found
        known = self._known
        for process in sorted(found, key=lambda process: process.born):
            if (parent := known.get(process.parent)) and parent.born <= process.born:
                known[process.pid] = process
        return [process for process in found if process.pid in known]

    def release_stdin(self) -> None:
        """Nothing else holds it."""

    def survey(self) -> None:
        if self._provider.keep_daemons:
            self._members()

    def end_commands(self, since: float) -> None:
        began = time.time() - time.monotonic() + since - _CLOCK_STEP

        def commands() -> list[win32.Process]:
            return [process for process in self._members() if process is not self._root and process.born >= began]

        deadline = time.monotonic() + _TIME_TO_TIDY
        while commands() and time.monotonic() < deadline:
            time.sleep(0.01)
        _kill(commands)

    def terminate(self) -> bool:
        """There is no signal to send. A CLI takes the end of its stdin as the request."""
        return False

    def let_go(self) -> None:
        self._whole_tree = False

    def kill(self) -> None:
        job = self._job
        if self.popen is None:
            return
        if job is None:
            if self._whole_tree and not self.has_exited():
                _taskkill(self.popen.pid)
        elif self._whole_tree and not self._provider.keep_daemons:
            members = self._members()
            job.kill()
            deadline = time.monotonic() + _PATIENCE
            for process in members:  # they end some time after the call, and hold their files until then
                process.wait(deadline - time.monotonic())
            _kill(self._members)
        else:
            _kill(self._members)
            job.let_go()
        self.popen.kill()

    def release(self) -> None:
        job, self._job = self._job, None
        if job is not None:
            job.close()

    def close(self) -> None:
        self._root, self._known = None, {}  # each handle goes with its last reference, which a thread may hold


def _kill(find: Callable[[], list[win32.Process]]) -> None:
    deadline = time.monotonic() + _PATIENCE
    while (found := find()) and time.monotonic() < deadline:
        for process in found:
            process.kill()
        for process in found:
            process.wait(deadline - time.monotonic())


def _taskkill(pid: int) -> None:
    program = os.path.join(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "taskkill.exe")
    with suppress(OSError, subprocess.TimeoutExpired):
        subprocess.run(
            [program, "/F", "/T", "/PID", str(pid)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=10,
            creationflags=subprocess.CREATE_NO_WINDOW,
        )
