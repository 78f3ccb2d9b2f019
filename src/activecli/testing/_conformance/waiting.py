"""Waiting, for the tests in an `_async` folder: they use `AsyncTools`, which becomes `Tools` in the generated twin."""

import time
from concurrent.futures import ThreadPoolExecutor

_POLL = 0.01


def _passing(command, seconds):
    """Lets time pass for one turn's limits alone, so that no test races a short `timeout` against a CLI.

    Yields what to wait for. By the end, the driver has judged the limits of the running turn at the later time.
    """
    inbox, turn = command._state.inbox, command.turn

    def looks():
        for _ in range(2):  # The second look begins only after the first is over.
            inbox.poke()
            yield lambda: not inbox.poked or turn.done

    yield from looks()
    attempt = turn._state.attempt
    for name in "_started", "heard", "_paused_at", "_waits_until":
        if (moment := getattr(attempt, name)) is not None:
            setattr(attempt, name, moment - seconds)
    yield from looks()


class AsyncTools:
    """It imports anyio on first use, as the blocking tests do without."""

    @staticmethod
    async def sleep(seconds):
        import anyio

        await anyio.sleep(seconds)

    @staticmethod
    async def until(condition, timeout=20):
        """Return the first true value of `condition()`; fail if none comes in time."""
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
            await AsyncTools.sleep(_POLL)
        return value

    @staticmethod
    async def elapse(command, seconds):
        """Put so many seconds on the clocks of the running turn, at once."""
        for condition in _passing(command, seconds):
            await AsyncTools.until(condition)

    @staticmethod
    async def gather(*functions):
        """Call the functions at once, each in its own task. Return what each returned or raised, in order."""
        import anyio

        outcomes = [None] * len(functions)

        async def call(index):
            try:
                outcomes[index] = await functions[index]()
            except Exception as error:
                outcomes[index] = error

        async with anyio.create_task_group() as group:
            for index in range(len(functions)):
                group.start_soon(call, index)
        return outcomes


class Tools:
    sleep = staticmethod(time.sleep)

    @staticmethod
    def until(condition, timeout=20):
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
            time.sleep(_POLL)
        return value

    @staticmethod
    def elapse(command, seconds):
        for condition in _passing(command, seconds):
            Tools.until(condition)

    @staticmethod
    def gather(*functions):
        with ThreadPoolExecutor(len(functions)) as pool:
            futures = [pool.submit(function) for function in functions]
        return [future.exception() or future.result() for future in futures]
