"""The orderly end of a process."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from activecli._host.child import Child
from activecli._runtime import AsyncBackend
from activecli._runtime.base import Signal
from activecli.errors import _RefusedError


async def serve(
    backend: AsyncBackend, child: Child, wake: Signal, until: Callable[[], object], deadline: float | None
) -> bool:
    """Move bytes through the pipes until a condition holds. `wake` is what the child's `on_change` notifies."""
    while not until():
        seen = child.changes

        def changed(seen: int = seen) -> object:
            return until() or child.changes != seen

        if not await backend.wait(wake, changed, deadline, watches=child.watches()):
            return False
        if deadline is not None and monotonic() >= deadline:  # a flood of changes must not put it off
            return bool(until())
    return True


async def shut_down(backend: AsyncBackend, child: Child, wake: Signal, patience: float = 0.0) -> None:
    """Close stdin, wait `patience` for the CLI to leave by itself, signal it, wait again, and kill what is left.

    Output is read all the while, so that a full pipe cannot keep the CLI from saving its transcript.
    """
    try:
        if child.pid is not None and not child.exited:
            with suppress(_RefusedError):  # then there is no waiting for it
                await _ask_to_leave(backend, child, wake, patience)
        await backend.offload(child.kill)
        child.drain()
    finally:
        backend.release()
        child.close()
    if child.survived is not None:
        raise child.survived


async def _ask_to_leave(backend: AsyncBackend, child: Child, wake: Signal, patience: float) -> None:
    await backend.offload(child.survey)
    child.close_stdin()
    grace = child.provider.kill_grace
    if grace and not await serve(backend, child, wake, lambda: child.exited, monotonic() + patience):
        # Windows has no signal, so there the grace is worth waiting for only if stdin has told the CLI.
        told = child.terminate() or child.stdin == "pipe"
        await serve(backend, child, wake, lambda: child.exited, monotonic() + (grace if told else 0))
