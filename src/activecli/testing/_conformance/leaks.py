"""Fails any test that leaves a process, a thread or a descriptor behind."""

import contextlib
import gc
import os
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

_SETTLE_SECONDS = 10.0


def is_running(pid):
    """Whether the process exists and is more than a zombie."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def working_in(folder):
    """The running processes whose working directory is the folder, by pid. It owes nothing to the library's sweep."""
    found = {}
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            if Path(process.cwd()) == folder and is_running(pid):
                found[pid] = process.name()
    return found


def argv_of(process):
    """Empty if the process has ended since it was listed."""
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def _target(fd):
    try:
        return os.path.realpath(f"/dev/fd/{fd}")
    except OSError:
        return "closed by now"


def _descriptors():
    found = set()
    for name in range(256) if sys.platform == "win32" else os.listdir("/dev/fd"):
        with contextlib.suppress(OSError):  # The listing's own descriptor is closed by now.
            found.add((int(name), os.fstat(int(name)).st_ino))
    return found


def _threads():
    # trio and anyio keep their idle workers for a while, and pytest-timeout may run a timer.
    others = "Trio thread", "AnyIO worker thread", "pytest_timeout"
    return {thread for thread in threading.enumerate() if not thread.name.startswith(others)}


class _Snapshot:
    def __init__(self, folder):
        self.folder = folder.resolve()
        self.pids = set(psutil.pids())
        self.threads = _threads()
        self.descriptors = _descriptors()

    def new_processes(self):
        """Our children, zombies included, and orphans, which are known by working in the test's folder."""
        found = []
        for pid in set(psutil.pids()) - self.pids:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                if process.ppid() == os.getpid() or Path(process.cwd()).is_relative_to(self.folder):
                    found.append(process)
        return found

    def leaks(self):
        return [
            *map(repr, self.new_processes()),
            *map(repr, _threads() - self.threads),
            *(f"descriptor {fd} ({_target(fd)})" for fd, _ in _descriptors() - self.descriptors),
        ]


@pytest.fixture(autouse=True)
def nothing_is_left_behind(tmp_path):
    before = _Snapshot(tmp_path)
    yield
    deadline = time.monotonic() + _SETTLE_SECONDS
    while (leaks := before.leaks()) and time.monotonic() < deadline:
        time.sleep(0.02)
    if leaks:
        for process in before.new_processes():
            with contextlib.suppress(psutil.Error):
                process.kill()
        gc.collect()  # So that this test, and not a later one, gets the blame for any ResourceWarning.
        pytest.fail("The test left behind:\n  " + "\n  ".join(leaks), pytrace=False)
