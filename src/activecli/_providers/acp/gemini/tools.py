"""The middle layer of Gemini CLI's adapter: what its tool calls do, as diffs, a to-do list and subagents.

Over ACP the main agent's calls run one at a time, so what `observer.cjs` tells belongs to the call that is open.
"""

from __future__ import annotations

import os
from collections.abc import Iterator

from activecli._providers.acp import changes, reports
from activecli._providers.acp.content import Call
from activecli._providers.acp.gemini.observed import ObservedLayer
from activecli._providers.acp.profile import AcpProfile
from activecli.adapter import Json, Line, Setup, as_text
from activecli.events import TodoEvent


class ToolLayer(ObservedLayer):
    def __init__(self, setup: Setup, profile: AcpProfile) -> None:
        super().__init__(setup, profile)
        self._todos: TodoEvent | None = None  # Until the result of its call.

    def on_notification(self, method: str, params: Json, line: Line) -> bool:
        known = super().on_notification(method, params, line)
        call = next(reversed(self.calls.values()), None)
        if call is None or call.ended:
            return known
        if method == "activecli/writing" and call in self.held:
            call.diff = changes.diff([changes.written(params)], self.setup)
            self.announce(call, line)
        elif method == "activecli/todos" and call.name == "write_todos":
            self._todos = TodoEvent(items=reports.todos(params.get("todos"), "description"), _line=line)
        elif method == "activecli/calling" and params.get("role") == "subagent" and call.name == "invoke_agent":
            self.start_subagent(call.id, as_text(call.fields.get("title")), line)
        return known

    def stated_diff(self, call: Call, update: Json) -> str | None:
        return None if self.observing else super().stated_diff(call, update)  # It would lack the line endings.

    def asked_diff(self, call: Call, about: Json) -> str | None:
        return changes.diff(self._as_written(about), self.setup)

    def _as_written(self, about: Json) -> Iterator[changes.Change]:
        """A request has neither the file's line endings, which the CLI gives to each line, nor whether it exists."""
        for change in changes.stated(about):
            before, after = changes.on_disk(change.path, self.setup), change.after or ""
            if "\r\n" in (before or os.linesep):
                after = after.replace("\r\n", "\n").replace("\n", "\r\n")
            yield changes.Change(change.path, before, after)

    def end_call(self, call: Call, text: str, line: Line, *, failed: bool) -> None:
        self.end_subagent(call.id, line)
        super().end_call(call, text, line, failed=failed)
        if self._todos:  # The list is set, even if a hook then fails the call.
            self.output.append(self._todos)
            self._todos = None
