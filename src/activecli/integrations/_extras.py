"""The error for an integration whose library is missing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(*packages: str) -> Iterator[None]:
    """The error names the packages and not an extra, which pip can find only in a clone of this project."""
    try:
        yield
    except ImportError as error:
        raise type(error)(f"{error}. Run: pip install {' '.join(packages)}", name=error.name) from error
