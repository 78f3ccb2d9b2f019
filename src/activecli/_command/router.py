"""Takes what one process's adapter puts out to where it belongs: a turn, a request, a tool or the feed.

A turn owns the output from its prompt until the CLI ends it. Routing then pauses until the driver has decided what
becomes of that turn, so that nothing which came later can get ahead of it. Only the driver uses a router.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING

from msgspec.structs import replace

from activecli._command.calls import Calls
from activecli._command.entries import LEFT_OUT, MISSED_LIMIT
from activecli._command.finish import finish, settle
from activecli._command.latest import REPORTS, Latest
from activecli._command.limits import Limits
from activecli._command.queues import weight
from activecli._command.requests import WITHDRAWN, Request
from activecli._command.spec import TurnSpec
from activecli._command.state import CommandState
from activecli._command.turn import Phase, TurnState
from activecli._contract import EndSandboxes, Output
from activecli._host.faults import Faults
from activecli._providers import failures
from activecli.adapter import (
    Abort,
    Adapter,
    AgentTurnStarted,
    Alarm,
    Broken,
    Fetch,
    Invoke,
    Prompt,
    Spent,
    TurnEnded,
    Withdrawn,
)
from activecli.events import (
    Answer,
    Event,
    FormEvent,
    NoticeEvent,
    PermissionRequestEvent,
    RequestEvent,
    RequestResolvedEvent,
    RetryEvent,
    TextDeltaEvent,
    ThinkingDeltaEvent,
    ToolOutputEvent,
    UnknownEvent,
)

if TYPE_CHECKING:
    from activecli._command.authorship import Authorship

_log = logging.getLogger("activecli")


class Router:
    """Routes the output of one process."""

    def __init__(
        self,
        state: CommandState,
        spec: TurnSpec,
        adapter: Adapter,
        faults: Faults,
        fetch: Callable[[Fetch], object],
        end_sandboxes: Callable[[], object],
    ) -> None:
        self.spec = spec
        """The latest spec that the process was given, which the agent's own turns take after."""
        self.turn: TurnState | None = None
        """The user's turn, from its prompt until the CLI ends it."""
        self.held: list[Output] | None = None
        """While routing is paused, the output that followed the end of the turn."""
        self.alarms: list[tuple[float, Callable[[], object]]] = []
        self.calls = Calls(state, adapter)
        self.limits = Limits(state, adapter)
        self._state, self._adapter, self._faults, self._fetch = state, adapter, faults, fetch
        self._end_sandboxes = end_sandboxes
        self._session_id = adapter.setup.session_id
        self._latest = state.status.latest.setdefault(spec.provider.name, Latest())
        self._latest.note_provider(spec.provider)
        if not adapter.setup.resume:
            self._latest.forget_session()
        self._is_ticking = False
        self._batch: list[Event] = []
        self._printed = 0  # The size of the commands' output in the batch.
        self._early: list[Event] | None = []  # The notices that wait for the first turn; then `None`.

    @property
    def owner(self) -> TurnState | None:
        """The turn to which output now belongs."""
        return self._state.status.agent_turn or self.turn

    @property
    def turns(self) -> list[TurnState]:
        """The turns that the CLI is at."""
        return [turn for turn in (self._state.status.agent_turn, self.turn) if turn is not None]

    def prompt(self, turn: TurnState, prompt: Prompt) -> None:
        self._adapter.prompt(prompt)
        self._state.transcript.note_prompted(self.spec.provider, self._state.tools_digest, prompt.mark)
        self._begin(turn)
        if prompt.missed and prompt.missed[0].answer is LEFT_OUT:
            told = f"is told only the latest {len(prompt.missed) - 1:,} of the turns that it missed"
            self.notice(
                NoticeEvent(text=f"{self.spec.provider.name} {told}, to stay within {MISSED_LIMIT:,} characters.")
            )

    def compact(self, turn: TurnState) -> None:
        self._adapter.compact(turn.spec.message or None)
        self._begin(turn)

    def _begin(self, turn: TurnState) -> None:
        self.turn = turn
        turn.move(Phase.RUNNING)
        turn.attempt.start_clocks()
        self._release_notices()
        if turn.authorship is not None and not self._is_ticking:
            self._tick()

    def _tick(self) -> None:
        authorship = self._authorship
        self._is_ticking = authorship is not None
        if authorship is not None:
            authorship.tick()
            self.alarms.append((monotonic() + authorship.TICK_SECONDS, self._tick))

    @property
    def _authorship(self) -> Authorship | None:
        """That of the user's turn, whose changes include those of a turn that the agent takes meanwhile."""
        turn = self._state.inbox.turn
        return None if turn is None else turn.authorship

    def _look_at_folder(self) -> None:
        if checkpoints := self._state.workspace.checkpoints:
            self.calls.invoke(Invoke(self._adapter.new_id(), checkpoints.look, lambda *outcome: None, own=True), None)

    def note_written(self, turn: TurnState) -> None:
        """The whole prompt has reached the CLI."""
        if not turn.spec.compact:
            self._state.transcript.note_written(self.spec.provider, turn.attempt.spec.setup.model)
        turn.written = True
        turn.signal.notify()

    def ring_alarms(self, now: float) -> None:
        due = [action for when, action in self.alarms if when <= now]
        self.alarms = [alarm for alarm in self.alarms if alarm[0] > now]
        for action in due:
            action()

    def delay_alarms(self, seconds: float) -> None:
        self.alarms = [(when + seconds, action) for when, action in self.alarms]

    def route(self) -> None:
        """Act on all that the adapter has put out. Events are handed over a batch at a time."""
        adapter = self._adapter
        while output := adapter.take_output():
            if self.held is None:
                self._route_all(output)
            else:
                self.held += output
        self._publish()
        if adapter.ready:
            self._faults.started = True
            self._note_session()
        self._note_busy()

    def resume(self) -> None:
        """Go on after the pause at a turn's end."""
        held, self.held = self.held, None
        self._route_all(held or [])

    def _route_all(self, output: list[Output]) -> None:
        batch, items = self._batch, iter(output)
        for item in items:
            if type(item) is TextDeltaEvent or type(item) is ThinkingDeltaEvent:
                batch.append(item)
                continue
            self._route(item)
            batch = self._batch
            if self.held is not None:
                self.held += items

    def _route(self, item: Output) -> None:
        state, turn = self._state, self.owner
        if isinstance(item, UnknownEvent):
            self._faults.overhear(item._line)
            self._batch.append(item)
            return
        if isinstance(item, NoticeEvent):
            self.notice(item)
            return
        if isinstance(item, ToolOutputEvent):
            self._batch.append(item)
            self._printed += weight(item)
            return
        if isinstance(item, REPORTS) and not self._latest.note(item):
            return
        if isinstance(item, RetryEvent):
            item.reason = self._faults.masked(item.reason)
            item._cause = self._faults.add_context(
                item._cause or failures.failure(self.spec.provider.name, item.reason)
            )
        if isinstance(item, Event):
            self._note(item, turn)
            if turn is None or not (turn.halting or turn.spec.idle_timeout):
                return
        elif isinstance(item, Spent):
            self.limits.on_spent(item, turn)
            if turn is not None:
                self._note(turn.usage_event(item), turn)
        elif isinstance(item, TurnEnded):
            self._end_turn(item)
        elif isinstance(item, AgentTurnStarted):
            self._begin_agent_turn()
        elif isinstance(item, Invoke):
            self.calls.invoke(item, turn)
        elif isinstance(item, EndSandboxes):  # It belongs to no turn, so that an interrupt does not give it up.
            end = Invoke(self._adapter.new_id(), self._end_sandboxes, lambda value, error: item.then(), own=True)
            self.calls.invoke(end, None)
        elif isinstance(item, Fetch):
            self._fetch(item)
        elif isinstance(item, Withdrawn):
            self.calls.withdraw(item.request_id)
            if request := state.requests.pending.get(item.request_id):
                self.withdraw([request])
        elif isinstance(item, Abort):
            if turn is not None:
                turn.abort(self._faults.add_context(item.error))
        elif isinstance(item, Broken):
            self._faults.note_broken(item.error)
        elif isinstance(item, Alarm):
            self.alarms.append((monotonic() + item.delay, item.action))
        state.inbox.poke()

    def _publish(self) -> None:
        if self._batch:
            events, printed, self._batch, self._printed = self._batch, self._printed, [], 0
            self._state.feed.publish(events, self.owner, printed)

    def _note_session(self) -> None:
        if (named := self._adapter.session_id) and named != self._session_id:
            self._session_id = named
            self._state.transcript.note_id(self.spec.provider, named)
            self._state.inbox.poke()

    def _note_busy(self) -> None:
        held = self.held
        busy = self._adapter.busy or bool(held and any(isinstance(item, AgentTurnStarted) for item in held))
        if self._state.status.busy != busy:
            self._state.status.busy = busy
            self._state.changed.notify()

    def notice(self, notice: NoticeEvent) -> None:
        """Log a notice now. It is published with the next events, or if no turn has been sent yet, with the first."""
        notice.text = self._faults.masked(notice.text)
        self._state.policy.notice_log.write(notice)
        (self._batch if self._early is None else self._early).append(notice)

    def _release_notices(self) -> None:
        early, self._early = self._early, None
        if early:
            self._state.feed.publish(early, self._state.inbox.turn)

    def _note(self, event: Event, turn: TurnState | None) -> None:
        if turn is not None:
            turn.attempt.note(event)
            turn.trace.note(event)
        if (authorship := self._authorship) and authorship.note(event, halting=turn is not None and turn.halting):
            self._look_at_folder()
        self.limits.on_event(event, turn)
        if not isinstance(event, RequestEvent):
            self._batch.append(event)
            return
        requests = self._state.requests
        ruling = requests.ruling(event, self._adapter.setup.permissions)
        if turn is not None:
            turn.attempt.has_side_effects = True
            if turn.halting:
                ruling = Answer("denied", "The turn was interrupted.")
        if ruling is not None:
            self._answer(event, ruling, turn)
            return
        request = requests.open(event, turn)
        self._batch.append(event)
        self._state.inbox.poke()
        if request.handler is None and (turn is None or turn.origin == "agent"):
            request.deny_if_unanswered(warn=True)

    def _answer(self, event: RequestEvent, answer: Answer, turn: TurnState | None) -> None:
        adapter = self._adapter
        if authorship := self._authorship:
            authorship.note_answer(event, denied=answer.outcome == "denied")
        adapter.answer(event.request_id, answer)
        if answer.permissions is not None:
            adapter.setup = replace(adapter.setup, permissions=answer.permissions)
        if answer.outcome == "denied" and turn is not None and isinstance(event, PermissionRequestEvent):
            turn.attempt.denied.add(event.id)
        if answer.updated_input is not None and turn is not None and isinstance(event, PermissionRequestEvent):
            turn.attempt.forget_diff(event.id)

    def pass_answers(self) -> None:
        """Give the adapter the answers that requests have got, and announce them."""
        settled = self._state.requests.settled
        while settled:
            request = settled.popleft()
            event, answer, turn = request.event, request.answer, request.turn
            assert answer is not None
            if answer is not WITHDRAWN:
                self._answer(event, answer, turn)
            elif authorship := self._authorship:
                authorship.note_answer(event, denied=False)
            if request.neglected and isinstance(event, FormEvent):
                declined = f"A form from the MCP server {event.server!r} was declined, as nobody answered it"
                self.notice(NoticeEvent(text=f"{declined}. Pass on_form=, or submit() it as you iterate the turn."))
            self._publish()
            resolved = RequestResolvedEvent(
                request_id=event.request_id, outcome=answer.outcome, agent_id=event.agent_id
            )
            if turn is not None:
                turn.trace.note(resolved)
            self._state.feed.publish([resolved], None if turn is None or turn.done else turn)

    def withdraw(self, requests: list[Request]) -> None:
        for request in requests:
            self._state.requests.withdraw(request)
        self.pass_answers()

    def _begin_agent_turn(self) -> TurnState:
        status = self._state.status
        if status.agent_turn is None:
            self._publish()
            spec = replace(self.spec, message="", attachments=(), output=None, compact=False)
            spec = replace(spec, handover=None, timeout=self._state.options.timeout)
            status.agent_turn = TurnState(spec, "agent")
            status.agent_turn.visit = self._state.workspace.visit()
            status.agent_turn.move(Phase.RUNNING)
            status.agent_turn.attempt.start_clocks()
        return status.agent_turn

    def _end_turn(self, ended: TurnEnded) -> None:
        state, adapter, turn = self._state, self._adapter, self.turn
        if ended.origin == "agent":
            if state.status.agent_turn is None and turn is not None:  # it came unannounced, so its text went astray
                turn.attempt.texts.clear()
                turn.attempt.had_text = False
            turn = self._begin_agent_turn()
        if turn is None:
            _log.debug("the CLI ended a turn that was not running")
            return
        state.inbox.poke()  # The driver then runs before the turn's reader, who gets the result with the last events.
        self.limits.on_ended(ended, turn)
        # While the CLI is busy, a request may have come from the work that goes on.
        self.withdraw(state.requests.of(turn) if turn.halting or not adapter.busy else [])
        self._publish()
        self._note_session()
        if ended.error is not None:
            self._faults.add_context(ended.error)
        elif not (ended.interrupted or turn.attempt.spec.is_command):
            state.transcript.note_saved(self.spec.provider)
        if ended.anchor is not None:
            state.transcript.note_anchor(self.spec.provider, ended.anchor, compacted=turn.spec.compact)
        state.status.busy |= adapter.busy  # before anyone hears that the turn is over
        turn.attempt.ended, turn.attempt.model = ended, adapter.model
        if turn.origin == "agent":  # It is never repaired or retried, so there is nothing to decide.
            finish(state, turn, ended.error)
        else:
            self.turn, self.held = None, []
            self.note_written(turn)
            settle(state, turn)

    def close(self) -> None:
        """The process is heard no more: keep what its turn had come to, and drop what waits for it."""
        self._release_notices()
        for turn in self.turns:
            turn.attempt.model = self._adapter.model
        if owner := self.owner:
            owner.attempt.answer = self._adapter.answer_so_far()
        self.calls.close()
        self.withdraw(list(self._state.requests.pending.values()))
