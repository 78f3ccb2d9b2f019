"""OpenTelemetry spans for turns and tool calls, named as the GenAI semantic conventions name them."""

from __future__ import annotations

from functools import partial
from typing import Any

from activecli import _checks, _wire
from activecli._command import tracing
from activecli.events import (
    Event,
    PermissionRequestEvent,
    RequestEvent,
    RequestResolvedEvent,
    RetryEvent,
    ToolCallEvent,
    ToolResultEvent,
)
from activecli.integrations._extras import needs
from activecli.results import Result

with needs("opentelemetry-api"):
    from opentelemetry import context, trace
    from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, TracerProvider

__all__ = ["instrument", "uninstrument"]

_VENDORS = {"claude": "anthropic", "codex": "openai", "gemini": "gcp.gemini"}


def instrument(tracer_provider: TracerProvider | None = None, *, capture_content: bool = False) -> None:
    """Trace every turn that begins from now on, in this process. A second call replaces the first.

    Only with `capture_content` do spans hold prompts, answers, tool arguments and results, and the text of errors.
    """
    _checks.boolean("capture_content", capture_content)
    tracer = trace.get_tracer("activecli", tracer_provider=tracer_provider)
    tracing.tracer = partial(_TurnTrace, tracer, capture_content)


def uninstrument() -> None:
    """Trace no further turns. Those that are running still end their spans."""
    tracing.tracer = None


class _TurnTrace:
    def __init__(self, tracer: Tracer, content: bool, turn: tracing.Traced) -> None:
        spec, name = turn.spec, turn.spec.provider.name
        self._tracer, self._content, self._steered = tracer, content, turn.steered
        self._message = spec.message
        self._calls: dict[str, Span] = {}
        self._running: set[str] = set()
        self._requests: dict[str, tuple[str, str | None]] = {}
        self._denied: set[str] = set()
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.provider.name": _VENDORS.get(name, name),
            "gen_ai.agent.name": name,
            "gen_ai.request.model": spec.setup.model,
            "gen_ai.output.type": "text" if spec.output is None else "json",
            "activecli.permissions": spec.setup.permissions and str(spec.setup.permissions),
            "activecli.origin": turn.origin,
        }
        if content and spec.setup.instructions:
            attributes["gen_ai.system_instructions"] = _json(_parts(spec.setup.instructions))
        # A turn that the agent takes by itself has no caller: the driver's context is that of some earlier one.
        parent = None if turn.origin == "user" else context.Context()
        self._span = tracer.start_span(f"invoke_agent {name}", parent, SpanKind.CLIENT, _known(attributes))
        # Handlers and Python tools run in copies of this context, so their own spans fall under the turn's.
        turn.context.run(context.attach, trace.set_span_in_context(self._span, parent))

    def note(self, event: Event) -> None:
        if isinstance(event, ToolCallEvent | PermissionRequestEvent):
            self._begin_call(event)
        if isinstance(event, RequestEvent):
            call = event.id if isinstance(event, PermissionRequestEvent) else None
            self._requests[event.request_id] = event.type, call
            self._span_of(call).add_event("activecli.request", {"type": event.type})
        elif isinstance(event, RequestResolvedEvent) and event.request_id in self._requests:
            kind, call = self._requests.pop(event.request_id)
            self._span_of(call).add_event("activecli.request_resolved", {"type": kind, "outcome": event.outcome})
            if call is not None and event.outcome == "denied":
                self._denied.add(call)
        elif isinstance(event, ToolResultEvent) and event.id in self._running:
            if self._content:
                self._calls[event.id].set_attribute("gen_ai.tool.call.result", event.text)
            self._end_call(event.id, "tool_error" if event.is_error else None)
        elif isinstance(event, RetryEvent):
            reason = event.reason if self._content else None
            details = {"attempt": event.attempt, "delay": event.delay, "reason": reason}
            self._span.add_event("activecli.retry", _known(details))

    def end(self, result: Result[Any], error: BaseException | None) -> None:
        self._denied.update(call.id for call in result.denials)
        for call in list(self._running):
            self._end_call(call, "unfinished")
        span, usage = self._span, result.usage
        reason = "error" if error is not None else "stop" if result.status == "completed" else "interrupted"
        inputs = usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens
        counted = [count for count in inputs if count is not None]
        attributes = {
            "gen_ai.conversation.id": result.session_id,
            "gen_ai.response.model": result.model,
            "gen_ai.response.finish_reasons": [reason],
            "gen_ai.usage.input_tokens": sum(counted) if counted else None,  # the conventions count cached ones in
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
            "activecli.cost_usd": result.cost_usd,
            "activecli.denials": len(result.denials),
        }
        if self._content:
            said = [{"role": "user", "parts": _parts(text)} for text in (self._message, *self._steered) if text]
            answer = {"role": "assistant", "parts": _parts(result.text), "finish_reason": reason}
            attributes |= {"gen_ai.input.messages": _json(said), "gen_ai.output.messages": _json([answer])}
        span.set_attributes(_known(attributes))
        if error is not None:
            span.set_attribute("error.type", type(error).__name__)
            span.set_status(StatusCode.ERROR, str(error) if self._content else None)  # it can quote the agent
        span.end()

    def _span_of(self, call: str | None) -> Span:
        return self._calls[call] if call is not None and call in self._running else self._span

    def _begin_call(self, event: ToolCallEvent | PermissionRequestEvent) -> None:
        if event.id not in self._calls:
            attributes = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": event.name,
                "gen_ai.tool.call.id": event.id,
                "activecli.tool.kind": event.kind,
                "activecli.agent_id": event.agent_id,
            }
            # Only Claude Code says which call started a subagent.
            starter = _wire.as_text(_wire.as_object(event.raw).get("parent_tool_use_id")) if event.agent_id else ""
            parent = trace.set_span_in_context(self._calls.get(starter, self._span), context.Context())
            name = f"execute_tool {event.name}"
            self._calls[event.id] = self._tracer.start_span(name, parent, SpanKind.INTERNAL, _known(attributes))
            self._running.add(event.id)
        if self._content and event.id in self._running:
            self._calls[event.id].set_attribute("gen_ai.tool.call.arguments", _json(event.input))

    def _end_call(self, call: str, failure: str | None) -> None:
        self._running.remove(call)
        span = self._calls[call]
        if failure := "denied" if call in self._denied else failure:
            span.set_attribute("error.type", failure)
            span.set_status(StatusCode.ERROR)
        span.end()


def _known(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _parts(text: str) -> list[dict[str, str]]:
    return [{"type": "text", "content": text}]


def _json(value: object) -> str:
    return _wire.dumps(value).decode()
