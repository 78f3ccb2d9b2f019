"""Reads the jobs of one `map()` and starts them, apart from whoever waits for their outcomes.

So a source that waits holds back no outcome, and a wait for an outcome can be cancelled without touching the source.
"""

from __future__ import annotations

from collections.abc import AsyncIterable
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any

from activecli import _checks
from activecli._async.batch.runner import AsyncJobRunner
from activecli._batch.map_state import MapState, Slot
from activecli._batch.source import END, Source
from activecli._runtime import AsyncBackend
from activecli.jobs import Job

if TYPE_CHECKING:
    from concurrent.futures import Executor


class AsyncFeeder:
    """The feeder does not refer to the iterator of outcomes, so that dropping that iterator still ends the jobs."""

    def __init__(self, map_state: MapState, jobs: Any, output: Any, worktree: bool, executor: Executor | None) -> None:
        self._map, self._output, self._worktree, self._executor = map_state, output, worktree, executor
        self._ids: set[str] = set()
        self._awaited = isinstance(jobs, AsyncIterable) and not AsyncBackend.runs_handlers_inline  # only on a loop
        self._items: Any = aiter(jobs) if self._awaited else iter(jobs)
        self.source: Source | None = None
        """How the jobs are read, unless they are awaited or all at hand."""
        if not (self._awaited or type(jobs) in (list, tuple)):
            self.source = Source(self._items, map_state)

    def start(self, backend: AsyncBackend) -> None:
        try:
            if self.source is not None:
                self.source.start()
            self._map.stop_reading = backend.spawn(partial(self._feed, backend), self._exited)
        except BaseException:
            self._map.abort()
            raise

    def _exited(self) -> None:
        if not (self._map.exhausted or self._map.halted):
            self._map.abort_for_lost_loop()

    async def _feed(self, backend: AsyncBackend) -> None:
        map_state = self._map
        try:
            while True:
                await backend.wait(map_state.changed, lambda: map_state.halted or map_state.wants_input)
                if map_state.halted or (item := await self._read(backend)) is END or map_state.halted:
                    break
                await self._submit(backend, item)
        except BaseException as error:
            if backend.ends_this_job(error):
                raise
            map_state.error = map_state.error or error  # The jobs that came before it still run.
        map_state.exhausted = True
        map_state.changed.notify()

    async def _read(self, backend: AsyncBackend) -> object:
        if self._awaited:
            self._map.read_began = inf
            try:
                return await anext(self._items, END)
            finally:
                self._map.read_began = None
                self._map.changed.notify()
        if (source := self.source) is None:
            return next(self._items, END)
        source.request()
        await backend.wait(self._map.changed, lambda: not source.wanted or self._map.halted)
        return source.take()

    async def _submit(self, backend: AsyncBackend, item: object) -> None:
        map_state, slot = self._map, self._slot(item)
        if map_state.batch.journal is not None:
            await backend.offload(partial(map_state.look_up, slot))
        if not map_state.add(slot):
            return
        try:
            AsyncJobRunner(map_state, slot, backend, self._executor).start()
        except BaseException:
            map_state.end(slot)
            raise
        await backend.wait(map_state.changed, lambda: slot.begun)  # one start for each pass of the loop

    def _slot(self, item: object) -> Slot:
        batch_state, index = self._map.batch, self._map.jobs_read
        job = Job(item) if isinstance(item, str) else item
        if not isinstance(job, Job):
            raise _checks.wrong_type(f"the job at index {index}", "a str or a Job", job)
        if batch_state.journal is not None and job.id is not None:
            if job.id in self._ids:
                raise ValueError(f"the job at index {index} repeats the id {job.id!r}, which keys the journal")
            self._ids.add(job.id)
        return Slot(index, batch_state.task(job, self._output, self._worktree))
