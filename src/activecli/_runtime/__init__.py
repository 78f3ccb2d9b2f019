"""The three backends: the only code that knows whether asyncio, trio or threads are running.

A backend can start a detached job, and wait for a condition while it serves descriptors.
That of a loop is imported on first use.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache

from activecli._runtime.base import AsyncBackend as AsyncBackend
from activecli._runtime.refusals import naming_shortages
from activecli._runtime.threads import Backend as Backend


@cache  # every wait asks, and an import statement is slow even for a module that is loaded
def _asyncio_backend() -> Callable[[], AsyncBackend]:
    with naming_shortages():
        from activecli._runtime.asyncio import AsyncioBackend

    return AsyncioBackend


@cache
def _trio_backend() -> Callable[[], AsyncBackend]:
    with naming_shortages():
        from activecli._runtime.trio import TrioBackend

    return TrioBackend


class AsyncRuntime:
    @staticmethod
    def current() -> AsyncBackend:
        """The backend of the calling task."""
        trio = sys.modules.get("trio")
        if trio is not None and trio.lowlevel.in_trio_task():
            return _trio_backend()()
        return _asyncio_backend()()


class Runtime:
    @staticmethod
    def current() -> Backend:
        return Backend()
