# Generated from src/activecli/_async/batch/attempt.py by build_sync.py. Do not edit.
"""One attempt at a batch's job, wherever it runs: a worktree, a command of its own and one turn."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from activecli._batch.task import Report, Task
from activecli._command.notices import NoticeLog
from activecli._command.options import Options, Policy
from activecli._runtime import Runtime
from activecli._sync.command.command import Command
from activecli.budget import BudgetTracker
from activecli.errors import ActiveCliError, ClosedError, RateLimitError
from activecli.events import RetryEvent, UsageEvent
from activecli.jobs import _current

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
        self._policy = Policy(output=task.output, notice_log=notice_log)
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
        provider, options, items = task.provider, {**task.options, "budget": self._budget}, task.attachments
        try:
            if not task.job.message.strip() and not items:
                raise ValueError("there is nothing to send: the job's message is blank")
            if task.worktree:
                from activecli._batch.worktree import Worktree
                from activecli._host.git import LOCATORS

                make = partial(Worktree, options["working_dir"], task.job, self._gives_up_on_git)
                paths = [item for item in items if item and isinstance(item, str)]
                make = partial(make, attachments=paths, withheld=task.own_files)
                tree = self._worktree = Runtime.current().offload(make)
                options = {**options, "working_dir": tree.working_dir}
                items = tuple(tree.counterpart(item) if isinstance(item, str) else item for item in items)
                if inherited := [name for name in LOCATORS if name in os.environ]:
                    provider = provider.replace(env={**dict.fromkeys(inherited), **provider.env})
            command = self._command = Command(provider, Options.checked(options), policy=self._policy)
            command.attachments = items
            if not self._aborted:
                command.start()
        except Exception as error:
            if not self._aborted:
                self.report.error = error
            return False
        return not self._aborted

    def ask(
        self,
        on_rate_limit: Callable[[float | None], object] | None = None,
        on_usage: Callable[[UsageEvent, str | None], object] | None = None,
    ) -> None:
        """`on_rate_limit` gets the CLI's delay, and `on_usage` each such event with the model."""
        report, task, command = self.report, self._task, self._command
        assert command is not None
        token, turn = _current.set(task.job), None
        try:
            if self._worktree is not None:
                self._worktree.mark_prompted()
            turn = command.send(task.job.message)
            for event in turn:
                if type(event) is RetryEvent and isinstance(event._cause, RateLimitError):
                    report.throttled = True
                    if on_rate_limit is not None:
                        on_rate_limit(event.delay)
                elif type(event) is UsageEvent and on_usage is not None:
                    process = command._state.status.process
                    on_usage(event, process[1].model if process else command.model)
        except Exception as error:
            if turn is not None or not self._aborted:
                report.error = error
            report.throttled |= isinstance(error, RateLimitError)
        finally:
            _current.reset(token)
        if turn is not None:
            state = turn._state
            report.answer = state.result and state.attempt.end().output
            report.result, report.prompted, report.has_side_effects = (
                state.result,
                state.written,
                state.attempt.has_side_effects,
            )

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
