"""A turn so far, built from its events. Only the parts that changed are rendered again."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import msgspec

from activecli import events
from activecli._command.latest import Latest
from activecli.cli._screen import prose
from activecli.integrations.notebook import _html
from activecli.integrations.notebook._status import Status
from activecli.integrations.notebook._tail import Tail
from activecli.results import ToolCall

_OUTPUT_KEPT = 4000  # characters of a result, once it has been rendered


class Transcript:
    def __init__(self, earlier: Latest) -> None:
        self.changed = True
        self._parts: dict[object, str | Callable[[], str]] = {}
        self._texts: dict[str, list[str]] = {}
        self._thoughts: dict[str, list[str]] = {}
        self._calls: dict[str, ToolCall] = {}
        self._states: dict[str, str] = {}
        self._asked: dict[str, str] = {}  # the id of the call, by that of its request
        self._tails: dict[str, Tail] = {}
        self._subagents: dict[str, str] = {}  # the description of each that is running
        self._compactions: dict[str | None, object] = {}  # the part of each that is running, by its agent
        self._status = Status(earlier)
        self._ending: str | None = None
        self._ending_has_cost = False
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
                self._begin_call(event, "running")
            case events.ToolOutputEvent() if self._states.get(event.id) in ("running", "waiting"):
                self._tails.setdefault(event.id, Tail()).add(event.text)
                self._call(self._calls[event.id], self._states[event.id])
            case events.LaggedEvent():
                for tail in self._tails.values():
                    tail.skip()
            case events.PermissionRequestEvent():
                self._asked[event.request_id] = event.id
                self._begin_call(event, "waiting")
            case events.RequestResolvedEvent() if event.request_id in self._asked:
                call = self._calls[self._asked.pop(event.request_id)]
                if self._states[call.id] == "waiting":
                    self._call(call, "running" if event.outcome == "approved" else "denied")
            case events.ToolResultEvent() if event.id in self._calls:
                self._end_call(event)
            case events.SubagentEvent():
                self._subagent(event)
            case events.CompactionEvent(stage="started"):
                self._parts[self._compactions.setdefault(event.agent_id, object())] = _compaction_html(
                    event.agent_id, "running"
                )
            case events.CompactionEvent():
                self._parts[self._compactions.pop(event.agent_id, object())] = _compaction_html(event.agent_id, "ended")
            case events.PlanEvent():
                self.add(_html.folded("<b>Plan</b>", _html.markdown(event.text), opened=True))
            case events.RetryEvent():
                self.add(_html.small(f"retry {event.attempt}: {event.reason}"))
            case events.ProviderChangedEvent():
                self._leave_unfinished()
                self._status.change_provider()
                self.add(_change_html(event))
            case events.NoticeEvent():
                self.add(_html.small(f"{event.level}: {event.text}"))
            case events.ResultEvent(result=result):
                for call in result.denials:
                    self._call(self._calls.get(call.id, call), "denied")
                self._ending_has_cost = result.cost_usd is not None
                self.end(_html.ending_html(result), _html.AMBER if result.status == "interrupted" else _html.GREY)
            case events.TurnFailedEvent():
                self.end(_html.failure_html(event.error), _html.RED)
            case _ if not self._status.take(event):
                return
        self.changed = True

    def add(self, html: str) -> None:
        self._parts[object()] = html
        self.changed = True

    def end(self, html: str, colour: str) -> None:
        self._ending, self._colour, self.changed = html, colour, True
        self._leave_unfinished()

    def _leave_unfinished(self) -> None:
        for key, state in self._states.items():
            if state in ("running", "waiting"):
                self._call(self._calls[key], "unfinished")
        for key, description in self._subagents.items():
            self._parts["subagent", key] = _subagent_html(description, "unfinished")
        for agent_id, part in self._compactions.items():
            self._parts[part] = _compaction_html(agent_id, "unfinished")
        self._subagents.clear()
        self._compactions.clear()

    def fold(self, call_id: str) -> None:
        """For a call that the question below shows in full."""
        self._parts["call", call_id] = partial(self._call_html, self._calls[call_id], "waiting", may_open=False)

    def html(self, question_html: str = "") -> str:
        """`question_html` comes last, so that it is next to the box in which it is answered."""
        self.changed = False
        rendered = {key: part if isinstance(part, str) else part() for key, part in self._parts.items()}
        self._parts.update(rendered)
        facts = self._status.facts(cost=not self._ending_has_cost)
        if self._ending is None and not question_html:
            facts.insert(0, "working…")
        status = _html.small(" · ".join(facts)) if facts else ""
        below = self._status.todos_html(), self._ending or "", status, question_html
        return _html.card(*rendered.values(), *below, colour=self._colour)

    def plain(self) -> str:
        return prose("\n\n".join("".join(pieces) for pieces in self._texts.values()))

    def _block(self, key: str, *, thought: bool) -> list[str]:
        pieces = (self._thoughts if thought else self._texts).setdefault(key, [])
        self._parts["block", key] = partial(_thought_html if thought else _text_html, pieces)
        return pieces

    def _begin_call(self, event: events.ToolCallEvent | events.PermissionRequestEvent, state: str) -> None:
        names = "id", "name", "kind", "input", "command", "paths", "agent_id"
        diff = event.diff or (self._calls[event.id].diff if event.id in self._calls else None)
        self._call(ToolCall(**{name: getattr(event, name) for name in names}, diff=diff), state)

    def _end_call(self, event: events.ToolResultEvent) -> None:
        if event.text:
            self._tails.pop(event.id, None)
        call = msgspec.structs.replace(self._calls[event.id], output=event.text, is_error=event.is_error)
        self._call(call, "denied" if self._states[call.id] == "denied" else "")
        self._calls[call.id] = msgspec.structs.replace(call, output=event.text[:_OUTPUT_KEPT])

    def _call(self, call: ToolCall, state: str) -> None:
        self._calls[call.id], self._states[call.id] = call, state
        self._parts["call", call.id] = partial(self._call_html, call, state)

    def _call_html(self, call: ToolCall, state: str, *, may_open: bool = True) -> str:
        """What is to be watched is not behind a fold, as each update of the view undoes a click on one."""
        diff, tail = call.diff, self._tails.get(call.id)
        short = diff is not None and diff.count("\n") <= _html.MOST_UNFOLDED and state != "denied" and not call.is_error
        opened = may_open and (short or (state == "waiting" and call.kind == "edit"))
        return _html.call_html(call, state, opened=opened) + (_html.block(str(tail)) if tail else "")

    def _subagent(self, event: events.SubagentEvent) -> None:
        key = event.subagent_id
        description = self._subagents.pop(key, "") or event.description
        if event.stage == "started":
            self._subagents[key] = description
        self._parts["subagent", key] = _subagent_html(description, "running" if key in self._subagents else "ended")


def _change_html(event: events.ProviderChangedEvent) -> str:
    title = f'<b style="color:{_html.AMBER}">Going on with {_html.text(event.provider, 80)}</b>'
    return f'<div style="margin:4px 0">{title} {_html.text(event.reason, 300)}</div>'


def _subagent_html(description: str, state: str) -> str:
    return f'<div style="margin:4px 0"><b>Subagent</b> {_html.text(description, 200)} <i>{state}</i></div>'


def _compaction_html(agent_id: str | None, state: str) -> str:
    whose = "" if agent_id is None else " <i>(subagent)</i>"
    return f'<div style="margin:4px 0"><b>Compaction</b> <i>{state}</i>{whose}</div>'


def _text_html(pieces: list[str]) -> str:
    return _html.markdown("".join(pieces))


def _thought_html(pieces: list[str]) -> str:
    return _html.folded("<i>Thinking</i>", _text_html(pieces))
