"""The life of one job of a batch: a warm start, the wait for a place, its attempts, and the journal."""

from __future__ import annotations

import logging
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from msgspec.structs import replace

from activecli._async.batch.attempt import AsyncJobAttempt
from activecli._batch.budget import JobBudget
from activecli._batch.legs import LegMeter, Totals
from activecli._batch.map_state import MapState, Slot
from activecli._batch.task import Report
from activecli._runtime import AsyncBackend
from activecli.errors import AuthError, BudgetExceededError, RateLimitError, UnsupportedError
from activecli.retry import _Retries

if TYPE_CHECKING:
    from concurrent.futures import Executor

_log = logging.getLogger("activecli")

_WORKER_PATIENCE = 10.0
"""Seconds that a closing batch waits for an executor's worker, beyond the provider's `kill_grace`."""


class AsyncJobRunner:
    """Takes one job from its slot to its outcome, in a task or thread of its own."""

    def __init__(self, map_state: MapState, slot: Slot, backend: AsyncBackend, executor: Executor | None) -> None:
        self._map, self._slot, self._backend, self._executor = map_state, slot, backend, executor
        self._gate = map_state.batch.gate

    def start(self) -> None:
        self._backend.spawn(self._run_job, self._exited)

    def _exited(self) -> None:
        if self._slot.outcome is None and not self._map.halted:  # the loop was torn down under the job
            self._map.abort_for_lost_loop()
        self._slot.begun = True
        self._map.end(self._slot)

    async def _run_job(self) -> None:
        map_state, slot = self._map, self._slot
        slot.begun = True
        map_state.changed.notify()
        try:
            report = await self._attempts()
            if report is None:
                return
            if map_state.batch.journal is None:
                map_state.conclude(slot, report)
            else:
                await self._backend.offload(partial(map_state.conclude, slot, report))
        except Exception as error:
            map_state.halt(error)

    async def _attempts(self) -> Report | None:
        """The last attempt; `None` if the batch stopped before the first."""
        last, retries = None, _Retries(self._map.batch.backoff, f"job {self._slot.index}", (RateLimitError,))
        while True:
            report = await (self._here() if self._executor is None else self._elsewhere(self._executor))
            if report.error is None and not (report.prompted or report.diff or report.kept):
                return last
            last, harmless = report, not (report.has_side_effects or report.diff or report.kept)
            if not harmless or (delay := retries.wait_after(report.error)) is None:
                return report
            self._gate.pause(delay)
            self._gate.join(self._slot, first=True)

    async def _here(self) -> Report:
        map_state, slot = self._map, self._slot
        await self._backend.wait(slot.signal, lambda: slot.granted or map_state.underway or map_state.halted)
        attempt = AsyncJobAttempt(slot.task, JobBudget(map_state, slot), map_state.batch.notice_log)
        slot.abort = attempt.abort
        try:
            if not map_state.halted and self._affordable(attempt.report):
                ready = await attempt.prepare()
                map_state.set_underway()
                if ready and await self._admitted(attempt.report):
                    await attempt.ask(lambda delay: self._gate.slow_down(slot.sent_at, delay))
            self._settle(attempt.report)
        finally:
            await attempt.finish()
        return attempt.report

    async def _elsewhere(self, executor: Executor) -> Report:
        from activecli._batch.remote import Allowance, Mailbox, portable, restore_type, run_job

        map_state, slot, backend = self._map, self._slot, self._backend
        report, mailbox, budget = Report(), Mailbox(), JobBudget(map_state, slot)
        meter = LegMeter(budget)
        if await self._admitted(report):
            try:
                task = portable(slot.task, map_state.output)
                future = await backend.offload(
                    lambda: executor.submit(run_job, task, mailbox, Allowance.left_of(map_state.batch.budget))
                )
                future.add_done_callback(lambda _: slot.signal.notify())
                try:
                    while not await backend.wait(
                        slot.signal, lambda: future.done() or map_state.aborted, monotonic() + mailbox.POLL
                    ):
                        if spending := mailbox.read_spending():
                            meter.note(spending)
                        if budget._breach():
                            mailbox.post("spent")
                finally:
                    if not future.done():
                        mailbox.post("stop")
                providers = [link.choice.provider for link in task.chain] or [task.provider]
                deadline = monotonic() + max(one.kill_grace for one in providers) + _WORKER_PATIENCE
                if await backend.wait(slot.signal, future.done, deadline):
                    if spending := mailbox.read_spending():  # it is still there if the worker died
                        meter.note(spending)
                    mailbox.clear()
                    report = restore_type(future.result(), map_state.output)
                else:
                    _log.warning("job %d may still be running on a worker, and its outcome is lost", slot.index)
                    future.cancel()
            except Exception as error:  # the worker died, or the task or its report could not be pickled
                report.error = error
        if (result := report.result) is not None:
            cost_usd = meter.note([*report.legs, Totals(result.model, result.usage, result.cost_usd)])
            result = report.result = replace(result, cost_usd=cost_usd if result.cost_usd is None else result.cost_usd)
        for place, limit in report.limits.items():
            slot.task.chain[place].note(limit)
        if isinstance(report.error, BudgetExceededError) and self._stops_the_batch(report.error):
            provider = slot.task.provider.name if result is None else result.provider
            report.error = (budget._refusal() or report.error)._fill(provider=provider, result=result)
        for notice in report.notices:
            map_state.batch.notice_log.write(notice)
        self._settle(report)
        return report

    async def _admitted(self, report: Report) -> bool:
        """Wait for a place and for the end of any pause. Then the budget decides."""
        map_state, slot, gate = self._map, self._slot, self._gate
        await self._backend.wait(slot.signal, lambda: slot.granted or map_state.halted)
        recorder, entry = map_state.batch.recorder, slot.entry
        if recorder and entry and entry.attached and not slot.task.worktree:  # A worktree may have its copies already.
            await self._backend.offload(partial(recorder.begin, entry, lambda: map_state.halted))
        while not map_state.halted and monotonic() < gate.resume_at:
            await self._backend.wait(slot.signal, lambda: map_state.halted, gate.resume_at)
        if map_state.halted or not self._affordable(report):
            return False
        slot.sent_at = monotonic()
        map_state.set_running(slot, True)
        return True

    def _affordable(self, report: Report) -> bool:
        budget, slot = self._map.batch.budget, self._slot
        try:
            if budget is not None:
                budget._admit(slot.task.provider)
        except BudgetExceededError as error:
            self._map.halt(error)
            return False
        except UnsupportedError as error:
            report.error = error
            return False
        return True

    def _settle(self, report: Report) -> None:
        """Act on how an attempt ended. Its place is given up last, so that the next job meets any pause."""
        map_state, slot, gate = self._map, self._slot, self._gate
        if self._stops_the_batch(report.error):
            map_state.halt(report.error)
        elif isinstance(report.error, RateLimitError):
            gate.slow_down(slot.sent_at)
            gate.pause(map_state.batch.backoff._wait_after(report.error, 1) or 0.0)
        elif report.throttled and self._executor is not None:  # Here, the CLI's own retries have been acted on.
            gate.slow_down(slot.sent_at)
        elif report.prompted and report.error is None:
            gate.speed_up(slot.sent_at)
        map_state.set_running(slot, False)
        gate.leave(slot)

    def _stops_the_batch(self, error: BaseException | None) -> bool:
        """Whether later jobs would fail in the same way. A CLI's own spending limit is for one process alone."""
        if isinstance(error, BudgetExceededError):
            return error.option in ("max_usd", "max_tokens")
        if isinstance(error, RateLimitError):
            return self._map.batch.backoff._wait_after(error, 1) is None
        return isinstance(error, AuthError)
