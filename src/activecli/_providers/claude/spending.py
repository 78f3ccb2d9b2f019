"""The layer of the adapter that reports tokens and cost after each model call.

Frames carry neither a call's cost nor a subagent's final token count, but `get_usage` gives the session's running
totals. It is asked only where the turn goes on, so a turn of one call sends nothing more: its result has the figures.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from activecli._providers.claude import frames
from activecli._providers.claude.control import ControlLayer
from activecli.adapter import Alarm, Json, Line, Setup, Spent, TurnEnded, as_object, as_objects, as_text
from activecli.results import Usage

_USAGE_HOOK = "activecli-usage"
# With a subscription the answer also has the account's quota, which the CLI may have to fetch first.
_LONGEST_HOLD = 0.5


class SpendingLayer(ControlLayer):
    def __init__(self, setup: Setup, environ: Mapping[str, str], options: Mapping[str, Any], *, fresh: bool) -> None:
        super().__init__(setup, environ, options)
        self.earlier: TurnEnded | None = None
        """The part of the running turn that has had a result already."""
        self._baseline: Json | None = {} if fresh else None  # The totals by model at the last result.
        self._reported = Usage()  # Since then.
        self._results = 0
        self._streams = True  # Whether frames show where a model call begins and ends.
        self._uncounted = False  # Whether a reply has come since the totals were last asked for.
        self._wants_tools = False  # Whether the reply that is streaming ends in tool calls.
        self._message = ""  # The id of the main agent's latest reply.
        self._held: set[str] = set()  # Calls of the hook that wait for the totals.
        self._is_slow = False  # Whether the totals once took too long, so that the CLI is not held up for them again.

    def start(self) -> None:
        super().start()
        self._streams = "--include-partial-messages" in self.launch.args
        if self._baseline is None:  # The totals of a resumed session include its earlier turns.
            self._ask(self._on_baseline)

    def own_hooks(self) -> dict[str, list[Json]]:
        hooks = super().own_hooks()
        for event in "PostToolBatch", "SubagentStart":
            hooks.setdefault(event, []).append({"hookCallbackIds": [_USAGE_HOOK]})
        return hooks

    def on_own_hook(self, request_id: str, hook: object, call: Json) -> bool:
        if hook != _USAGE_HOOK:
            return super().on_own_hook(request_id, hook, call)
        # The CLI waits for this hook before it calls the model again, so the totals are those of the calls so far.
        self._held.add(request_id)
        release = partial(self._release, request_id)
        answered = any(one.get("tool_name") == "StructuredOutput" for one in as_objects(call.get("tool_calls")))
        self._count(not answered, release)
        if self._is_slow:
            release()
        else:
            self.output.append(Alarm(_LONGEST_HOLD, partial(self._stop_holding, request_id)))
        return True

    def on_stream_event(self, frame: Json, line: Line) -> bool:
        event = as_object(frame.get("event"))
        if event.get("type") == "message_delta":
            self._uncounted, self._wants_tools = True, as_object(event.get("delta")).get("stop_reason") == "tool_use"
        elif event.get("type") == "message_stop" and self._wants_tools:
            self._wants_tools = False
            self._count(self.last_answer is None)  # Its tools may run for long, and it is to be reported before that.
        elif event.get("type") == "message_start" and self._uncounted:  # A hook or a cut-off reply kept the turn going.
            self._count(True)
        return super().on_stream_event(frame, line)

    def on_assistant(self, frame: Json, line: Line) -> bool:
        message = as_object(frame.get("message"))
        if not self._streams and not frame.get("parent_tool_use_id") and message.get("id") != self._message:
            if self._uncounted:
                self._count(False)
            self._message, self._uncounted = as_text(message.get("id")), True
        return super().on_assistant(frame, line)

    def on_user(self, frame: Json, line: Line) -> bool:
        if not self.findings.calls_hooks and ("tool_use_result" in frame or frames.agent_id(frame)):
            self._count(self.last_answer is None)
        return super().on_user(frame, line)

    def turn_usage(self, result: Json) -> Json:
        """Start counting afresh, and return the result with the turn's own figures by model."""
        totals, baseline = result.get("modelUsage"), self._baseline
        self._baseline = totals if isinstance(totals, dict) else None
        self._results += 1
        self._uncounted = False
        if "model_usage_since_last_result" in result or self._baseline is None or baseline is None:
            return result
        return {**result, "model_usage_since_last_result": frames.rise(baseline, self._baseline)}

    def report_ending(self, ended: TurnEnded) -> None:
        """Report the last model call of a turn, ahead of the turn's end."""
        if ended.usage.total_tokens and ended.usage.total_tokens != self._reported.total_tokens:
            self.output.append(Spent(usage=ended.usage, cost_usd=ended.cost_usd, model=ended.model, line=ended.line))
        self._reported = Usage()

    def other_model(self) -> str | None:
        """The model that answered, unless it is the session's. That one's name can end in an option, such as `[1m]`."""
        return None if self.answered_by in ("", (self.model or "").partition("[")[0]) else self.answered_by

    def forget_spending(self) -> None:
        self._baseline = {}

    def _ask(self, then: Callable[[Json], None]) -> None:
        # Without these two, the CLI reads all recent transcripts, and holds back an interrupt meanwhile.
        self.request("get_usage", then, skip_behaviors=True, detached=True)

    def _count(self, goes_on: bool, then: Callable[[], None] | None = None) -> None:
        self._uncounted = False
        self._ask(partial(self._on_totals, self._results, goes_on, then))

    def _on_baseline(self, response: Json) -> None:
        if self._baseline is None:
            self._baseline = _totals(response)

    def _on_totals(self, results: int, goes_on: bool, then: Callable[[], None] | None, response: Json) -> None:
        totals = _totals(response)
        if results == self._results and totals is not None and self._baseline is not None:
            figures = {"model_usage_since_last_result": frames.rise(self._baseline, totals)}
            usage, cost = frames.usage(figures), frames.cost(figures, None)
            if self.earlier:
                usage, cost = usage + self.earlier.usage, frames.added(cost, self.earlier.cost_usd)
            if usage.total_tokens and usage.total_tokens != self._reported.total_tokens:
                self._reported = usage
                self.output.append(Spent(usage=usage, cost_usd=cost, goes_on=goes_on, model=self.other_model()))
        if then:
            then()

    def _stop_holding(self, request_id: str) -> None:
        self._is_slow |= request_id in self._held
        self._release(request_id)

    def _release(self, request_id: str) -> None:
        if request_id in self._held:
            self._held.remove(request_id)
            self.respond(request_id, {})


def _totals(response: Json) -> Json | None:
    totals = as_object(as_object(response.get("response")).get("session")).get("model_usage")
    return totals if isinstance(totals, dict) else None
