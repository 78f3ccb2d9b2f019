"""Joins one process to a command: bytes go to the adapter, and what comes out goes to the turn that owns it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from time import monotonic

import msgspec

from activecli._command.calls import Calls
from activecli._command.conversation import LEFT_OUT, MISSED_LIMIT
from activecli._command.core import Core
from activecli._command.faults import Faults
from activecli._command.limits import Limits
from activecli._command.pacing import Pacer
from activecli._command.requests import WITHDRAWN, Request
from activecli._command.turn import Attempt, TurnSpec, TurnState
from activecli._command.wire_log import WireLog
from activecli._host.child import Child
from activecli._host.registry import CliRegistry
from activecli._providers import failures
from activecli._runtime.base import Watch
from activecli._secrets import redact, secrets
from activecli._wire import LineFramer, LineTooLong
from activecli.adapter import (
    Abort,
    AgentTurnStarted,
    Alarm,
    Broken,
    Fetch,
    Invoke,
    Launch,
    Prompt,
    Setup,
    Spent,
    TurnEnded,
    Withdrawn,
)
from activecli.errors import ActiveCliError, OutputLimitError
from activecli.events import (
    Answer,
    Event,
    NoticeEvent,
    PermissionRequestEvent,
    RequestEvent,
    RequestResolvedEvent,
    RetryEvent,
    TextDeltaEvent,
    ThinkingDeltaEvent,
    UnknownEvent,
)

_log = logging.getLogger("activecli")

_SHORTEST_PATIENCE = 1.0


class Link:
    """Only the driver uses it. `dispatch` is called when there may be something for the user's handlers."""

    def __init__(
        self, core: Core, order: TurnSpec, setup: Setup, environ: Mapping[str, str], dispatch: Callable[[], object]
    ) -> None:
        self.order = order
        self.provider = order.provider
        self.session = core.conversation.session(order.provider)
        self.adapter = order.provider.adapter(setup, environ)
        self.calls = Calls(core, self.adapter)
        if self.adapter.wants_bridge:
            self.calls.open_bridge(order.provider.max_line_bytes)
        self.child = Child(order.provider, self._receive, core.poke)
        self.child.hidden += secrets(setup.mcp_servers, order.provider.options, self.adapter.bridge or {})
        self.turn: TurnState | None = None
        """The user's turn, from its prompt until the CLI ends it."""
        self.broken: BaseException | None = None
        self.unresponsive = False
        """Whether it has ignored an interrupt."""
        self.started = False
        self.faults = Faults(self.child, self.adapter)
        self.pacer = Pacer()
        self.registered: str | None = None
        self._registry = CliRegistry()
        self._core = core
        self._dispatch = dispatch
        self._framer = LineFramer(order.provider.max_line_bytes)
        self._wire = WireLog(self.child)
        self._alarms: list[tuple[float, Callable[[], object]]] = []
        self._quiet_by: float | None = None
        self._batch: list[Event] = []
        self._limits = Limits(core, self.adapter)
        self._early: list[Event] | None = []  # The notices that wait for the first turn; then `None`.

    @property
    def lost(self) -> bool:
        child = self.child
        return self.broken is not None or child.exited or not child.stdout_open or not child.stdin_open

    @property
    def patience(self) -> float:
        """How long an interrupt may take."""
        return max(self.provider.kill_grace, _SHORTEST_PATIENCE)

    def watches(self) -> list[Watch]:
        """The descriptors to serve during the next wait."""
        return self.child.watches() + self.calls.watches()

    def spawn(self, launch: Launch, environ: Mapping[str, str]) -> None:
        """Start the process, as the only writer of its session. This blocks."""
        setup, name = self.adapter.setup, self.provider.name
        resumed = setup.session_id if setup.resume else None
        if resumed:
            self._registry._claim(name, resumed)
        self.child.spawn(launch, environ, setup.working_dir)
        self.register()
        if resumed:  # another host may have been starting one too
            self._registry._claim(name, resumed, self.child.pid)

    def register(self) -> None:
        """Record the process, or the session that it has now. This blocks."""
        core, self.registered = self._core, self.session.id
        self._registry._record(self.child, self.registered, self.adapter.setup.working_dir, lambda: core.stopping)

    def adopt(self) -> None:
        """Record a session that the CLI named only in the turn, and raise if it has another writer. This blocks."""
        self.register()
        if self.registered:
            self._registry._claim(self.provider.name, self.registered, self.child.pid)

    def unregister(self) -> None:
        self._registry._forget(self.child)

    def prompt(self, turn: TurnState, prompt: Prompt) -> None:
        self.adapter.prompt(prompt)
        self.turn = turn
        self._release_notices()
        if prompt.missed and prompt.missed[0].answer is LEFT_OUT:
            told = f"only the latest {len(prompt.missed) - 1:,} of the turns that it missed"
            self.notice(
                NoticeEvent(text=f"{self.provider.name} is told {told}, to stay within {MISSED_LIMIT:,} characters.")
            )
        if self.session.stage == "new":
            self.session.stage, self.session.tools = "tried", self._core.tools_digest
        self.flush()

    def _receive(self, chunk: bytes) -> None:
        if self.broken is not None:
            return
        state = self.adapter.ready, self.adapter.compacting
        try:
            lines = self._framer.feed(chunk)
            self._wire.lines("<", lines)
            if turn := self._core.agent_turn or self.turn:
                turn.attempt.count(len(chunk), len(lines), self._core.options)
            if self.pacer.note(monotonic(), len(chunk), len(lines)):
                self._core.poke()
            self._core.replay.make_room(len(chunk))
            self.adapter.receive(lines)
            if not self.started and (too_old := self.faults.too_old()):
                raise too_old  # before its handshake goes any further
            self.flush()
            if turn is not None and turn.failure and turn.attempt.give_up_at is None:
                self.service()  # at once, as the CLI may be on its way to the next model call
        except LineTooLong as overflow:
            self.adapter.receive(overflow.before)
            limit = self.provider.max_line_bytes
            message = f"The CLI wrote a line of more than {limit:,} bytes. Raise the provider's max_line_bytes."
            self.broken = OutputLimitError(message, stream="stdout", limit_bytes=limit, option="max_line_bytes")
        except Exception as error:
            self.broken = error
        if self.broken is not None or (self.adapter.ready, self.adapter.compacting) != state:
            self._core.poke()
        for turn in self.turn, self._core.agent_turn:
            if turn is not None:
                turn.attempt.heard = monotonic()

    def flush(self) -> None:
        """Act on all that the adapter has put out."""
        adapter, core = self.adapter, self._core
        batch = self._batch
        while output := adapter.take_output():
            for item in output:
                if type(item) is TextDeltaEvent or type(item) is ThinkingDeltaEvent:
                    batch.append(item)
                else:
                    self._route(item)
                    batch = self._batch
        if adapter.outgoing:
            self.pacer.reset()
            self._wire.lines(">", adapter.outgoing)
            self.child.write(b"".join(adapter.outgoing))
            adapter.outgoing.clear()
        self._publish()
        if adapter.ready:
            self.started = True
            if adapter.session_id and adapter.session_id != self.session.id:
                self.session.id = adapter.session_id
                core.poke()
        if core.busy != adapter.busy:
            core.busy = adapter.busy
            core.changed.notify()
        self._dispatch()

    def _publish(self) -> None:
        if self._batch:
            events, self._batch = self._batch, []
            self._core.publish(events, self._core.agent_turn or self.turn)

    def _route(self, item: object) -> None:
        core = self._core
        turn = core.agent_turn or self.turn
        if isinstance(item, UnknownEvent):
            if not self.started and item._line:
                self.faults.overhear(item._line)
            self._batch.append(item)
            return
        if isinstance(item, NoticeEvent):
            self.notice(item)
            return
        if isinstance(item, RetryEvent):
            item.reason = redact(item.reason, self.child.hidden)
            item._cause = self.faults.signed(item._cause or failures.failure(self.provider.name, item.reason))
        if isinstance(item, Event):
            self._note(item, turn)
            if turn is None or not (turn.ending or turn.order.idle_timeout):
                return
        elif isinstance(item, Spent):
            self._limits.on_spent(item, turn)
            if turn is not None:
                self._note(turn.usage_event(item), turn)
        elif isinstance(item, TurnEnded):
            self._end_turn(item)
        elif isinstance(item, AgentTurnStarted):
            self._begin_agent_turn()
        elif isinstance(item, Invoke):
            self.calls.invoke(item, turn)
        elif isinstance(item, Fetch):
            self.calls.fetch(item)
        elif isinstance(item, Withdrawn):
            self.calls.withdraw(item.request_id)
            if request := core.requests.pending.get(item.request_id):
                core.requests.withdraw(request)
                self._pass_answers()
        elif isinstance(item, Abort):
            if turn is not None:
                turn.end(self.faults.signed(item.error))
        elif isinstance(item, Broken):
            self.broken = self.broken or item.error
        elif isinstance(item, Alarm):
            self._alarms.append((monotonic() + item.delay, item.action))
        core.poke()

    def notice(self, notice: NoticeEvent) -> None:
        """Log a notice now. It is published with the next events, or if no turn has been sent yet, with the first."""
        notice.text = redact(notice.text, self.child.hidden)
        self._core.options.notice_log.write(notice)
        (self._batch if self._early is None else self._early).append(notice)

    def _release_notices(self) -> None:
        early, self._early = self._early, None
        if early:
            self._core.publish(early, self._core.turn)

    def _note(self, event: Event, turn: TurnState | None) -> None:
        if turn is not None:
            turn.attempt.note(event)
            turn.trace_event(event)
        self._limits.on_event(event, turn)
        if not isinstance(event, RequestEvent):
            self._batch.append(event)
            return
        requests = self._core.requests
        if turn is not None:
            turn.attempt.acted = True
        ruling = requests.ruling(event, self.adapter.setup.permissions)
        if turn is not None and turn.ending:
            ruling = Answer("denied", "The turn was interrupted.")
        if ruling is not None:
            self._answer(event, ruling, turn)
            return
        request = requests.open(event, turn)
        self._batch.append(event)
        self._core.poke()
        if request.handler is None and (turn is None or turn.origin == "agent"):
            request.lapse(warn=True)

    def _answer(self, event: RequestEvent, answer: Answer, turn: TurnState | None) -> None:
        adapter = self.adapter
        adapter.answer(event.request_id, answer)
        if answer.permissions is not None:
            adapter.setup = msgspec.structs.replace(adapter.setup, permissions=answer.permissions)
        if answer.outcome == "denied" and turn is not None and isinstance(event, PermissionRequestEvent):
            turn.attempt.denied.add(event.id)

    def _pass_answers(self) -> None:
        settled = self._core.requests.settled
        while settled:
            request = settled.popleft()
            assert request.answer is not None
            if request.answer is not WITHDRAWN:
                self._answer(request.event, request.answer, request.turn)
            self._publish()
            resolved = RequestResolvedEvent(
                request_id=request.event.request_id, outcome=request.answer.outcome, agent_id=request.event.agent_id
            )
            if request.turn is not None:
                request.turn.trace_event(resolved)
            self._core.publish([resolved], None if request.turn is None or request.turn.done else request.turn)

    def _requests(self, turn: TurnState) -> list[Request]:
        return [request for request in list(self._core.requests.pending.values()) if request.turn is turn]

    def _begin_agent_turn(self) -> TurnState:
        core = self._core
        if core.agent_turn is None:
            self._publish()
            order = msgspec.structs.replace(
                self.order, message="", attachments=(), output=None, timeout=core.options.timeout
            )
            core.agent_turn = TurnState(order, "agent")
            core.agent_turn.written = True
        return core.agent_turn

    def _end_turn(self, ended: TurnEnded) -> None:
        core = self._core
        turn = self.turn
        if ended.origin == "agent":
            if core.agent_turn is None and turn is not None:  # it came unannounced, so its text went astray
                turn.attempt.texts.clear()
                turn.attempt.had_text = False
            turn = self._begin_agent_turn()
        if turn is None:
            _log.debug("the CLI ended a turn that was not running")
            return
        self._limits.on_ended(ended, turn)
        if not self.adapter.busy or turn.ending:  # else a request may come from the work that goes on
            for request in self._requests(turn):
                core.requests.withdraw(request)
        self._pass_answers()
        self._publish()
        self.session.id = self.adapter.session_id or self.session.id
        if ended.error is not None:
            self.faults.signed(ended.error)
        elif not ended.interrupted:
            self.session.stage = "saved"
        core.busy |= self.adapter.busy  # before anyone hears that the turn is over
        if turn is self.turn:
            self.turn = None
            turn.attempt.ended = ended
            self.mark_written(turn)
        driver_has_more_to_do = ended.error or turn.attempt.cut_short or turn.order.output or core.options.one_shot
        if turn.origin == "agent" or not driver_has_more_to_do:
            core.finish(turn, core.account(turn, ended, self.adapter.model, prompted=True), ended.error)

    def service(self) -> float | None:
        """Do what callers have asked for and what is due. Return when to be called again, at the latest."""
        core, adapter, now = self._core, self.adapter, monotonic()
        due = [action for when, action in self._alarms if when <= now]
        self._alarms = [alarm for alarm in self._alarms if alarm[0] > now]
        for action in due:
            action()
        self._pass_answers()
        self.calls.service(self.turn)
        if core.quiet_wanted:
            if core.agent_turn is not None:
                core.agent_turn.end()
            elif self.turn is None:  # the wish holds until the turns have ended
                core.quiet_wanted, self._quiet_by = False, now + self.patience
                if adapter.busy:
                    adapter.interrupt()
        times = [self._watch(turn, now) for turn in (core.agent_turn, self.turn) if turn is not None]
        if not adapter.busy:
            self._quiet_by = None
        self.unresponsive |= self._quiet_by is not None and now >= self._quiet_by
        self.flush()
        if self.turn is not None and not self.turn.written and self.child.flushed:
            self.mark_written(self.turn)
        times += self._quiet_by, *(when for when, _ in self._alarms)
        return min((when for when in times if when is not None), default=None)

    def excuse(self, seconds: float) -> None:
        """This program has not run for so long. That counts against no limit."""
        for turn in self.turn, self._core.agent_turn:
            if turn is not None:
                turn.attempt.excuse(seconds)
        if self._quiet_by is not None:
            self._quiet_by += seconds
        self._alarms = [(when + seconds, action) for when, action in self._alarms]

    def mark_written(self, turn: TurnState) -> None:
        if not turn.written and turn.order.on_sent is not None:
            turn.order.on_sent(turn.order)
        turn.written = True
        self.session.told = len(self._core.conversation.turns)
        turn.signal.notify()

    def _watch(self, turn: TurnState, now: float) -> float | None:
        attempt: Attempt = turn.attempt
        if not turn.ending:
            attempt.pause(bool(self._core.requests.pending))
            if not all(one.invoke.own for one in self._core.invocations.values()):
                attempt.heard = now
            limit = attempt.deadline(self.adapter.compacting)
            if limit is None or now < limit[0]:
                return limit[0] if limit else None
            turn.end(self.faults.signed(limit[1]))
        if attempt.give_up_at is None:
            attempt.give_up_at = now + self.patience
            attempt.cut_short = any(attempt.calls[call].kind == "execute" for call in attempt.running)
            waiting = self._requests(turn)
            for request in waiting:
                self._core.requests.withdraw(request)
            self._pass_answers()
            self.adapter.interrupt()
            self.calls.interrupt(turn)
            for request in waiting:
                if request.answer is WITHDRAWN:
                    self.adapter.answer(request.event.request_id, WITHDRAWN)
        self.unresponsive |= now >= attempt.give_up_at
        return attempt.give_up_at

    def hang_up(self) -> None:
        """Hear no more from the process, and close what it left open."""
        self.child.on_stdout = lambda chunk: None
        self.adapter.hang_up()
        self.adapter.busy = False
        if self.broken is not None and not self.started:
            self.adapter.outgoing.clear()
        self.flush()
        self._release_notices()
        if turn := self._core.agent_turn or self.turn:
            turn.attempt.answer = self.adapter.answer_so_far()
        self.calls.close()
        requests = self._core.requests
        for request in list(requests.pending.values()):
            requests.withdraw(request)
        self._pass_answers()

    def explain(self) -> BaseException:
        """Why the process was lost. Only once it has been reaped."""
        error = self.broken or self.faults.exit(started=self.started)
        if isinstance(error, ActiveCliError):
            self.faults.signed(error)._fill(session_id=self.session.id, stderr=self.child.stderr)
        return error
