"""Files that get their name only once they are whole.

A draft is locked for as long as it is being written. The system drops the lock when the writer ends, however it ends,
so a draft without one is what a kill has left. This module is also sent to places, and keeps the rules of `far`.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_PREFIX, _SUFFIX, _DIGITS = ".activecli-", ".draft", 12
_WINDOWS_SECONDS = 3600


@contextmanager
def draft(folder: str | os.PathLike[str], prefix: str = _PREFIX, mode: int = 0o600) -> Iterator[str]:
    """The path of a new, empty file, for the block to fill and then rename or link."""
    while True:
        path = os.path.join(folder, f"{prefix}{os.urandom(_DIGITS // 2).hex()}{_SUFFIX}")
        with open(path, "xb", buffering=0, opener=lambda name, flags: os.open(name, flags, mode)) as file:
            try:
                if sys.platform == "win32":
                    file.close()  # An open file cannot be renamed there.
                else:
                    import fcntl

                    try:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    except BlockingIOError:  # A sweep came between the file and its lock.
                        continue
                    except OSError:  # The file system has no locks, so no sweep gets one either.
                        pass
                if os.path.exists(path):
                    yield path
                    return
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(path)


def sweep(folder: str | os.PathLike[str], prefix: str = _PREFIX) -> None:
    """Remove the drafts that nobody is writing any more."""
    with suppress(OSError):
        for name in os.listdir(folder):
            if name.endswith(_SUFFIX) and name[: -_DIGITS - len(_SUFFIX)] == prefix:
                with suppress(OSError):
                    _remove_if_abandoned(os.path.join(folder, name))


def _remove_if_abandoned(path: str) -> None:
    if sys.platform == "win32":
        if os.stat(path).st_mtime < time.time() - _WINDOWS_SECONDS:
            os.unlink(path)
        return
    import fcntl

    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        os.unlink(path)
    finally:
        os.close(descriptor)
