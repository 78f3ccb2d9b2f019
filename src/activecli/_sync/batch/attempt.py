# Generated from src/activecli/_async/batch/attempt.py by build_sync.py. Do not edit.
"""One attempt at a batch's job, wherever it runs: a worktree, a command of its own and one turn."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from activecli._batch.legs import Totals
from activecli._batch.routes import Route
from activecli._batch.task import Report, Task
from activecli._command.fallback import Choice, Exhausted
from activecli._command.notices import NoticeLog
from activecli._command.options import Options, Policy
from activecli._runtime import Runtime
from activecli._sync.command.command import Command
from activecli.budget import BudgetTracker
from activecli.errors import ActiveCliError, AuthError, ClosedError, RateLimitError
from activecli.events import NoticeEvent, ProviderChangedEvent, RetryEvent, UsageEvent
from activecli.jobs import _current
from activecli.provider import Provider

if TYPE_CHECKING:
    from activecli._batch.worktree import Worktree

_DIFF_PATIENCE = 10.0
"""Seconds that a closing batch waits for a job's diff. After that the worktree is kept instead."""


class JobAttempt:
    """Call `prepare`, perhaps `ask`, and always `finish`. A failure goes into `report`, and is not raised."""

    def __init__(self, task: Task, budget: BudgetTracker, notice_log: NoticeLog) -> None:
        self.report = Report()
        self._task = task
        self._budget = budget
        self._route = Route(task.chain, self._confined, self._end_leg) if task.chain else None
        exhausted = self._route or Exhausted()
        self._policy = Policy(output=task.output, notice_log=notice_log, exhausted=exhausted, starts_ahead=True)
        self._first: Choice | None = None  # What the command was opened with.
        self._command: Command | None = None
        self._worktree: Worktree | None = None
        self._aborted = False
        self._aborted_at = self._finishing_since = 0.0

    def abort(self) -> None:
        """Ask the attempt to end. This does not wait, and is safe from any thread."""
        self._aborted_at = self._aborted_at or monotonic()
        self._aborted = True
        if (command := self._command) is not None:
            inbox = command._state.inbox
            inbox.cancel(ClosedError("The batch was closed during the job."))
            if inbox.turn is None:  # a turn is interrupted instead, so that the CLI says what it cost
                inbox.close()

    def prepare(self) -> bool:
        """Start the CLI. False if there will be no turn."""
        task = self._task
        try:
            if not task.job.message.strip() and not task.attachments:
                raise ValueError("there is nothing to send: the job's message is blank")
            if task.worktree:
                from activecli._batch.worktree import Worktree

                make = partial(Worktree, task.options["working_dir"], task.job, self._gives_up_on_git)
                paths = [item for item in task.attachments if item and isinstance(item, str)]
                make = partial(make, attachments=paths, withheld=task.own_files)
                self._worktree = Runtime.current().offload(make)
            self._start()
        except Exception as error:
            if not self._aborted:
                self.report.error = error
            return False
        return not self._aborted

    def _start(self) -> None:
        """Have a process of the provider on which the job would begin now. A warm one may be another's."""
        task, route, tree = self._task, self._route, self._worktree
        options, items = {**task.options, "budget": self._budget}, task.attachments
        if tree is not None:
            options["working_dir"] = tree.working_dir
            items = tuple(tree.counterpart(item) if isinstance(item, str) else item for item in items)
        while not self._aborted:
            first, *rest = route.plan() if route else [Choice(self._confined(task.provider), options["model"])]
            if first == self._first:
                return
            if self._command is not None:
                self._command.close()
            checked = Options.checked({**options, "model": first.model, "fallback": rest})
            command = self._command = Command(first.provider, checked, policy=self._policy)
            command.attachments, self._first = items, first
            try:
                if not self._aborted:
                    command.start()
                return
            except ActiveCliError as error:
                if not self._passes_over(error):
                    raise

    def _confined(self, provider: Provider) -> Provider:
        """In a worktree, a provider inherits no variable that would lead its git elsewhere."""
        if self._task.worktree:
            from activecli._host.git import LOCATORS

            if inherited := [name for name in LOCATORS if name in os.environ]:
                return provider.replace(env={**dict.fromkeys(inherited), **provider.env})
        return provider

    def _passes_over(self, error: BaseException) -> bool:
        """Whether the job is to begin elsewhere, as the fallback to which it went straight could not take it."""
        if self._aborted or self._route is None or self._first is None:
            return False
        if text := self._route.pass_over(self._first, error):
            self._policy.notice_log.write(NoticeEvent(text=text))
        return bool(text)

    def ask(
        self,
        on_rate_limit: Callable[[float | None], object] | None = None,
        on_usage: Callable[[list[Totals]], object] | None = None,
    ) -> None:
        """`on_rate_limit` gets the CLI's delay, and `on_usage` the totals of each leg after a model call."""
        report, route = self.report, self._route
        self._ask(on_rate_limit, on_usage)
        while (error := report.error) and not (report.has_side_effects or report.legs):
            if (report.prompted and not isinstance(error, AuthError)) or not self._passes_over(error):
                break
            report = self.report = Report()
            self._ask(on_rate_limit, on_usage)
        if route is not None:
            report.error, report.limits = route.verdict(report.error), route.met

    def _ask(
        self, on_rate_limit: Callable[[float | None], object] | None, on_usage: Callable[[list[Totals]], object] | None
    ) -> None:
        report, task, route = self.report, self._task, self._route
        token, turn = _current.set(task.job), None
        try:
            if route is not None:
                self._start()
            command, spares = self._command, route.spares() if route else 0
            assert command is not None and self._first is not None
            if route is not None and (detour := route.detour(self._first)):
                self._policy.notice_log.write(NoticeEvent(text=detour))
            if self._worktree is not None:
                self._worktree.mark_prompted()
            turn = command.send(task.job.message)
            for event in turn:
                if type(event) is RetryEvent and isinstance(event._cause, RateLimitError) and spares < 1:
                    report.throttled = True
                    if on_rate_limit is not None:
                        on_rate_limit(event.delay)
                elif type(event) is ProviderChangedEvent:
                    spares -= 1
                elif type(event) is UsageEvent and on_usage is not None:
                    process = command._state.status.process
                    totals = Totals(process[1].model if process else command.model, event.usage, event.cost_usd)
                    legs = report.legs[:]  # The driver may be a leg ahead of this event.
                    is_late = legs and (event.usage.total_tokens or 0) <= (legs[-1].usage.total_tokens or 0)
                    on_usage(legs if is_late else [*legs, totals])
        except Exception as error:
            if turn is not None or not self._aborted:
                report.error = error
            report.throttled |= isinstance(error, RateLimitError)
        finally:
            _current.reset(token)
        if turn is not None:
            state = turn._state
            report.answer = state.result and state.attempt.end().output
            report.result, report.prompted = state.result, state.written
            # A fallback's attempt has the calls of those before it.
            report.has_side_effects = state.attempt.has_side_effects or bool(state.attempt.calls)

    def _end_leg(self) -> None:
        """The driver calls this as the turn leaves a provider."""
        if self._command and (turn := self._command._state.inbox.turn) and (result := turn.result):
            self.report.legs.append(Totals(result.model, result.usage, result.cost_usd))

    def finish(self) -> None:
        """The CLI goes first, so that nothing writes to the worktree while it is read."""
        report, tree = self.report, self._worktree
        command, self._command = self._command, None
        if command is not None:
            command.close()
        if tree is not None:
            self._finishing_since = monotonic()
            try:
                Runtime.current().offload(partial(tree.collect, report))
            except Exception as error:
                report.kept = str(tree.path)
                if isinstance(error, ActiveCliError):
                    error._fill(result=report.result)
                report.error = report.error or error

    def _gives_up_on_git(self) -> bool:
        """A closing batch does not wait for a worktree to be made, and waits only so long for its changes."""
        if not self._aborted or self._worktree is None:
            return self._aborted
        return monotonic() > max(self._aborted_at, self._finishing_since) + _DIFF_PATIENCE
