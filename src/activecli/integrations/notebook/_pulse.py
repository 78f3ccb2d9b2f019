"""Wakes the kernel's loop while a cell runs.

In a cell that awaits, ipykernel answers the stop button by scheduling a callback, and does not wake the loop for it. So
with a silent agent the button would do nothing.
"""

import asyncio
from contextlib import suppress

_SECONDS = 0.1

_timers: list[asyncio.TimerHandle] = []


def start(info: object = None) -> None:
    stop()
    with suppress(RuntimeError):  # There is no loop, as at a terminal.
        _timers.append(asyncio.get_running_loop().call_later(_SECONDS, start))


def stop(outcome: object = None) -> None:
    while _timers:
        _timers.pop().cancel()
