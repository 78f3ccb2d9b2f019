"""One turn: what was asked, what has come of it so far, and its clocks."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextvars import copy_context
from time import monotonic
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from activecli._command import tracing
from activecli._command.queues import EventQueue
from activecli._runtime.base import Signal
from activecli.adapter import Setup, Spent, TurnEnded
from activecli.attachments import Attachment
from activecli.errors import BudgetExceededError, DeadlineError, OutputLimitError
from activecli.events import (
    BlockDiscardedEvent,
    Event,
    PermissionRequestEvent,
    PlanEvent,
    RetryEvent,
    TextEvent,
    ToolCallEvent,
    ToolResultEvent,
    UsageEvent,
)
from activecli.provider import Provider
from activecli.results import Result, ToolCall, Usage

if TYPE_CHECKING:
    from activecli._command.options import Options
    from activecli._typed.output import Output

_READER_AWAY = 1.0
_OUTPUT_KEPT = 4000
_LONGEST_COMPACTION = 900.0
"""Seconds of silence that `idle_timeout` grants a compaction, so that one which hangs still ends."""


class TurnSpec(msgspec.Struct, frozen=True, kw_only=True):
    """The settings and the message as they were at `send()`. The driver adds the session to `setup`."""

    provider: Provider
    setup: Setup
    message: str = ""
    attachments: tuple[str | Attachment, ...] = ()
    expand: bool = False
    output: Output | None = None
    timeout: float | None = None
    idle_timeout: float | None = None
    on_sent: Callable[[TurnSpec], None] | None = None


class StartRequest:
    """Something that a caller has asked of the driver. As it is, it stands for `start()`."""

    def __init__(self, order: TurnSpec) -> None:
        self.order = order
        self.signal = Signal()
        self.done = False
        self.error: BaseException | None = None
        self.ending = False
        """Whether it should end early."""


class Attempt:
    """What one prompt to one process has brought."""

    def __init__(self, order: TurnSpec) -> None:
        self.texts: dict[str, str] = {}
        """The main agent's blocks since its last tool call, by id."""
        self.answer: str | None = None
        """What the adapter held to be the answer when its process was lost."""
        self.had_text = False
        self.calls: dict[str, ToolCall] = {}
        self.running: set[str] = set()
        self.denied: set[str] = set()
        self.plan: str | None = None
        self.bytes_read = self.lines_read = 0
        self.acted = False
        """Whether a tool call or a request was seen, after which the turn is never repeated."""
        self.rounds = 0
        """How many of the main agent's model calls asked for tools."""
        self.spent: Spent | None = None
        """As of the last model call."""
        self.at_limit = False
        """Whether the budget was used up by then."""
        self.overspent: BudgetExceededError | None = None
        """The error, if the budget is why the turn is being ended."""
        self.ended: TurnEnded | None = None
        self.give_up_at: float | None = None
        """Set with the interrupt: when to stop the process instead."""
        self.heard = self._started = self.tools_since = monotonic()
        """`tools_since` is before the running calls began, and after the earlier ones ended."""
        self.cut_short = False
        """Whether the interrupt found a command running."""
        self._paused_at: float | None = None
        self._waits_until = 0.0  # The end of a wait that the CLI has announced, which is no silence.
        self._order = order

    def note(self, event: Event) -> None:
        if isinstance(event, TextEvent):
            if event.agent_id is None:
                self.texts[event.block_id] = event.text
                self.had_text = True
        elif isinstance(event, BlockDiscardedEvent):
            self.texts.pop(event.block_id, None)
        elif isinstance(event, ToolCallEvent):
            if event.agent_id is None:
                self.texts.clear()
                self.rounds += not self.running and event.id not in self.calls
            self._add_call(event)
            self.running.add(event.id)
        elif isinstance(event, ToolResultEvent):
            self.running.discard(event.id)
            if not self.running and self.give_up_at is None:
                self.tools_since = monotonic()
            if call := self.calls.get(event.id):
                output = event.text[:_OUTPUT_KEPT]
                self.calls[event.id] = msgspec.structs.replace(call, output=output, is_error=event.is_error)
        elif isinstance(event, PermissionRequestEvent):
            if event.id not in self.calls:
                self._add_call(event)
        elif isinstance(event, RetryEvent):
            self._waits_until = monotonic() + (event.delay or 0.0)
        elif isinstance(event, PlanEvent):
            self.plan = event.text

    def _add_call(self, event: ToolCallEvent | PermissionRequestEvent) -> None:
        self.acted = True
        fields = ("id", "name", "kind", "input", "command", "paths", "agent_id")
        self.calls[event.id] = ToolCall(**{name: getattr(event, name) for name in fields})

    def count(self, size: int, lines: int, options: Options) -> None:
        """Raise if the turn has brought more than its limits allow."""
        self.bytes_read += size
        self.lines_read += lines
        if (limit := options.max_turn_bytes) and self.bytes_read > limit:
            option = "output_limit" if options.one_shot else "max_turn_bytes"
            message = f"The CLI wrote more than {limit:,} bytes in one turn. Raise {option} if it needs more."
            raise OutputLimitError(message, stream="stdout", limit_bytes=limit, option=option)
        if (limit := options.max_turn_events) and self.lines_read > limit:
            message = f"The CLI wrote more than {limit:,} lines in one turn. Raise max_turn_events if it needs more."
            raise OutputLimitError(message, stream="stdout", option="max_turn_events")

    def carry_on(self) -> None:
        """Take another prompt, with the same clocks and tool calls."""
        self.texts, self.had_text, self.acted, self.ended, self.rounds = {}, False, True, None, 0
        self.spent, self.heard = None, monotonic()

    def end(self) -> TurnEnded:
        """How the CLI ended the attempt. If it never did, this is an interrupt with what had been spent."""
        spent = self.spent or Spent(usage=Usage())
        return self.ended or TurnEnded(
            interrupted=True, usage=spent.usage, cost_usd=spent.cost_usd, answer=self.answer, model=spent.model
        )

    def pause(self, paused: bool) -> None:
        """Stop the clocks while a request waits, or let them go on."""
        if paused and self._paused_at is None:
            self._paused_at = monotonic()
        elif not paused and self._paused_at is not None:
            self.heard = monotonic()
            self._started += self.heard - self._paused_at
            self._paused_at = None

    def excuse(self, seconds: float) -> None:
        """Take time off the clocks in which this program did not run, as when it was suspended."""
        if self._paused_at is None:
            self._started += seconds
        self.heard = min(self.heard + seconds, monotonic())
        if self.give_up_at is not None:
            self.give_up_at += seconds

    def deadline(self, compacting: bool) -> tuple[float, DeadlineError] | None:
        """When the nearest limit passes, and the error for it."""
        order = self._order
        limits = []
        if order.timeout is not None:
            limits.append((self._started + order.timeout, order.timeout, "The turn took more than", "timeout"))
        if order.idle_timeout is not None and not self.running:
            silence = max(order.idle_timeout, _LONGEST_COMPACTION) if compacting else order.idle_timeout
            limits.append(
                (max(self.heard, self._waits_until) + silence, silence, "The CLI was silent for", "idle_timeout")
            )
        if not limits or self._paused_at is not None:
            return None
        when, seconds, what, option = min(limits)
        message = f"{what} {seconds:g} s. Raise {option} if it needs longer."
        return when, DeadlineError(message, seconds=seconds, option=option)


class TurnState(StartRequest):
    def __init__(self, order: TurnSpec, origin: Literal["user", "agent"] = "user") -> None:
        super().__init__(order)
        self.origin = origin
        self.queue = EventQueue()
        self.attempt = Attempt(order)
        self.written = False
        self.reading = False
        self.last_read = 0.0
        self.steered: list[str] = []
        self.repair: str | None = None
        """The message that asks again for an answer that did not fit."""
        self.failure: BaseException | None = None
        """Why it is being ended, if that is an error."""
        self.result: Result[Any] | None = None
        self.last_seq = 0
        self.context = copy_context()
        """The sender's, for the handlers."""
        self.thread = threading.get_ident()
        self._created = monotonic()
        self._usage = Usage()
        self._cost: float | None = None
        self._trace: tracing.Trace | None = tracing.guarded(tracing.tracer, self) if tracing.tracer else None

    def trace_event(self, event: Event) -> None:
        if self._trace is not None:
            tracing.guarded(self._trace.note, event)

    def trace_end(self, result: Result[Any], error: BaseException | None) -> None:
        trace, self._trace = self._trace, None
        if trace is not None:
            tracing.guarded(trace.end, result, error)

    def deserted(self, since: float) -> bool:
        """Whether nobody has been reading the turn for a while, nor for as long after this moment."""
        return not self.reading and monotonic() - max(since, self.last_read) > _READER_AWAY

    def end(self, failure: BaseException | None = None) -> None:
        """Ask for the turn to end, and with `failure`, to fail. The first reason stands."""
        if self.failure is None:
            self.failure = failure
        self.ending = True

    def usage_event(self, spent: Spent) -> UsageEvent:
        """The turn so far: its earlier attempts, and this much of the present one."""
        cost = self._cost if spent.cost_usd is None else (self._cost or 0.0) + spent.cost_usd
        return UsageEvent(usage=self._usage + spent.usage, cost_usd=cost, _line=spent.line)

    def summary(self, ended: TurnEnded, model: str | None, session_id: str | None) -> Result[Any]:
        """The result so far. Call it once for each attempt, as it adds up their costs."""
        attempt = self.attempt
        self._usage += ended.usage
        if ended.cost_usd is not None:
            self._cost = (self._cost or 0.0) + ended.cost_usd
        denied = attempt.denied.union(ended.denied)
        blocks = "\n\n".join(attempt.texts.values()) if attempt.had_text and ended.output is None else ended.text
        return Result(
            text=blocks if ended.answer is None else ended.answer,
            output=ended.output,
            status="interrupted" if ended.interrupted or ended.error else "completed",
            usage=self._usage,
            cost_usd=self._cost,
            duration=monotonic() - self._created,
            tool_calls=list(attempt.calls.values()),
            denials=[call for call in attempt.calls.values() if call.id in denied],
            plan=attempt.plan,
            origin=self.origin,
            provider=self.order.provider.name,
            model=ended.model or model,
            session_id=session_id,
            _line=ended.line,
        )
