"""Waiting, for tests in `tests/_async`: they use `AsyncTools`, which becomes `Tools` in the generated twin."""

import time
from concurrent.futures import ThreadPoolExecutor

import anyio

from tests.support.clocks import passing

_POLL = 0.01


class AsyncTools:
    sleep = staticmethod(anyio.sleep)

    @staticmethod
    async def until(condition, timeout=20):
        """Return the first true value of `condition()`; fail if none comes in time."""
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
            await anyio.sleep(_POLL)
        return value

    @staticmethod
    async def elapse(command, seconds):
        """Put so many seconds on the clocks of the running turn, at once."""
        for condition in passing(command, seconds):
            await AsyncTools.until(condition)

    @staticmethod
    async def gather(*functions):
        """Call the functions at once, each in its own task. Return what each returned or raised, in order."""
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
        for condition in passing(command, seconds):
            Tools.until(condition)

    @staticmethod
    def gather(*functions):
        with ThreadPoolExecutor(len(functions)) as pool:
            futures = [pool.submit(function) for function in functions]
        return [future.exception() or future.result() for future in futures]
