"""Takes a user's turn through its attempts: prompt, follow, and then finish, repair, retry or fall back."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from functools import partial
from time import monotonic

from msgspec.structs import replace

from activecli import attachments
from activecli._async.command.connection import AsyncConnection
from activecli._async.command.connector import AsyncConnector
from activecli._command.attempt import Attempt
from activecli._command.finish import finish, read_answer, settle
from activecli._command.handovers import Handovers
from activecli._command.preview import bring_attachments, build_prompt
from activecli._command.state import CommandState
from activecli._command.turn import Phase, TurnState
from activecli._runtime import AsyncBackend
from activecli.errors import (
    ActiveCliError,
    CliExitedError,
    DeadlineError,
    SessionBusyError,
    StructuredOutputError,
    TurnFailedError,
)
from activecli.events import Event, NoticeEvent, RetryEvent
from activecli.retry import _Retries

_LAST_CHECKPOINT = 10.0
"""Seconds that a command which is being stopped waits for the checkpoint after its turn."""


class AsyncAttempts:
    """The attempts at one turn. If `run` raises, the driver finishes the turn on its way out."""

    def __init__(
        self,
        state: CommandState,
        backend: AsyncBackend,
        dispatch: Callable[[], object],
        connector: AsyncConnector,
        turn: TurnState,
    ) -> None:
        self._state, self._backend, self._dispatch = state, backend, dispatch
        self._connector, self._turn = connector, turn
        self._retries = self._new_retries()
        self._handovers = Handovers(state, turn)

    async def run(self) -> None:
        turn = self._turn
        while not turn.done:
            connection, error = await self._attempt()
            error = turn.attempt.aborted or turn.attempt.end().error or error or read_answer(turn)
            delay = None
            if again := self._next_attempt(error):
                self._handovers.note_retry()
                turn.attempt, announcement = again
                turn.move(Phase.QUEUED)
                self._announce(announcement)
                delay = announcement.delay
            elif handed := self._handovers.next_attempt(error, connection.adapter.setup if connection else None):
                turn.attempt, self._retries = handed, self._new_retries()
                turn.move(Phase.QUEUED)
            else:
                await self._finish(error)
            if connection is not None:
                connection.resume()
            if delay:
                await self._wait(min(monotonic() + delay, turn.attempt.due))

    def _new_retries(self) -> _Retries:
        return _Retries(self._state.options.retry, "a turn", (CliExitedError, TurnFailedError))

    def _announce(self, event: Event) -> None:
        self._turn.trace.note(event)
        self._state.feed.publish([event], self._turn)

    async def _finish(self, error: BaseException | None) -> None:
        state, turn = self._state, self._turn
        if (last_word := self._handovers.last_word) is not None:
            turn.stop.ask(last_word)
        elif turn.stop.wanted and turn.failure is None and is_transient(error):
            error = None  # How the CLI took an interrupt is no failure.
        checkpoints, visit = state.workspace.checkpoints, turn.visit
        if checkpoints is not None and turn.checkpoint is not None and turn.authorship and visit is not None:
            work = turn.authorship.work()
            end = partial(checkpoints.end, turn.checkpoint, lambda: visit.shared, _patience(state), work)
            try:
                turn.changes = await self._backend.offload(end)
            except ActiveCliError as failure:
                error = error or failure
            else:
                if text := checkpoints.word_of_others:
                    state.policy.notice_log.write(notice := NoticeEvent(level="info", text=text))
                    self._announce(notice)
        finish(state, turn, error)

    async def _take_checkpoint(self) -> None:
        """Do so once the CLI has started, as it may write to the folder then."""
        turn, workspace = self._turn, self._state.workspace
        if turn.visit is None and not turn.spec.compact:
            turn.visit = workspace.visit()
        if turn.visit is not None and turn.checkpoint is None and workspace.checkpoints is not None:
            from activecli._command.authorship import Authorship

            try:
                turn.checkpoint = await self._backend.offload(partial(workspace.checkpoints.begin, self._unwanted))
                turn.authorship = Authorship()
            except ActiveCliError:
                if not self._unwanted():
                    raise

    async def _attempt(self) -> tuple[AsyncConnection | None, BaseException | None]:
        """Take the turn from `QUEUED` to `SETTLING`. Return the process that had the prompt, and any error."""
        connector, turn = self._connector, self._turn
        connection, error = None, None
        try:
            if connection := await self._prompt():
                error = await self._follow(connection)
        except Exception as raised:
            connection, error = connection or connector.current, raised
        # A CLI that is still at this turn would give its answer to the next.
        if self._state.policy.one_shot or turn.phase in (Phase.RUNNING, Phase.INTERRUPTING):
            await connector.stop_process()
        settle(self._state, turn)
        return connection, error

    async def _prompt(self) -> AsyncConnection | None:
        state, turn = self._state, self._turn
        spec, items = turn.attempt.spec, turn.attempt.spec.attachments
        if not turn.stop.wanted and any(isinstance(item, str) for item in items):
            load = partial(attachments._load, pdfs=spec.provider.capabilities.pdfs)
            items = await self._backend.offload(lambda: tuple(map(load, spec.attachments)))
        attachments._check_total(items, spec.provider.attachment_limit)
        if state.status.agent_turn is not None:
            await self._outwait_agent_turn(spec.timeout)
        connection = None if self._unwanted() else await self._connector.connect(spec, turn.stop, turn.attempt.due)
        if connection is not None:
            await self._take_checkpoint()
        if self._unwanted() or connection is None:
            return None
        while state.inbox.starts:
            state.inbox.starts.pop().reply(None)
        if state.options.place is not None and any(isinstance(item, str) for item in spec.attachments):
            items = await self._backend.offload(partial(bring_attachments, state, spec, connection.child, items))
            if self._unwanted():
                return None
        if budget := state.inbox.budget:  # other commands may have used it up while this one was starting
            budget._admit(spec.provider)
            budget._check_countable(spec.provider, connection.adapter.has_prices)
        if spec.compact:
            connection.router.compact(turn)
        else:
            prompt = build_prompt(state, spec, items)
            if change := self._handovers.take_effect():
                self._announce(change)
            connection.router.prompt(turn, prompt)
        return connection

    async def _outwait_agent_turn(self, seconds: float | None) -> None:
        status, stop, connection = self._state.status, self._turn.stop, self._connector.current
        limit = None if seconds is None else monotonic() + seconds
        if connection is None or await connection.pump(lambda: status.agent_turn is None or stop.wanted, limit):
            return
        if limit is not None and monotonic() >= limit:
            advice = "Use wait_idle() or interrupt() first."
            message = f"The agent was still busy with a turn of its own after {seconds:g} s. {advice}"
            raise DeadlineError(message, seconds=seconds, option="timeout")
        await self._connector.stop_process()

    async def _follow(self, connection: AsyncConnection) -> BaseException | None:
        """Serve the process until it ends the attempt. If it is lost first, return why."""
        transcript, attempt, cause = self._state.transcript, self._turn.attempt, None
        known_before = transcript.session(connection.provider).turns_known
        if connection.registered is None and await connection.pump(lambda: attempt.ended or connection.session_id):
            try:  # The CLI named its session only in the turn.
                await self._backend.offload(partial(connection.register, claim=True))
            except SessionBusyError as error:
                self._turn.stop.ask(error)
        if not await connection.pump(lambda: attempt.ended):
            cause = await self._connector.stop_process()
        elif attempt.cut_short:  # the CLIs end an interrupted turn before its commands are gone, or leave them running
            await self._backend.offload(partial(connection.child.end_commands, attempt.tools_since))
        self._note_missed_turns(known_before)
        return None if attempt.ended else cause  # its last words may have been the end of the turn

    def _note_missed_turns(self, known_before: int) -> None:
        """Record what the end of an attempt shows of the missed turns that went with its prompt."""
        transcript, attempt = self._state.transcript, self._turn.attempt
        provider, ended = attempt.spec.provider, attempt.ended
        if ended and ended.withheld:
            transcript.note_unstored(provider, known_before)
        elif ended and not (ended.error or ended.interrupted or attempt.spec.is_command):
            transcript.confirm(provider, True)
        elif ended or attempt.had_text or attempt.has_side_effects:
            transcript.note_likely_stored(provider)

    def _next_attempt(self, error: BaseException | None) -> tuple[Attempt, RetryEvent] | None:
        """The attempt that follows one which failed like this, and the event that announces it."""
        turn, budget, connection = self._turn, self._state.inbox.budget, self._connector.current
        attempt = turn.attempt
        if error is None or turn.halting or (budget and budget._breach()):
            return None
        if isinstance(error, StructuredOutputError) and not (attempt.is_repair or attempt.end().error):
            message = f"{error.args[0]}\nGive the whole answer again, corrected. Do not redo any work."
            # An approved plan may have changed the mode.
            setup = attempt.spec.setup if connection is None else connection.adapter.setup
            spec = replace(attempt.spec, setup=setup, message=message, attachments=(), expand=False)
            spec = replace(spec, handover=spec.handover and "")
            return attempt.repair(spec), RetryEvent(attempt=1, reason=error.args[0])
        if attempt.has_side_effects or (delay := self._retries.wait_after(error)) is None:
            return None
        event = RetryEvent(attempt=self._retries.failed, reason=str(error.args[0]), delay=delay, _cause=copy(error))
        return attempt.retry(), event

    async def _wait(self, deadline: float) -> None:
        """Wait out a retry's delay, and serve the process meanwhile."""
        stop, connection = self._turn.stop, self._connector.current
        self._dispatch()
        if connection and not await connection.pump(lambda: stop.wanted or monotonic() >= deadline, deadline):
            await self._connector.stop_process()
        await self._backend.wait(self._state.inbox.wake, self._unwanted, deadline)

    def _unwanted(self) -> bool:
        """Whether the next prompt is not to be sent. If that is for lack of time, the turn is made to fail."""
        stop = self._turn.stop
        if not stop.wanted and (error := self._turn.attempt.overdue()):
            stop.ask(error)
        return stop.wanted or self._state.stopping


def _patience(state: CommandState) -> Callable[[], bool]:
    limit = monotonic() + _LAST_CHECKPOINT
    return lambda: state.stopping and monotonic() > limit


def is_transient(error: BaseException | None) -> bool:
    """Whether the same message may well succeed later."""
    return isinstance(error, CliExitedError) or (isinstance(error, TurnFailedError) and error.retryable)
