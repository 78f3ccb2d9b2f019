"""The one way in which the library runs git."""

from __future__ import annotations

import errno
import os
import subprocess
import sys

from activecli._host.discovery import find_executable

LOCATORS = "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"
"""Variables, as a git hook has them, that would point git at another repository than the folder's."""


def run(folder: str | os.PathLike[str], *args: str, timeout: float | None = None) -> subprocess.CompletedProcess[bytes]:
    """Raises `OSError` if git cannot be run. It has no window, and Ctrl-C at the terminal does not reach it."""
    if (git := find_executable("git")) is None:
        raise FileNotFoundError(errno.ENOENT, "git is not on PATH")
    env = {name: value for name, value in os.environ.items() if name not in LOCATORS}
    argv = [git, "-C", os.fspath(folder), *args]
    if sys.platform == "win32":
        from activecli._host.launchers import command_line

        (program, line), flags = command_line(argv, env), subprocess.CREATE_NO_WINDOW
    else:
        program, line, flags = git, argv, 0
    return subprocess.run(
        line,
        executable=program,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=timeout,
        start_new_session=True,
        creationflags=flags,
    )
