"""What a command's callers and its driver share.

The driver is a job that alone touches the process and the adapter. Callers, in any task or thread, only write down what
they want here, `poke()` it, and wait.
"""

from __future__ import annotations

import logging
import threading
import weakref
from copy import copy
from typing import Any

import msgspec

from activecli._command.conversation import Conversation, Entry, Session
from activecli._command.invocations import AdapterCall, ToolInvocation
from activecli._command.options import Options
from activecli._command.queues import EventQueue, Replay
from activecli._command.requests import Request, Requests
from activecli._command.turn import StartRequest, TurnState
from activecli._runtime.base import Signal
from activecli.adapter import LeftOut, Setup, TurnEnded
from activecli.errors import ActiveCliError, ClosedError
from activecli.events import Event, ResultEvent, RetryEvent, TurnFailedEvent
from activecli.results import Result

_log = logging.getLogger("activecli")


class Core:
    def __init__(self, options: Options, conversation: Conversation) -> None:
        self.options = options
        self.conversation = conversation
        self.permissions = options.permissions
        self.lock = threading.RLock()
        self.requests = Requests(self)
        self.invocations: dict[str, ToolInvocation] = {}
        self.tools_digest = None
        if options.tools:
            from activecli._typed.tools import digest

            self.tools_digest = digest(options.tools)
        self.replay = Replay()
        self.unobserved = EventQueue()
        """What `on_event` has yet to see."""

        # What callers want.
        self.turn: TurnState | None = None
        """The user's turn, from `send()` until it is done."""
        self.starts: list[StartRequest] = []
        self.controls: list[AdapterCall] = []
        self.stops_wanted = 0
        self.quiet_wanted = False
        """Whether to interrupt work that outlived its turn."""
        self.closing = False
        self.cancelled: BaseException | None = None
        self.poked = False
        self.wake = Signal(reentrant=True)

        # What the driver reports.
        self.stops_done = 0
        self.agent_turn: TurnState | None = None
        self.busy = False
        self.pid: int | None = None
        self.last_exit: tuple[int | None, BaseException | None] | None = None
        """The status of the last process that ended, and the error if it was not told to."""
        self.spawned: set[str] = set()
        """The providers that have had a process."""
        self.missing_guards: tuple[LeftOut, ...] = ()
        """The project's hooks that the latest process lacks, and that forbid the modes which act unasked."""
        self.changed = Signal()
        self.awaited_seq = 0
        """The latest event of a user's turn, which has someone to wait for it."""
        self._latest: tuple[int, weakref.ref[TurnState]] | None = None

    @property
    def stopping(self) -> bool:
        return self.closing or self.stops_wanted > self.stops_done

    @property
    def idle(self) -> bool:
        return self.turn is None and self.agent_turn is None and not self.busy

    def poke(self) -> None:
        self.poked = True
        self.wake.notify()

    def check_open(self) -> None:
        if self.closing:
            raise ClosedError("The command is closed. Open another, or load() one from save().")

    def begin(self, turn: TurnState) -> None:
        self._latest = self.replay.seq, weakref.ref(turn)
        self.turn = turn
        if self.cancelled is not None:
            turn.end(self.cancelled)

    def cancel(self, error: BaseException) -> None:
        """Fail the turn, even one that is yet to begin. It takes no lock, so a signal handler may call it."""
        self.cancelled = error
        if (turn := self.turn) is not None:
            turn.end(error)
        self.poke()

    def turn_of(self, seq: int) -> TurnState | None:
        """The user's latest turn, if the event came during it."""
        turn = self._latest[1]() if self._latest and seq > self._latest[0] else None
        return turn if turn is not None and seq <= turn.last_seq else None

    def sent_from_here(self) -> bool:
        turn = self.turn
        return turn is not None and turn.thread == threading.get_ident()

    def unread_requests(self) -> list[Request]:
        """Those of the user's turn that have reached neither a handler nor its reader, if that is not busy with one."""
        turn = self.turn
        open_now = [one for one in self.requests.pending.copy().values() if one.turn is turn and not one.deferred]
        return [] if turn is None or any(one.claimed for one in open_now) else open_now

    def in_session(self, setup: Setup, session: Session) -> Setup:
        resume = session.stage != "new" and session.id is not None  # a CLI can end before it has named its session
        same_tools = not resume or session.tools == self.tools_digest
        return msgspec.structs.replace(setup, session_id=session.id, resume=resume, session_has_tools=same_tools)

    def publish(self, events: list[Event], turn: TurnState | None) -> None:
        if turn is not None and turn.origin == "agent":
            turn = None
        if turn is not None:
            turn.last_seq = self.awaited_seq = self.replay.seq + len(events)
            if type(events[0]) is RetryEvent and events[0]._line is None:  # the driver's own, which no link has seen
                turn.trace_event(events[0])
        kept = events
        if isinstance(failed := events[-1], TurnFailedEvent) and isinstance(failed.error, ActiveCliError):
            # Once raised, the error holds its callers' frames, which would keep a dropped command and its process.
            failed.seq = self.replay.seq + len(events)
            kept = [*events[:-1], TurnFailedEvent(error=copy(failed.error))]
        self.replay.put(kept)
        if self.options.on_event:
            self.unobserved.put(kept)
        if turn is not None:
            turn.queue.put(events)
            turn.signal.notify()
        self.changed.notify()

    def account(self, turn: TurnState, ended: TurnEnded, model: str | None, *, prompted: bool) -> Result[Any]:
        """Close the books on one attempt."""
        session = self.conversation.session(turn.order.provider)
        result = turn.summary(ended, model, session.id)
        if prompted:
            # A budget's `price` has nothing to price in an attempt that failed before any usage was reported.
            priced = self.options.budget is not None and self.options.budget.price is not None
            unused = priced and result.status == "interrupted" and ended.usage.total_tokens is None
            self.conversation.charge((ended.cost_usd or 0.0) if unused else ended.cost_usd)
        return result

    def finish(self, turn: TurnState, result: Result[Any], error: BaseException | None) -> None:
        error = turn.failure or error
        if error is None and self.closing and result.status == "interrupted":
            error = ClosedError("The command was closed during the turn.")
        if isinstance(error, ActiveCliError):
            error._fill(provider=result.provider, session_id=result.session_id, result=result)
        with self.lock:
            if turn.done:
                return
            if turn.written and not turn.attempt.end().withheld:
                conversation = self.conversation
                session = conversation.session(turn.order.provider)
                up_to_date = session.told == len(conversation.turns)
                message = "\n\n".join([turn.order.message, *turn.steered])
                conversation.turns.append(Entry(message, result, None if error is None else type(error).__name__))
                session.told += up_to_date
            if error is not None and turn.origin == "agent":
                _log.warning("a turn that the agent took by itself failed with %s", type(error).__name__)
            outcome = result.status if error is None else type(error).__name__
            _log.debug("a turn of %s ended after %.1f s: %s", result.provider, result.duration, outcome)
            turn.trace_end(result, error)
            turn.result, turn.error = result, error
            if turn is self.turn:
                self.turn = None
            elif turn is self.agent_turn:
                self.agent_turn = None
            if error is None:
                self.publish([ResultEvent(result=result, _line=result._line)], turn)
            else:
                self.publish([TurnFailedEvent(error=error)], turn)
            turn.done = True
        turn.signal.notify()
        self.changed.notify()

    def finish_start(self, errand: StartRequest, error: BaseException | None = None) -> None:
        with self.lock:
            if errand in self.starts:
                self.starts.remove(errand)
                errand.error, errand.done = error, True
        errand.signal.notify()
