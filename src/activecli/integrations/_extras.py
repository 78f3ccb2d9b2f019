"""The error for an integration whose library is missing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise type(error)(f"{error}. Run: pip install 'activecli[{extra}]'", name=error.name) from error
