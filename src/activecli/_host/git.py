"""The one way in which the library runs git."""

from __future__ import annotations

import errno
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from time import monotonic
from typing import IO

from activecli._host import forking, written
from activecli._host.discovery import find_executable

LOCATORS = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES"),
)
"""Variables, as a git hook has them, that would point git at another repository than the folder's."""

_POLL = 0.2


def run(
    folder: str | os.PathLike[str],
    *args: str,
    timeout: float,
    env: Mapping[str, str | None] | None = None,
    stdin: IO[bytes] | None = None,
    give_up: Callable[[], bool] = bool,
) -> subprocess.CompletedProcess[bytes]:
    """Run git without a window, and where Ctrl-C at the terminal does not reach it. `None` in `env` unsets a variable.

    Raises `OSError` if git cannot be run. After `timeout` seconds, or once `give_up()` is true, git is killed and
    `TimeoutExpired` is raised. `stdin` is a file, as a process forked meanwhile would hold a pipe open.
    """
    path = written.safe_path()
    if (git := find_executable("git", path)) is None:
        raise FileNotFoundError(errno.ENOENT, "git is not on PATH")
    merged = {**os.environ, **dict.fromkeys(LOCATORS), **({"PATH": path} if path else {}), **(env or {})}
    environ = {name: value for name, value in merged.items() if value is not None}
    argv = [git, "-C", os.fspath(folder), *args]
    if sys.platform == "win32":
        from activecli._host.launchers import command_line

        (program, line), flags = command_line(argv, environ), subprocess.CREATE_NO_WINDOW
    else:
        program, line, flags = git, argv, 0
    with forking.lock:
        process = subprocess.Popen(
            line,
            executable=program,
            env=environ,
            stdin=stdin or subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            creationflags=flags,
        )
    began = monotonic()
    with process:
        try:
            while monotonic() - began < timeout:
                with suppress(subprocess.TimeoutExpired):
                    stdout, stderr = process.communicate(timeout=_POLL)
                    return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)
                if give_up():
                    break
            raise subprocess.TimeoutExpired(argv, monotonic() - began)
        except BaseException:
            if sys.platform != "win32" and process.returncode is None:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)  # with any filter that it started
            process.kill()
            raise
