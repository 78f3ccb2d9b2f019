"""One turn, and the table of its phases.

    QUEUED        waiting for a process, for a turn of the agent's own to end, or for a retry's delay
    RUNNING       the CLI has the prompt
    INTERRUPTING  the CLI has been told to stop
    SETTLING      the attempt is over; the driver decides between finishing, repairing and retrying
    DONE          the result or the error is final

Only the driver writes a turn, and only `TurnState.move` writes its phase. Anyone may ask for its end, through `stop`.
"""

from __future__ import annotations

import threading
from contextvars import copy_context
from enum import Enum, auto
from time import monotonic
from typing import TYPE_CHECKING, Any, Literal

from msgspec.structs import replace

from activecli._command import tracing
from activecli._command.attempt import Attempt
from activecli._command.folders import Visit
from activecli._command.queues import EventQueue
from activecli._command.spec import TurnSpec
from activecli._runtime.base import Signal
from activecli.adapter import Spent
from activecli.errors import ActiveCliError
from activecli.events import RequestEvent, UsageEvent
from activecli.results import FileChange, Result, Usage

if TYPE_CHECKING:
    from activecli._command.authorship import Authorship

READER_AWAY = 1.0
"""Seconds after a read for which the reader still counts as present."""


class Phase(Enum):
    QUEUED = auto()
    RUNNING = auto()
    INTERRUPTING = auto()
    SETTLING = auto()
    DONE = auto()


NEXT_PHASES = {
    Phase.QUEUED: {Phase.RUNNING, Phase.SETTLING},
    Phase.RUNNING: {Phase.INTERRUPTING, Phase.SETTLING},
    Phase.INTERRUPTING: {Phase.SETTLING},
    Phase.SETTLING: {Phase.QUEUED, Phase.DONE},
}


class StopRequest:
    """The wish that a turn, a start or a call should end early. It only grows, and takes no lock."""

    def __init__(self) -> None:
        self.wanted = False
        self.errors: list[BaseException] = []

    def ask(self, error: BaseException | None = None) -> None:
        """Ask for the end, and with `error`, for a failure."""
        if error is not None:
            self.errors.append(error)
        self.wanted = True


class Reader:
    """Whether anyone is reading a turn's events. Only the turn's handle writes it."""

    def __init__(self) -> None:
        self.present = False
        self.left_at = 0.0
        self.held: RequestEvent | None = None
        """The request that was handed over last. It outlives the handle, as `command.turn` may make another."""

    def away(self, since: float) -> bool:
        """Whether nobody has been reading for a while, nor for as long after this moment."""
        return not self.present and monotonic() - max(since, self.left_at) > READER_AWAY


class TurnState:
    def __init__(self, spec: TurnSpec, origin: Literal["user", "agent"] = "user") -> None:
        self.spec = spec
        """What was asked, and of which provider, which a fallback changes. Each attempt has a spec of its own."""
        self.origin = origin
        self.stop = StopRequest()
        self.reader = Reader()
        self.queue = EventQueue()
        self.signal = Signal()
        self.context = copy_context()
        """The sender's context, in which the handlers run."""
        self.thread = threading.get_ident()

        self.phase = Phase.QUEUED
        self.attempt = Attempt(spec)
        self.written = origin == "agent"
        """Whether any attempt's prompt has reached the CLI in full."""
        self.visit: Visit | None = None
        self.checkpoint: str | None = None
        self.authorship: Authorship | None = None
        """Set with `checkpoint`."""
        self.changes: tuple[FileChange, ...] | None = None
        self.steered: list[str] = []
        self.result: Result[Any] | None = None
        """The result as of the last attempt that was settled."""
        self.error: BaseException | None = None
        self.overspent: BaseException | None = None
        """The error with which the budget asked for a stop. A turn that completes all the same keeps its answer."""
        self.last_seq = 0
        self.trace = tracing.TurnTrace(tracing.Traced(spec, origin, self.steered, self.context))
        self._created = monotonic()

    @property
    def done(self) -> bool:
        return self.phase is Phase.DONE

    @property
    def halting(self) -> bool:
        """Whether the CLI is to stop work on the present attempt."""
        return self.stop.wanted or self.attempt.aborted is not None

    def abort(self, error: ActiveCliError) -> None:
        """Give up the present attempt."""
        if self.stop.wanted or self.origin == "agent":
            self.stop.ask(error)
        else:
            self.attempt.aborted = self.attempt.aborted or error

    @property
    def failure(self) -> BaseException | None:
        """The first error with which a stop was asked for. `on_event` can add one after the turn is done."""
        ended = self.attempt.ended
        completed = ended is not None and not (ended.interrupted or ended.error)
        return next((error for error in self.stop.errors if not (completed and error is self.overspent)), None)

    def move(self, phase: Phase) -> None:
        if phase not in NEXT_PHASES.get(self.phase, ()):
            raise RuntimeError(f"a turn cannot go from {self.phase.name} to {phase.name}")
        self.phase = phase

    def note_steered(self, message: str) -> None:
        self.steered.append(message)
        self.attempt.has_side_effects = True

    def usage_event(self, spent: Spent) -> UsageEvent:
        """The turn so far: its earlier attempts, and this much of the present one."""
        usage, cost = self._plus(spent.usage, spent.cost_usd)
        return UsageEvent(usage=usage, cost_usd=cost, _line=spent.line)

    def summary(self, session_id: str | None) -> Result[Any]:
        """The result that the present attempt comes to, with the cost of the earlier ones."""
        attempt, ended = self.attempt, self.attempt.end()
        if attempt.spec.handover is not None and not attempt.prompted and self.result is not None:
            return replace(self.result, duration=monotonic() - self._created)
        usage, cost = self._plus(ended.usage, ended.cost_usd)
        denied = attempt.denied.union(ended.denied)
        blocks = "\n\n".join(attempt.texts.values()) if attempt.had_text and ended.output is None else ended.text
        answer = blocks if ended.answer is None else ended.answer
        return Result(
            text="" if attempt.spec.compact else answer,
            output=ended.output,
            status="interrupted" if ended.interrupted or ended.error else "completed",
            usage=usage,
            cost_usd=cost,
            duration=monotonic() - self._created,
            tool_calls=list(attempt.calls.values()),
            denials=[call for call in attempt.calls.values() if call.id in denied],
            plan=attempt.plan,
            origin=self.origin,
            provider=attempt.spec.provider.name,
            model=ended.model or attempt.model,
            session_id=session_id,
            _line=ended.line,
        )

    def _plus(self, usage: Usage, cost: float | None) -> tuple[Usage, float | None]:
        if (earlier := self.result) is None:
            return Usage() + usage, cost
        if (usage.total_tokens and cost is None) or (earlier.usage.total_tokens and earlier.cost_usd is None):
            return earlier.usage + usage, None  # A part of the turn has no price.
        return earlier.usage + usage, earlier.cost_usd if cost is None else (earlier.cost_usd or 0.0) + cost
