# Generated from src/activecli/_async/batch/runner.py by build_sync.py. Do not edit.
"""The life of one job of a batch: a warm start, the wait for a place, its attempts, and the journal."""

from __future__ import annotations

import logging
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from msgspec.structs import replace

from activecli._batch.budget import JobBudget
from activecli._batch.map_state import MapState, Slot
from activecli._batch.task import Report
from activecli._command.meter import Meter
from activecli._runtime import Backend
from activecli._sync.batch.attempt import JobAttempt
from activecli.adapter import Spent
from activecli.errors import AuthError, BudgetExceededError, RateLimitError, UnsupportedError

if TYPE_CHECKING:
    from concurrent.futures import Executor

_log = logging.getLogger("activecli")

_WORKER_PATIENCE = 10.0
"""Seconds that a closing batch waits for an executor's worker, beyond the provider's `kill_grace`."""


class JobRunner:
    def __init__(self, run: MapState, slot: Slot, backend: Backend, executor: Executor | None) -> None:
        self._run, self._slot, self._backend, self._executor = run, slot, backend, executor
        self._gate = run.shared.gate

    def start(self) -> None:
        self._backend.spawn(self._live, self._exited)

    def _exited(self) -> None:
        if self._slot.outcome is None and not self._run.halted:  # the loop was torn down under the job
            self._run.abort()
        self._slot.begun = True
        self._run.end(self._slot)

    def _live(self) -> None:
        run, slot = self._run, self._slot
        slot.begun = True
        run.changed.notify()
        try:
            report = self._attempts()
            if report is None:
                return
            if run.shared.journal is None:
                run.conclude(slot, report)
            else:
                self._backend.offload(partial(run.conclude, slot, report))
        except Exception as error:
            run.halt(error)

    def _attempts(self) -> Report | None:
        """The last attempt; `None` if the batch stopped before the first."""
        last = None
        for left in reversed(range(self._run.shared.backoff.max_attempts)):
            report = (self._here() if self._executor is None else self._elsewhere(self._executor))
            if report.error is None and not (report.prompted or report.diff or report.kept):
                break
            last, error = report, report.error
            harmless = not (report.acted or report.diff or report.kept)
            if not (left and harmless and isinstance(error, RateLimitError) and not self._stops_the_batch(error)):
                break
            self._gate.join(self._slot, first=True)
        return last

    def _here(self) -> Report:
        run, slot = self._run, self._slot
        self._backend.wait(slot.signal, lambda: slot.granted or run.underway or run.halted)
        work = JobAttempt(slot.task, JobBudget(run, slot), run.shared.notice_log)
        slot.abort = work.abort
        try:
            if not run.halted and self._affordable(work.report):
                ready = work.prepare()
                run.set_underway()
                if ready and self._admitted(work.report):
                    work.ask(lambda delay: self._gate.slow_down(slot.sent_at, delay))
            self._settle(work.report)
        finally:
            work.finish()
        return work.report

    def _elsewhere(self, executor: Executor) -> Report:
        from activecli._batch.remote import Allowance, Mailbox, portable, restore_type, run_job

        run, slot, backend = self._run, self._slot, self._backend
        report, mailbox, budget = Report(), Mailbox(), JobBudget(run, slot)
        meter = Meter(budget)
        if self._admitted(report):
            try:
                task = portable(slot.task, run.output)
                future = backend.offload(
                    lambda: executor.submit(run_job, task, mailbox, Allowance.left_of(run.shared.budget))
                )
                future.add_done_callback(lambda _: slot.signal.notify())
                try:
                    while not backend.wait(
                        slot.signal, lambda: future.done() or run.aborted, monotonic() + mailbox.POLL
                    ):
                        if spending := mailbox.read_spending():
                            meter.note(*spending)
                        if budget._breach():
                            mailbox.post("spent")
                finally:
                    if not future.done():
                        mailbox.post("stop")
                deadline = monotonic() + slot.task.provider.kill_grace + _WORKER_PATIENCE
                if backend.wait(slot.signal, future.done, deadline):
                    if spending := mailbox.read_spending():  # it is still there if the worker died
                        meter.note(*spending)
                    mailbox.clear()
                    report = restore_type(future.result(), run.output)
                else:
                    _log.warning("job %d may still be running on a worker, and its outcome is lost", slot.index)
                    future.cancel()
            except Exception as error:  # the worker died, or the task or its report could not be pickled
                report.error = error
        if (result := report.result) is not None:
            meter.note(spent := Spent(usage=result.usage, cost_usd=result.cost_usd), result.model)
            result = report.result = replace(result, cost_usd=spent.cost_usd)
        if isinstance(report.error, BudgetExceededError) and self._stops_the_batch(report.error):
            report.error = (budget._refusal() or report.error)._fill(provider=slot.task.provider.name, result=result)
        for notice in report.notices:
            run.shared.notice_log.write(notice)
        self._settle(report)
        return report

    def _admitted(self, report: Report) -> bool:
        """Wait for a place and for the end of any pause. Then the budget decides."""
        run, slot, gate = self._run, self._slot, self._gate
        self._backend.wait(slot.signal, lambda: slot.granted or run.halted)
        while not run.halted and monotonic() < gate.resume_at:
            self._backend.wait(slot.signal, lambda: run.halted, gate.resume_at)
        if run.halted or not self._affordable(report):
            return False
        slot.sent_at = monotonic()
        run.set_running(slot, True)
        return True

    def _affordable(self, report: Report) -> bool:
        budget, slot = self._run.shared.budget, self._slot
        try:
            if budget is not None:
                budget._admit(slot.task.provider)
        except BudgetExceededError as error:
            self._run.halt(error)
            return False
        except UnsupportedError as error:
            report.error = error
            return False
        return True

    def _settle(self, report: Report) -> None:
        """The place is given up last, so that the next job meets the new totals and any pause."""
        run, slot, gate = self._run, self._slot, self._gate
        if self._stops_the_batch(report.error):
            run.halt(report.error)
        elif isinstance(report.error, RateLimitError):
            gate.slow_down(slot.sent_at)
            gate.pause(run.shared.backoff._wait_after(report.error, 1) or 0.0)
        elif report.throttled and self._executor is not None:  # Here, the CLI's own retries have been acted on.
            gate.slow_down(slot.sent_at)
        elif report.prompted and report.error is None:
            gate.speed_up(slot.sent_at)
        run.set_running(slot, False)
        gate.leave(slot)

    def _stops_the_batch(self, error: BaseException | None) -> bool:
        """Whether later jobs would fail in the same way. A CLI's own spending limit is for one process alone."""
        if isinstance(error, BudgetExceededError):
            return error.option in ("max_usd", "max_tokens")
        if isinstance(error, RateLimitError):
            return self._run.shared.backoff._wait_after(error, 1) is None
        return isinstance(error, AuthError)
