"""When a turn's tools ran, and on which files. A checkpoint tells the agent's changes from other people's by it.

Times are nanoseconds of this machine's wall clock, which also dates its files. Only the driver writes an `Authorship`.
"""

from __future__ import annotations

import re
import sys
import time
from collections import deque
from math import inf

from activecli._workspace.work import Span, Work
from activecli.events import Event, PermissionRequestEvent, RequestEvent, ToolCallEvent, ToolResultEvent

_REPORTED_LATE = 600_000_000
"""How long a tool may have been running when its CLI reports it."""
_CLOCK_REALTIME_COARSE, _CLOCK_STEP = 5, 20_000_000
_READING = "read", "search", "fetch"
_DETACHES = re.compile(r"(?<![&>|<])&(?![&>])|\b(?:setsid|disown|coproc|tmux|screen|Start-Process|Start-Job)\b")
_WENT_ON = re.compile(r"(?i)(?:running in|moved to) (?:the )?background")


class _Call:
    def __init__(self, event: ToolCallEvent | PermissionRequestEvent, since: float | None) -> None:
        self.kind, self.command = event.kind, event.command or ""
        self.paths = event.paths if event.kind == "edit" else ()
        self.lingers = bool(_DETACHES.search(self.command)) or any(
            "background" in key and value is True for key, value in event.input.items()
        )
        self.seen, self.since = _earliest_date(), since
        self.spans: list[Span] = []
        self.succeeded = False
        self.is_behind = False
        """Whether another call has waited for a person since this one was seen."""

    def stop(self) -> None:
        if self.since is not None:
            self.spans.append(Span(self.since, time.time_ns(), self.paths))
        self.since = None


class Authorship:
    TICK_SECONDS = 0.2

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._open: dict[str, _Call] = {}
        self._waiting: dict[str, list[_Call]] = {}
        """The calls that each request holds up."""
        self._ticks = deque([_earliest_date()], maxlen=2)

    def tick(self) -> None:
        """Call every `TICK_SECONDS` while the CLI's output is being read.

        A call that is seen now was reported after the tick before the last, however long this program was held up.
        """
        self._ticks.append(_earliest_date())

    def note(self, event: Event, *, halting: bool) -> bool:
        """Returns whether a tool that can write has begun or ended."""
        if isinstance(event, ToolCallEvent | PermissionRequestEvent):
            if event.agent_id and (parent := self._open.pop(event.agent_id, None)):
                self._calls.remove(parent)  # The subagent's own calls say when it writes.
            if event.kind not in _READING:
                self._add(event)
        if isinstance(event, RequestEvent):
            self._hold_up(event)
        elif isinstance(event, ToolResultEvent) and (call := self._open.pop(event.id, None)):
            call.succeeded = not event.is_error
            # A CLI reports the end of an interrupted command before that is gone.
            if not (halting or call.lingers or (call.command and _WENT_ON.search(event.text[:500]))):
                call.stop()
            return True
        return isinstance(event, ToolCallEvent) and event.id in self._open

    def note_answer(self, event: RequestEvent, *, denied: bool) -> None:
        """Call before the CLI has the answer."""
        refused = self._open.get(event.id) if denied and isinstance(event, PermissionRequestEvent) else None
        for call in self._waiting.pop(event.request_id, ()):
            if call is not refused and call.since is None and call in self._open.values():
                call.since = _earliest_date()

    def work(self) -> Work:
        calls = self._calls
        spans = [span for call in calls for span in call.spans]
        spans += (Span(call.since, inf, call.paths) for call in calls if call.since is not None)
        edited = {path for call in calls if call.succeeded for path in call.paths}
        return Work(spans, edited, [call.command for call in calls if call.command])

    def _add(self, event: ToolCallEvent | PermissionRequestEvent) -> None:
        if (call := self._open.get(event.id)) is None:
            self._open[event.id] = call = _Call(event, self._ticks[0] - _REPORTED_LATE)
            self._calls.append(call)
        elif call.paths:
            call.paths = (*call.paths, *event.paths)

    def _hold_up(self, request: RequestEvent) -> None:
        """A tool that waits for a person writes nothing. A command beside it goes on."""
        own = self._open.get(request.id) if isinstance(request, PermissionRequestEvent) else None
        if own is not None and own.since is not None:
            # It was not reported late, and has not run while it stood in line. Codex may have tried it in a sandbox.
            own.since = None if own.is_behind else max(own.since, own.seen)
        for call in self._open.values():
            call.is_behind |= call is not own
        held = [own] if own else []
        if request.agent_id or not isinstance(request, PermissionRequestEvent):
            held += (call for call in self._open.values() if call.kind == "other")
        for call in held:
            call.stop()
        self._waiting[request.request_id] = held


def _earliest_date() -> int:
    """The earliest that a file can be dated if it is written from now on. The clock for files moves in steps."""
    if sys.platform == "linux":
        return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)
    return time.time_ns() - _CLOCK_STEP
