"""One `map()`: the jobs that it has read and not yet handed back."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from activecli._batch.batch_state import BatchState
from activecli._batch.gate import Ticket
from activecli._batch.task import Report, Task
from activecli._runtime.base import Signal
from activecli.errors import ClosedError
from activecli.jobs import Outcome

if TYPE_CHECKING:
    from activecli._batch.progress import Progress
    from activecli._batch.recorder import Entry
    from activecli._typed.output import Output

_MOST_HELD = 1000
"""How many outcomes may wait behind a slow job, in input order, before no more jobs are read."""


class Slot(Ticket):
    """A job from when it is read until it has ended."""

    def __init__(self, index: int, task: Task) -> None:
        super().__init__()
        self.index, self.task = index, task
        self.entry: Entry | None = None
        self.begun = self.running = False
        self.cost_usd: float | None = None
        self.tokens = 0
        self.sent_at = 0.0
        self.abort: Callable[[], object] = self.signal.notify
        self.outcome: Outcome[Any] | None = None


class MapState:
    """What the iterator of one `map()`, its feeder and the runners of its jobs share."""

    def __init__(self, batch: BatchState, open_maps: set[MapState], window: int, ordered: bool) -> None:
        self.batch = batch
        self._open_maps = open_maps
        self.changed = Signal(reentrant=True)
        self.slots: dict[int, Slot] = {}
        self.jobs_read = 0
        self.exhausted = False
        self.halted = False
        """No further job may begin."""
        self.aborted = False
        """Running jobs are being interrupted, and no more outcomes are wanted."""
        self.stopped = 0
        """How many jobs that interruption cut short. They are neither done nor failed."""
        self.loop_lost = False
        self.read_began: float | None = None
        """While the input is being read, since when. Infinity for a read that can be cancelled."""
        self.stop_reading: Callable[[], object] = bool
        """Cancels the feeder."""
        self.underway = False
        """Whether any CLI has started. Warm starts wait for that, so as not to slow the first jobs."""
        self.error: BaseException | None = None
        self.output: Output | None = None
        self.progress: Progress | None = None
        self._window, self._ordered = window, ordered
        self._ready: dict[int, Outcome[Any]] = {}
        self._ended = 0
        self._lock = threading.RLock()

    @property
    def wants_input(self) -> bool:
        """Whether to read a job. Outcomes that the consumer could take count against the window too."""
        with self._lock:
            if len(self.slots) + len(self._ready) < self._window:
                return True
            return len(self.slots) < self._window and len(self._ready) < _MOST_HELD and self.due() is None

    @property
    def over(self) -> bool:
        return (self.exhausted or self.halted) and not self.slots

    def has_news(self) -> bool:
        return self.over or (self.due() is not None and not self.aborted)

    def due(self) -> int | None:
        """The index of the outcome to hand over next, if it is there."""
        with self._lock:
            if not self._ready or not self._ordered:
                return next(iter(self._ready), None)
            first = min(self._ready)
            return first if first < next(iter(self.slots), self.jobs_read) else None

    def take(self) -> Outcome[Any] | None:
        with self._lock:
            index = None if self.aborted else self.due()
            outcome = None if index is None else self._ready.pop(index)
        if outcome is not None:
            self.changed.notify()
        return outcome

    def add(self, slot: Slot) -> bool:
        """Count a job as read. False if it is not to run, as it was replayed or the map has halted."""
        with self._lock:
            self.slots[slot.index] = slot
            self.jobs_read += 1
        if self.halted or slot.outcome is not None:  # looked at afterwards, as `halt` takes no lock
            self.end(slot)
            return False
        self.batch.gate.join(slot)
        return True

    def set_underway(self) -> None:
        if not self.underway:
            self.underway = True
            for slot in self.slots.copy().values():
                slot.signal.notify()

    def halt(self, error: BaseException | None = None) -> None:
        self.error = self.error or error
        self.halted = True
        self.stop_reading()
        for slot in self.slots.copy().values():
            slot.signal.notify()
        self.changed.notify()

    def abort(self) -> None:
        """Ask the running jobs to end. This takes no lock, so a finaliser may call it."""
        self.aborted = True
        self.halt()
        for slot in self.slots.copy().values():
            slot.abort()

    def abort_for_lost_loop(self) -> None:
        """The event loop has ended under a job. Whoever goes on iterating must not take that for the end."""
        self.loop_lost = True
        self.error = self.error or ClosedError("The event loop on which the batch's jobs ran has ended.")
        self.abort()

    def set_running(self, slot: Slot, running: bool) -> None:
        if slot.running != running:
            slot.running = running
            self.batch.count(running=1 if running else -1)
            self._show()

    def pay(self, slot: Slot, usd: float | None, tokens: int) -> None:
        """Count what a job has spent since it last paid."""
        slot.cost_usd = slot.cost_usd if usd is None else round((slot.cost_usd or 0.0) + usd, 12)
        slot.tokens += tokens
        try:
            self.batch.charge(usd, tokens)
        except Exception as error:  # from one of the budget's callbacks
            self.halt(error)

    def conclude(self, slot: Slot, report: Report) -> None:
        """Make the job's outcome and, if there is a journal, block until it is written there."""
        outcome = slot.outcome = Outcome(
            index=slot.index,
            job=slot.task.job,
            result=report.result if report.error is None else None,
            error=report.error or (None if report.result else ClosedError("The batch ended before the job did.")),
            cost_usd=slot.cost_usd,
            diff=report.diff,
            kept=report.kept,
            _tokens=slot.tokens,
        )
        self.batch.handover.hold(self, slot.index, report.note)
        if self.batch.recorder is not None and slot.entry is not None:
            self.batch.recorder.record(slot.entry, slot.task, outcome, report)
            if outcome.ok:
                self.batch.handover.release(self, slot.index)

    def look_up(self, slot: Slot) -> None:
        """Give a job its stored outcome if that still holds, or else its entry for the journal. This blocks."""
        assert self.batch.recorder is not None
        slot.entry, slot.outcome = self.batch.recorder.look_up(slot.index, slot.task, self.output, lambda: self.halted)

    def end(self, slot: Slot) -> None:
        """Free the job's place, and queue its outcome for the consumer. A job that never began has none."""
        try:
            self.batch.gate.leave(slot)
            self.set_running(slot, False)
            if self.batch.recorder is not None and (entry := slot.entry) is not None:
                self.batch.recorder.release(slot.index, entry, ran=slot.outcome is not None)
                if entry.changes and slot.outcome is not None:
                    self.batch.count_changed(entry.changes)
            outcome = slot.outcome
            if outcome and self.aborted and not outcome.ok and isinstance(outcome.error, ClosedError | None):
                with self._lock:
                    self.stopped += 1
            elif outcome is not None:
                self.batch.count(done=outcome.ok, failed=not outcome.ok, replayed=outcome.replayed)
                with self._lock:
                    self._ended += 1
                self._show(now=not outcome.replayed)
        finally:
            with self._lock:
                self.slots.pop(slot.index, None)
                if slot.outcome is not None:
                    self._ready[slot.index] = slot.outcome
                if self.aborted and not self.slots:
                    self.close()
            self.changed.notify()

    def close(self) -> None:
        """Close the progress bar and rescue unread changes, once no job is left. It may be called again."""
        with self._lock:
            unread, self._ready = self._ready, {}
            self._show()
            progress, self.progress = self.progress, None
            if progress is not None:
                progress.close()
            self.batch.handover.end_map(self, unread.values(), read_to_the_end=not self.aborted)
            self._open_maps.discard(self)

    def _show(self, *, now: bool = True) -> None:
        if (progress := self.progress) is not None:
            try:
                progress.show(self._ended, self.batch.stats, now=now)
            except OSError:  # the terminal is gone, which is no reason to lose a job
                self.progress = None
