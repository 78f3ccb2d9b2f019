"""A turn so far, built from its events. Only the parts that changed are rendered again."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import msgspec

from activecli import events
from activecli.cli._screen import prose
from activecli.integrations.notebook import _html
from activecli.results import ToolCall


class Transcript:
    def __init__(self) -> None:
        self.changed = True
        self._parts: dict[object, str | Callable[[], str]] = {}
        self._texts: dict[str, list[str]] = {}
        self._thoughts: dict[str, list[str]] = {}
        self._calls: dict[str, ToolCall] = {}
        self._states: dict[str, str] = {}
        self._asked: dict[str, str] = {}  # the id of the call, by that of its request
        self._ending = _html.small("working…")
        self._colour = _html.BLUE

    def take(self, event: events.Event) -> None:
        match event:
            case events.TextDeltaEvent(agent_id=None) | events.ThinkingDeltaEvent(agent_id=None):
                self._block(event.block_id, thought=isinstance(event, events.ThinkingDeltaEvent)).append(event.text)
            case events.TextEvent(agent_id=None) | events.ThinkingEvent(agent_id=None):
                self._block(event.block_id, thought=isinstance(event, events.ThinkingEvent))[:] = [event.text]
            case events.BlockDiscardedEvent():
                self._parts.pop(("block", event.block_id), None)
                self._texts.pop(event.block_id, None)
                self._thoughts.pop(event.block_id, None)
            case events.ToolCallEvent():
                self._call(_as_call(event), "running")
            case events.PermissionRequestEvent():
                self._asked[event.request_id] = event.id
                self._call(_as_call(event), "waiting")
            case events.RequestResolvedEvent() if event.request_id in self._asked:
                call = self._calls[self._asked.pop(event.request_id)]
                if self._states[call.id] == "waiting":
                    self._call(call, "running" if event.outcome == "approved" else "denied")
            case events.ToolResultEvent() if event.id in self._calls:
                call = msgspec.structs.replace(self._calls[event.id], output=event.text, is_error=event.is_error)
                self._call(call, "denied" if self._states[call.id] == "denied" else "")
            case events.PlanEvent():
                self.add(_html.folded("<b>Plan</b>", _html.markdown(event.text), opened=True))
            case events.RetryEvent():
                self.add(_html.small(f"retry {event.attempt}: {event.reason}"))
            case events.NoticeEvent():
                self.add(_html.small(f"{event.level}: {event.text}"))
            case events.ResultEvent(result=result):
                for call in result.denials:
                    self._call(self._calls.get(call.id, call), "denied")
                self.end(_html.ending_html(result), _html.AMBER if result.status == "interrupted" else _html.GREY)
            case events.TurnFailedEvent():
                self.end(_html.error_html(event.error), _html.RED)
            case _:
                return
        self.changed = True

    def add(self, html: str) -> None:
        self._parts[object()] = html
        self.changed = True

    def end(self, html: str, colour: str) -> None:
        self._ending, self._colour, self.changed = html, colour, True
        for key, state in self._states.items():
            if state in ("running", "waiting"):
                self._call(self._calls[key], "unfinished")

    def html(self, question_html: str = "") -> str:
        """With `question_html`, that stands in place of the last line."""
        self.changed = False
        rendered = {key: part if isinstance(part, str) else part() for key, part in self._parts.items()}
        self._parts.update(rendered)
        return _html.card(*rendered.values(), question_html or self._ending, colour=self._colour)

    def plain(self) -> str:
        return prose("\n\n".join("".join(pieces) for pieces in self._texts.values()))

    def _block(self, key: str, *, thought: bool) -> list[str]:
        pieces = (self._thoughts if thought else self._texts).setdefault(key, [])
        self._parts["block", key] = partial(_thought_html if thought else _text_html, pieces)
        return pieces

    def _call(self, call: ToolCall, state: str) -> None:
        self._calls[call.id], self._states[call.id] = call, state
        opened = state == "waiting" and call.kind == "edit"
        self._parts["call", call.id] = partial(_html.call_html, call, state, opened=opened)


def _as_call(event: events.ToolCallEvent | events.PermissionRequestEvent) -> ToolCall:
    names = "id", "name", "kind", "input", "command", "paths", "agent_id"
    return ToolCall(**{name: getattr(event, name) for name in names})


def _text_html(pieces: list[str]) -> str:
    return _html.markdown("".join(pieces))


def _thought_html(pieces: list[str]) -> str:
    return _html.folded("<i>Thinking</i>", _text_html(pieces))
