"""The second layer of the adapter for OpenCode 2: what a turn's events say, as text, tool calls and usage.

A subagent is a session of its own, whose id is the `agent_id` of its events.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from activecli._providers.acp import reports
from activecli._providers.acp.opencode.messages import usage_of
from activecli._providers.acp.opencode.v2 import frames
from activecli._providers.acp.opencode.v2.server import ServerLayer
from activecli.adapter import Abort, Json, Line, Setup, Spent, as_float, as_int, as_object, as_text
from activecli.errors import _SHORT_WAIT, RateLimitError
from activecli.events import (
    BlockDiscardedEvent,
    ContextEvent,
    LaggedEvent,
    RetryEvent,
    TodoEvent,
    ToolCallEvent,
    ToolOutputEvent,
    ToolResultEvent,
)
from activecli.results import Usage


class _Key(NamedTuple):
    session: str
    thinking: bool
    ordinal: object


class Call:
    def __init__(self, call_id: str, tool: str, agent_id: str | None) -> None:
        self.id, self.tool, self.agent_id = call_id, tool, agent_id
        self.input: Json | None = None
        """`None` until it is whole."""
        self.diff: str | None = None
        self.announced = False
        self.approved = False
        """Whether a handler has approved it. OpenCode can ask about one call several times."""
        self.passes: Counter[str] = Counter()
        """The tools that were approved before they ran, and so are not asked about when they ask for themselves."""
        self.subagent = ""
        self.waiting: list[Callable[[], object]] = []
        """The plugin's questions about it that have overtaken its input."""


class Step:
    """One call of a model."""

    def __init__(self, about: Json) -> None:
        self.model = frames.model_name(about.get("model"), variant=False)
        self.told: dict[_Key, str] = {}
        """The text that has been put out in whole blocks."""
        self.texts: dict[_Key, str] = {}
        """What of it can be an answer."""
        self.blocks: list[str] = []
        self.finish = ""
        self.has_tools = False


class Tally:
    """What one turn has come to."""

    def __init__(self) -> None:
        self.steps: dict[str, Step] = {}
        """The latest of each session."""
        self.calls: dict[str, Call] = {}
        """Those that have not ended."""
        self.children: set[str] = set()
        self.denied: list[str] = []
        self.model_calls = 0
        self.used: Usage | None = None
        self.cost: float | None = 0.0


class ContentLayer(ServerLayer):
    counts_calls = True
    delta_mark = b'.delta"'

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.tally = Tally()
        self.in_turn = False
        self.models: dict[str, Json] = {}
        """What OpenCode lists about each model, by `provider/model`."""

    def is_ours(self, session: object) -> bool:
        return self.in_turn and bool(session) and (session == self.session_id or session in self.tally.children)

    def agent_id(self, session: str) -> str | None:
        return None if session == self.session_id else session

    def call_of(self, session: str, own_id: object, tool: str = "") -> Call:
        """Some models number their calls, and so use the same id in each session."""
        call_id = as_text(own_id) if session == self.session_id else f"{session}:{as_text(own_id)}"
        if call_id not in self.tally.calls:
            self.tally.calls[call_id] = Call(call_id, tool, self.agent_id(session))
        call = self.tally.calls[call_id]
        call.tool = call.tool or tool
        return call

    def fields(self, tool: str, given: Json | None) -> dict[str, Any]:
        return frames.call_fields(tool, given or {}, self.setup.working_dir, self.setup.tools)

    def on_event(self, kind: str, about: Json, line: Line) -> bool:
        session = as_text(about.get("sessionID"))
        if kind == "session.created" and self.is_ours(about.get("parentID")):
            self.tally.children.add(session)
            self.start_subagent(session, as_text(about.get("title")), line)
        elif (take := _TAKERS.get(kind)) is None:
            return super().on_event(kind, about, line)
        elif self.is_ours(session):
            take(self, session, about, line)
        return True

    # Text

    def _on_delta(self, session: str, about: Json, line: Line | None, thinking: bool = False) -> None:
        key, text = _Key(session, thinking, about.get("ordinal")), as_text(about.get("delta"))
        is_new = key not in self.blocks
        if is_new and text:
            self._end_blocks(session)
        self.delta(key, text, line, thinking=thinking, agent_id=self.agent_id(session))
        if is_new and text:
            self._step_of(session).blocks.append(self.blocks[key].id)

    def _on_text(self, session: str, about: Json, line: Line, thinking: bool = False) -> None:
        key, step = _Key(session, thinking, about.get("ordinal")), self._step_of(session)
        rest = as_text(about.get("text")).removeprefix(step.told.get(key, ""))
        if key not in self.blocks:
            self._on_delta(session, {**about, "delta": rest}, line, thinking)
        self._end_block(key, rest, line)
        if frames.is_commentary(about):
            step.texts.pop(key, None)

    def _end_block(self, key: _Key, text: str, line: Line | None) -> None:
        step = self._step_of(key.session)
        self.finish_block(key, text, line, thinking=key.thinking, agent_id=self.agent_id(key.session))
        step.told[key] = step.told.get(key, "") + text
        if not key.thinking:
            step.texts[key] = step.texts.get(key, "") + text

    def _end_blocks(self, session: str | None) -> None:
        """With some APIs OpenCode ends a block only with the reply, after whatever has followed it."""
        for key, block in list(self.blocks.items()):
            if isinstance(key, _Key) and session in (None, key.session):
                self._end_block(key, block.text(), None)

    def finish_blocks(self) -> None:
        self._end_blocks(None)

    def _step_of(self, session: str) -> Step:
        return self.tally.steps.setdefault(session, Step({}))

    def withdraw(self, session: str) -> None:
        """Take back the text of a reply that broke off."""
        step, agent_id = self._step_of(session), self.agent_id(session)
        for key in [key for key, block in self.blocks.items() if block.id in step.blocks]:
            del self.blocks[key]
        self.output += (BlockDiscardedEvent(block_id=block_id, agent_id=agent_id) for block_id in step.blocks)
        step.blocks, step.texts, step.told = [], {}, {}

    def answer_so_far(self) -> str:
        step = self.tally.steps.get(self.session_id or "")
        return "" if step is None or step.has_tools else "".join(step.texts.values())

    # Tools

    def _on_call_begun(self, session: str, about: Json, line: Line) -> None:
        self.call_of(session, about.get("id"), as_text(about.get("name")))

    def _on_called(self, session: str, about: Json, line: Line) -> None:
        call = self.call_of(session, about.get("id"))
        call.input = as_object(about.get("input"))
        self._end_blocks(session)
        if step := self.tally.steps.get(session):
            step.texts.clear()
            step.has_tools |= not about.get("executed")  # The API runs some within the reply, as it may a search.
        if frames.KINDS.get(call.tool) != "edit":  # An edit's diff comes with its request.
            self.announce(call, line)
        while call.waiting:
            call.waiting.pop(0)()

    def announce(self, call: Call, line: Line | None) -> None:
        if not call.announced:
            call.announced, fields = True, self.fields(call.tool, call.input)
            self.output.append(ToolCallEvent(id=call.id, diff=call.diff, agent_id=call.agent_id, _line=line, **fields))

    def _on_progress(self, session: str, about: Json, line: Line) -> None:
        call, child = self.call_of(session, about.get("id")), as_object(about.get("metadata")).get("sessionID")
        if call.tool == "subagent" and isinstance(child, str):  # It may be one of an earlier turn.
            call.subagent = child
            self.tally.children.add(child)
            self.start_subagent(child, as_text((call.input or {}).get("description")), line)

    def _on_output(self, session: str, about: Json, line: Line) -> None:
        call = self.call_of(session, about.get("id"))
        if about.get("skipped"):
            self.output.append(LaggedEvent(missed=1))
        if text := as_text(about.get("text")):
            self.output.append(ToolOutputEvent(id=call.id, text=text, agent_id=call.agent_id))

    def _on_result(self, session: str, about: Json, line: Line) -> None:
        call = self.call_of(session, about.get("id"))
        text, failed = frames.outcome(about)
        if as_object(about.get("error")).get("type") == "permission.rejected" and not call.approved:
            self.note_rejected(call)
        self.end_call(call, text, line, failed=failed)
        if call.tool == "todowrite" and not failed:
            items = reports.todos(as_object(about.get("metadata")).get("todos"))
            self.output.append(TodoEvent(items=items, agent_id=call.agent_id, _line=line))

    def note_rejected(self, call: Call) -> None:
        """A call has ended for lack of a permission."""

    def end_call(self, call: Call, text: str, line: Line | None, *, failed: bool) -> None:
        self.announce(call, line)
        self.end_subagent(call.subagent, line)
        self.output.append(ToolResultEvent(id=call.id, text=text, is_error=failed, agent_id=call.agent_id, _line=line))
        del self.tally.calls[call.id]

    # Model calls

    def _on_step_begun(self, session: str, about: Json, line: Line) -> None:
        self.tally.steps[session] = Step(about)

    def _on_step_ended(self, session: str, about: Json, line: Line) -> None:
        step = self._step_of(session)
        step.finish = as_text(about.get("finish"))
        if frames.breaks_off(as_object(about.get("error"))):
            self.withdraw(session)
        if not about.get("tokens"):
            return
        spent = self.spend(about, step.model, line)
        if session == self.session_id:
            self.tally.model_calls += 1
            spent.calls, spent.goes_on = self.tally.model_calls, step.has_tools and not about.get("error")
            if used := usage_of(as_object(about.get("tokens"))).total_tokens:
                self.output.append(ContextEvent(used=used, window=self.window(step.model), _line=line))

    def spend(self, about: Json, model: str, line: Line) -> Spent:
        tally, usage, cost = self.tally, usage_of(as_object(about.get("tokens"))), as_float(about.get("cost"))
        tally.used = usage if tally.used is None else tally.used + usage
        is_known = tally.cost is not None and (cost or frames.has_prices(self.models.get(model, {})))
        tally.cost = (tally.cost or 0.0) + (cost or 0.0) if is_known else None
        self.output.append(
            spent := Spent(usage=tally.used, cost_usd=tally.cost, goes_on=True, model=self.answered_by(), line=line)
        )
        return spent

    def window(self, model: str) -> int | None:
        return as_int(as_object(self.models.get(model, {}).get("limit")).get("context")) or None

    def answered_by(self) -> str | None:
        """The model, if it is not the session's: a command can name its own, and so can a plugin."""
        step = self.tally.steps.get(self.session_id or "")
        return step.model or None if step and step.model != (self.model or "").partition("#")[0] else None

    def _on_retry(self, session: str, about: Json, line: Line) -> None:
        self.withdraw(session)
        error = frames.failure(as_object(about.get("error")))
        delay = max((as_float(about.get("at")) or 0) - (as_float(about.get("created")) or 0), 0) / 1000
        # OpenCode's own waits are short, but it obeys any that the API names.
        if delay > _SHORT_WAIT or (isinstance(error, RateLimitError) and not error.retryable):
            self.output.append(Abort(error))
        else:
            attempt, agent_id = max((as_int(about.get("attempt")) or 0) - 1, 1), self.agent_id(session)
            self.output.append(
                RetryEvent(
                    attempt=attempt, reason=error.args[0], delay=delay, agent_id=agent_id, _cause=error, _line=line
                )
            )


_TAKERS: dict[str, Callable[[ContentLayer, str, Json, Line], None]] = {
    "session.text.delta": ContentLayer._on_delta,
    "session.text.ended": ContentLayer._on_text,
    "session.reasoning.delta": lambda layer, *event: layer._on_delta(*event, thinking=True),
    "session.reasoning.ended": lambda layer, *event: layer._on_text(*event, thinking=True),
    "session.tool.input.started": ContentLayer._on_call_begun,
    "session.tool.called": ContentLayer._on_called,
    "session.tool.progress": ContentLayer._on_progress,
    "session.tool.success": ContentLayer._on_result,
    "session.tool.failed": ContentLayer._on_result,
    "activecli.output": ContentLayer._on_output,
    "session.step.started": ContentLayer._on_step_begun,
    "session.step.ended": ContentLayer._on_step_ended,
    "session.step.failed": ContentLayer._on_step_ended,
    "session.retry.scheduled": ContentLayer._on_retry,
}
