"""Reads files that a stranger may have put there."""

from __future__ import annotations

import os
import stat


def read(path: str | os.PathLike[str], limit: int = 1 << 20) -> bytes:
    """A file's bytes, or none if it is missing. Raises `OSError` for a pipe, a device or more than `limit` bytes."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return b""
    if not stat.S_ISREG(status.st_mode) or status.st_size > limit:
        raise OSError(f"{os.fspath(path)} is not a regular file of at most {limit:,} bytes")
    with open(path, "rb") as file:
        return file.read(status.st_size)  # Files in /proc say that they are empty, and reading some never ends.


def is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)
