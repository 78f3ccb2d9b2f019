"""Many independent jobs, with one limit on how many run and one budget."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterable, Iterable, Mapping, Sized
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, Generic, Self, overload

from activecli import _checks, _display
from activecli._async.batch.feeder import AsyncFeeder
from activecli._async.command.command import AsyncCommand
from activecli._batch.base import BatchBase
from activecli._batch.map_state import MapState
from activecli._runtime import AsyncBackend, AsyncRuntime
from activecli.jobs import Job, Outcome
from activecli.results import T

if TYPE_CHECKING:
    from typing_extensions import TypeForm

Jobs = Iterable[str | Job] | AsyncIterable[str | Job]

_READ_GRACE = 2.0


class AsyncBatch(BatchBase):
    """Runs many jobs, each in a new conversation and process. Leaving its `with` block interrupts the running jobs."""

    @overload
    def map(self, jobs: Jobs, *, output: TypeForm[T], ordered: bool = False) -> AsyncOutcomes[T]: ...

    @overload
    def map(
        self, jobs: Jobs, *, output: Mapping[str, Any] | None = None, ordered: bool = False
    ) -> AsyncOutcomes[Any]: ...

    def map(self, jobs: Jobs, *, output: Any = None, ordered: bool = False) -> AsyncOutcomes[Any]:
        """Run jobs, and return an iterator of their outcomes. A job that fails has its error in its outcome.

        The iterator raises the errors below after it has yielded the outcomes of the jobs that were running.

        Args:
            jobs: Messages or `Job`s. They are read only as they are needed, so there may be no end to them.
            output: A type or a JSON Schema for each job's answer.
            ordered: Whether outcomes come in the order of `jobs`. By default they come as jobs finish.

        Raises:
            BudgetExceededError: The budget is spent.
            AuthError: The login was refused.
            RateLimitError: A usage limit lasts longer than `rate_limit` would wait.
            JournalError: The journal is in use, damaged or cannot be written.
        """
        self._state.check_open()
        if isinstance(jobs, str | bytes | Mapping) or not isinstance(jobs, Iterable | AsyncIterable):
            raise _checks.wrong_type("jobs", "a list or an iterator of prompts or Jobs", jobs)
        return AsyncOutcomes(self, jobs, output, _checks.boolean("ordered", ordered))

    async def aclose(self) -> None:
        """Interrupt the jobs that run, wait until their processes are gone, and release the journal."""
        state = self._state
        state.closed = True
        maps = self._open_maps.copy()
        for map_state in maps:
            map_state.abort()
        try:
            await _wind_up(list(maps))
        finally:
            state.close_journal()
            state.handover.end_batch(failing=sys.exception() is not None)

    async def __aenter__(self) -> Self:
        try:
            await self._open()
        except BaseException:
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
        _display.shorten_stop(sys.exception(), self.stats)

    async def _open(self) -> None:
        state = self._state
        state.check_open()
        if self._journal is not None and state.journal is None:
            await AsyncRuntime.current().offload(partial(state.open_journal, self._journal))
        if self._worktree and not state.handover.leftovers_reported:
            await AsyncRuntime.current().offload(state.handover.report_leftovers)


async def _wind_up(maps: list[MapState]) -> None:
    """Wait for the jobs of each map to end, and close it, even if the caller is cancelled."""
    while maps:
        map_state = maps.pop()
        try:
            if not map_state.over:
                await AsyncRuntime.current().wait(map_state.changed, partial(getattr, map_state, "over"), shield=True)
            await _let_read_end(map_state)
        except BaseException:
            if map_state.over:  # a cancellation arrives only after the wait, and must not spare the rest
                await _wind_up([*maps, map_state])
            raise
        map_state.close()


async def _let_read_end(map_state: MapState) -> None:
    """Give a read of the input a moment, since the caller cannot close a generator while it runs."""
    if (began := map_state.read_began) is not None:
        deadline = min(began, monotonic()) + _READ_GRACE
        await AsyncRuntime.current().wait(
            map_state.changed, lambda: map_state.read_began is None, deadline, shield=True
        )


class AsyncOutcomes(Generic[T]):
    """The iterator that `map()` returns, for one consumer at a time. Closing or dropping it interrupts its jobs."""

    def __init__(self, batch: AsyncBatch, jobs: Jobs, output: Any, ordered: bool) -> None:
        batch_state = batch._state
        self._map = MapState(batch_state, batch._open_maps, batch.concurrency + batch.warm, ordered)
        self._batch = batch
        # What no job could honour is raised here, once, and not as the outcome of each.
        self._map.output = AsyncCommand.open(batch_state.provider, **batch_state.options)._spec(output=output).output
        self._total = len(jobs) if isinstance(jobs, Sized) else None
        self._feeder = AsyncFeeder(self._map, jobs, output, batch._worktree, batch._executor)
        self._begun = self._reading = self._finished = False

    def __del__(self) -> None:
        self._map.abort()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Outcome[T]:
        if self._finished:
            raise StopAsyncIteration
        if self._reading:
            raise RuntimeError("the outcomes of one map() have one consumer at a time")
        self._reading = True
        try:
            outcome = await self._next(AsyncRuntime.current())
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):
                await self.aclose()
            _display.shorten_stop(error, self._batch.stats)
            raise
        finally:
            self._reading = False
        if outcome is not None:
            return outcome
        map_state = self._map
        self._finished = True
        map_state.close()
        if map_state.aborted:
            map_state.batch.check_open()
        if map_state.error is not None and (map_state.loop_lost or not map_state.aborted):
            raise _checks.raisable(map_state.error)
        raise StopAsyncIteration

    async def aclose(self) -> None:
        """Interrupt this map's jobs, and return when they have ended. The batch stays open."""
        self._map.abort()
        await _wind_up([self._map])

    async def _next(self, backend: AsyncBackend) -> Outcome[T] | None:
        map_state, source = self._map, self._feeder.source
        if not self._begun:
            await self._begin(backend)

        def must_read() -> bool:
            return source is not None and source.by_consumer and source.wanted and map_state.due() is None

        while True:
            if source is not None and must_read():
                source.read()
            over = map_state.over
            if (outcome := map_state.take()) is not None or over:
                return outcome
            await backend.wait(map_state.changed, lambda: map_state.has_news() or must_read())

    async def _begin(self, backend: AsyncBackend) -> None:
        batch, map_state = self._batch, self._map
        await batch._open()
        self._begun = True
        batch._open_maps.add(map_state)
        map_state.batch.check_open()
        if batch._bar is not None:
            from activecli._batch.progress import Progress

            map_state.progress = Progress(batch._bar, self._total)
        self._feeder.start(backend)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._map.jobs_read} jobs read, {len(self._map.slots)} not ended>"
