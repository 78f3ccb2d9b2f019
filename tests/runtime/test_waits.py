"""A wait on an event loop: its deadline, a cancellation, and a wake-up from a signal handler."""

import signal
import threading
from time import monotonic

import anyio
import pytest

from activecli._runtime import AsyncRuntime
from activecli._runtime.base import Signal
from tests.support.hosts import posix_only


@pytest.mark.parametrize("seconds", [-1, 0.001])
async def test_a_deadline_ends_a_wait_and_does_not_hide_a_cancellation(seconds):
    backend, wake = AsyncRuntime.current(), Signal()
    assert await backend.wait(wake, bool, monotonic() + seconds) is False
    with anyio.CancelScope() as scope:
        scope.cancel()
        for _ in range(1000):
            await backend.wait(wake, bool, monotonic() + seconds)
    assert (scope.cancelled_caught, wake.wakers) == (True, [])


@posix_only
async def test_a_signal_handler_wakes_a_loop_that_is_asleep():
    backend, wake, seen = AsyncRuntime.current(), Signal(reentrant=True), []
    before = signal.signal(signal.SIGUSR1, lambda *_: (seen.append(True), wake.notify()))
    timer = threading.Timer(0.05, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1])
    timer.start()
    try:
        assert await backend.wait(wake, lambda: seen)
    finally:
        timer.join()
        signal.signal(signal.SIGUSR1, before)
