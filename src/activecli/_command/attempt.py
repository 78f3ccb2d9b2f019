"""One attempt at a turn: what one prompt to one process has brought, and its clocks. Only the driver writes it."""

from __future__ import annotations

from copy import copy
from math import inf
from time import monotonic

import msgspec

from activecli._command.spec import TurnSpec
from activecli.adapter import Spent, TurnEnded
from activecli.errors import ActiveCliError, DeadlineError
from activecli.events import (
    BlockDiscardedEvent,
    Event,
    PermissionRequestEvent,
    PlanEvent,
    RetryEvent,
    TextEvent,
    ToolCallEvent,
    ToolResultEvent,
)
from activecli.results import ToolCall, Usage

_OUTPUT_KEPT = 4000
_LONGEST_COMPACTION = 900.0
"""Seconds of silence that `idle_timeout` grants a compaction, so that one which hangs still ends."""


class Attempt:
    def __init__(self, spec: TurnSpec) -> None:
        self.spec = spec
        self.is_repair = self.prompted = False
        self.aborted: ActiveCliError | None = None
        """Why the attempt cannot succeed. It is then interrupted, and fails the turn unless a fallback takes over."""
        self._keeps_clock = False
        self.model = spec.setup.model
        """The model in use, in the CLI's words once the attempt is over."""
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
        self.has_side_effects = False
        """Whether a tool call or a request was seen, after which the turn is never repeated."""
        self.rounds = 0
        """How many of the main agent's model calls asked for tools."""
        self.spent: Spent | None = None
        """What the attempt had spent by its last model call."""
        self.at_limit = False
        """Whether the budget was used up by the last model call."""
        self.ended: TurnEnded | None = None
        self.give_up_at: float | None = None
        """Set with the interrupt: when to stop the process instead."""
        self.heard = self._started = self.tools_since = monotonic()
        """`tools_since` is before the running calls began, and after the earlier ones ended."""
        self.cut_short = False
        """Whether the interrupt found a command running."""
        self._paused_at: float | None = None
        self._waits_until = 0.0  # The end of a wait that the CLI has announced, which is no silence.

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
        self.has_side_effects = True
        fields = ("id", "name", "kind", "input", "command", "paths", "agent_id", "diff")
        self.calls[event.id] = ToolCall(**{name: getattr(event, name) for name in fields})

    def forget_diff(self, call_id: str) -> None:
        """The call runs with other input than that which its diff was made from."""
        if call := self.calls.get(call_id):
            self.calls[call_id] = msgspec.structs.replace(call, diff=None)

    def start_clocks(self) -> None:
        """Call as the prompt goes out. A repair and a fallback share `timeout` with the attempts before them."""
        self.prompted, self.heard = True, monotonic()
        if not self.is_repair:
            self.tools_since = self.heard
        if not self._keeps_clock:
            self._started = self.heard

    def repair(self, spec: TurnSpec) -> Attempt:
        """The attempt that asks for a corrected answer. It keeps this one's clocks, counts and tool calls."""
        again = copy(self)
        again.spec, again.is_repair, again.prompted, again.has_side_effects = spec, True, False, True
        again.texts, again.had_text, again.ended, again.spent, again.rounds = {}, False, None, None, 0
        again._keeps_clock = True
        return again

    def retry(self) -> Attempt:
        """The attempt that repeats this one, which had no side effects."""
        return Attempt(self.spec) if self.spec.handover is None else self.hand_over(self.spec, 0.0)

    def hand_over(self, spec: TurnSpec, earlier: float) -> Attempt:
        """A fallback's attempt. It keeps the tool calls and the clock, on which it also counts `earlier` seconds."""
        self.pause(False)
        again = Attempt(spec)
        again.calls, again.denied, again.plan = self.calls, self.denied, self.plan
        again._started, again._keeps_clock = self._started - earlier, self._keeps_clock or self.prompted
        return again

    @property
    def started(self) -> float:
        """When the time for `timeout` began."""
        return self._started

    @property
    def due(self) -> float:
        """When `timeout` ends the wait for the prompt to go out, if an earlier one has started the clock."""
        timeout = self.spec.timeout
        return self._started + timeout if timeout and self._keeps_clock and self._paused_at is None else inf

    def overdue(self) -> DeadlineError | None:
        timeout = self.spec.timeout
        return _too_long("The turn took more than", timeout, "timeout") if timeout and monotonic() >= self.due else None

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
        spec = self.spec
        limits = []
        if spec.timeout is not None:
            limits.append((self._started + spec.timeout, spec.timeout, "The turn took more than", "timeout"))
        if spec.idle_timeout is not None and not self.running:
            silence = max(spec.idle_timeout, _LONGEST_COMPACTION) if compacting else spec.idle_timeout
            limits.append(
                (max(self.heard, self._waits_until) + silence, silence, "The CLI was silent for", "idle_timeout")
            )
        if not limits or self._paused_at is not None:
            return None
        when, seconds, what, option = min(limits)
        return when, _too_long(what, seconds, option)


def _too_long(what: str, seconds: float, option: str) -> DeadlineError:
    return DeadlineError(f"{what} {seconds:g} s. Raise {option} if it needs longer.", seconds=seconds, option=option)
