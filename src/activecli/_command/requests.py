"""The requests that wait for an answer, and what the library answers by itself.

The router opens a request. Anyone may answer it, through `Requests.settle`, where the first answer stands.
"""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Callable, Hashable
from time import monotonic
from typing import Any

import msgspec

from activecli._command import trust
from activecli._command.inbox import Inbox
from activecli._command.options import Options
from activecli._command.status import Status
from activecli._command.turn import TurnState
from activecli.events import Answer, FormEvent, PermissionRequestEvent, PlanEvent, QuestionEvent, RequestEvent
from activecli.permissions import Permissions

_log = logging.getLogger("activecli")

WITHDRAWN = Answer("withdrawn")
_UNANSWERED = {
    PermissionRequestEvent: ("on_permission", "The user did not approve this."),
    QuestionEvent: ("on_question", "Nobody is available to answer."),
    PlanEvent: ("on_plan", "The plan has been passed on to the user. Stop and wait: do not carry it out."),
    FormEvent: ("on_form", "Nobody is available to fill in the form."),
}
_LABELS = {"title", "description"}
_NO_EFFECT = {*_LABELS, "timeout"}


class Request:
    """The live side of a request event. Only its methods write it, but for `cancel`, which the handlers set."""

    def __init__(self, desk: Requests, event: RequestEvent, turn: TurnState | None) -> None:
        self.event = event
        self.turn = turn
        self.option, self._refusal = _UNANSWERED[type(event)]
        self.handler: Callable[[Any], object] | None = getattr(desk.options, self.option)
        self.key = _key(event) if isinstance(event, PermissionRequestEvent) else None
        """What `remember` knows the call by. It is taken now, since a handler can change the event."""
        self.answer: Answer | None = None
        self.deferred = False
        self.neglected = False
        """Whether it had no handler, and was denied because nobody answered."""
        self.claimed = False
        """Whether the handler has been called, or with none, the turn's reader has been given it."""
        self.since = monotonic()
        self.cancel: Callable[[], object] | None = None
        """Cancels the handler while it runs."""
        self._desk = desk

    def defer(self) -> bool:
        self.deferred = True
        return self.answer is None

    def settle(self, answer: Answer) -> bool:
        if answer.outcome == "denied" and not answer.message:
            answer = Answer("denied", self._refusal)
        if self.answer is None:
            trust.check_mode(answer.permissions, self._desk.status.missing_guards)
        return self._desk.settle(self, answer)

    def hand_to_reader(self) -> bool:
        """Whether there is no handler, so that the request is the reader's to answer."""
        if self.handler is None:
            self.claimed = True
        return self.handler is None

    def claim(self) -> bool:
        """Whether it falls to the caller to call the handler."""
        with self._desk.lock:
            mine = self.handler is not None and not self.claimed and self.answer is None
            self.claimed |= mine
        return mine

    def deny_if_unanswered(self, *, warn: bool = False) -> None:
        """Deny the request unless it was answered or deferred."""
        with self._desk.lock:
            if self.deferred or self.answer is not None:
                return
            self.neglected = self.handler is None
            self.settle(Answer("denied"))
        if warn and not self._desk.warned and not isinstance(self.event, FormEvent):  # A form gets a notice.
            self._desk.warned = True
            _log.warning("denied a request that nobody answered: pass %s=, or iterate the turn", self.option)


class Requests:
    def __init__(self, options: Options, inbox: Inbox, status: Status, lock: threading.RLock) -> None:
        self.options, self.status, self.lock, self._inbox = options, status, lock, inbox
        self.pending: dict[str, Request] = {}
        self.settled: deque[Request] = deque()
        """The answered requests, for the router to pass on."""
        self.warned = False
        self._remembered: set[Hashable] = set()

    def ruling(self, event: RequestEvent, mode: Permissions | None) -> Answer | None:
        """The answer, if the mode, `allow=` or an earlier `remember` gives one."""
        if not isinstance(event, PermissionRequestEvent):
            return None
        allowable = event._allowable and event.kind == "execute" and mode is not Permissions.PLAN
        if allowable and self.options.allow.covers(event.command or ""):
            return Answer("approved")
        if mode is Permissions.DONT_ASK or (mode is Permissions.PLAN and event.kind in ("edit", "execute", "other")):
            return Answer("denied", f"This is not allowed in the {mode} mode.")
        if mode is Permissions.BYPASS or (self._remembered and _key(event) in self._remembered):
            return Answer("approved")
        return None

    def open(self, event: RequestEvent, turn: TurnState | None) -> Request:
        request = event._request = self.pending[event.request_id] = Request(self, event, turn)
        return request

    def of(self, turn: TurnState | None) -> list[Request]:
        return [request for request in list(self.pending.values()) if request.turn is turn]

    def unread(self, turn: TurnState | None) -> list[Request]:
        """The turn's requests that have reached neither a handler nor its reader; none while one is being decided."""
        undecided = [request for request in self.of(turn) if not request.deferred]
        return [] if turn is None or any(request.claimed for request in undecided) else undecided

    def settle(self, request: Request, answer: Answer) -> bool:
        with self.lock:
            if request.answer is not None:
                return False
            request.answer = answer
            self.pending.pop(request.event.request_id, None)
            if answer.remember and request.key is not None:
                self._remembered.add(request.key)
            if answer.permissions is not None:
                self._inbox.permissions = answer.permissions
            self.settled.append(request)
        self._inbox.poke()
        return True

    def withdraw(self, request: Request) -> None:
        self.settle(request, WITHDRAWN)
        if request.answer is WITHDRAWN and request.cancel:
            request.cancel()


def _key(event: PermissionRequestEvent) -> Hashable | None:
    """What `remember` knows a call by, or `None` if the request does not show what would run."""
    given = event.input
    if event.command:  # The rest of its input can change its folder, or take it out of a sandbox.
        given = {name: value for name, value in given.items() if name not in _NO_EFFECT}
    elif event.paths:
        given = {}
    elif given.keys() <= _LABELS and (given or event.kind == "execute"):
        return None
    return event.name, event.command, event.paths, msgspec.json.encode(given, order="sorted")
