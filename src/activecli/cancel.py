"""Ending a run from elsewhere."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class CancelToken:
    """Ends every run that is given it, now or later. `cancel()` is safe from any thread and from a signal handler."""

    def __init__(self) -> None:
        self._cancelled = False
        self._listeners: list[Callable[[], object]] = []

    @property
    def cancelled(self) -> bool:
        """Whether `cancel()` has been called."""
        return self._cancelled

    def cancel(self) -> None:
        """Ask the runs to end, and return at once. Each raises `RunCancelledError` when its process is gone."""
        self._cancelled = True
        for listener in self._listeners[:]:
            listener()

    @contextmanager
    def _calling(self, listener: Callable[[], object]) -> Iterator[None]:
        """Within the block, call `listener` at least once if the token is or gets cancelled. It must not block."""
        self._listeners.append(listener)
        try:
            if self._cancelled:
                listener()
            yield
        finally:
            self._listeners.remove(listener)

    def __repr__(self) -> str:
        return f"<CancelToken {'cancelled' if self._cancelled else 'not cancelled'}>"
