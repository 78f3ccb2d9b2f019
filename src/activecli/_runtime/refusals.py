"""Turns a failed system call into the library's own error."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from activecli.errors import ActiveCliError, _RefusedError

SHORTAGES: dict[int | None, str] = {
    errno.EMFILE: "This program is out of file descriptors: close some, or raise the limit (ulimit -n).",
    errno.ENFILE: "The system is out of file descriptors.",
    errno.EAGAIN: "The limit on processes and threads may have been reached (ulimit -u).",
    errno.ENOMEM: "The system is out of memory.",
    errno.ENOBUFS: "The system is out of memory.",
}
"""Advice for each error that is about the host, and says nothing about the file or process that was asked for."""


def refusal(action: str, error: OSError) -> _RefusedError:
    """The error for a user, where `action` completes "Cannot ..."."""
    message = f"Cannot {action}: {error.strerror or error}. {SHORTAGES.get(error.errno, '')}".rstrip()
    refused = _RefusedError(message, errno=error.errno, strerror=error.strerror, filename=error.filename)
    refused.__cause__ = error
    return refused


@contextmanager
def trying_to(action: str) -> Iterator[None]:
    """Raise an `OSError` of the block as a `refusal`. The block must not call a user's function."""
    try:
        yield
    except OSError as error:
        if isinstance(error, ActiveCliError):
            raise
        raise refusal(action, error) from error


def raise_if_shortage(action: str, error: OSError) -> None:
    """For code that takes an `OSError` to mean that a file or a process is not there."""
    if error.errno in SHORTAGES:
        raise error if isinstance(error, ActiveCliError) else refusal(action, error)


@contextmanager
def naming_shortages() -> Iterator[None]:
    """Like `trying_to`, for a block in which any other `OSError` has a meaning of its own. An import can fail so."""
    try:
        yield
    except OSError as error:
        raise_if_shortage(f"open {error.filename}" if error.filename else "go on", error)
        raise
