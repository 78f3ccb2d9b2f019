# Generated from src/activecli/_async/blocking.py by build_sync.py. Do not edit.
"""Runs blocking work of the library's on a caller's behalf."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from activecli._command.turn import StopRequest
from activecli._runtime import Runtime
from activecli._runtime.base import Signal

_T = TypeVar("_T")


def run_blocking(work: Callable[[Callable[[], bool]], _T]) -> _T:
    """`work` is given a function that says whether to give up. A cancelled wait ends only when the work has."""
    backend, stop, over, signal = Runtime.current(), StopRequest(), StopRequest(), Signal()

    def run() -> _T:
        try:
            return work(lambda: stop.wanted)
        finally:
            over.ask()
            signal.notify()

    try:
        return backend.offload(run)
    except BaseException as error:
        stop.ask()
        if backend.loop is not None and not isinstance(error, GeneratorExit):  # Else it ran on this very thread.
            backend.wait(signal, lambda: over.wanted, shield=True)
        raise
