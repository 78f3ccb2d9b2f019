"""The three backends: the only code that knows whether asyncio, trio or threads are running.

A backend can start a detached job, and wait for a condition while it serves descriptors.
That of a loop is imported on first use.
"""

from __future__ import annotations

import sys

from activecli._runtime.base import AsyncBackend as AsyncBackend
from activecli._runtime.threads import Backend as Backend


class AsyncRuntime:
    @staticmethod
    def current() -> AsyncBackend:
        """The backend of the calling task."""
        trio = sys.modules.get("trio")
        if trio is not None and trio.lowlevel.in_trio_task():
            from activecli._runtime.trio import TrioBackend

            return TrioBackend()
        from activecli._runtime.asyncio import AsyncioBackend

        return AsyncioBackend()


class Runtime:
    @staticmethod
    def current() -> Backend:
        return Backend()
