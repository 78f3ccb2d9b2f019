"""OpenTelemetry spans for turns and the work in them, named as the GenAI semantic conventions name them."""

from __future__ import annotations

from functools import partial
from time import time_ns
from typing import Any

from activecli import _checks, _wire
from activecli._command import tracing
from activecli.events import (
    CompactionEvent,
    ContextEvent,
    Event,
    FormEvent,
    PermissionRequestEvent,
    ProviderChangedEvent,
    RequestEvent,
    RequestResolvedEvent,
    RetryEvent,
    SubagentEvent,
    ToolCallEvent,
    ToolResultEvent,
    UsageEvent,
)
from activecli.integrations._extras import needs
from activecli.integrations._model_calls import COST, TOKENS, ModelCalls, figures
from activecli.results import Result, Usage

with needs("opentelemetry-api"):
    from opentelemetry import context, trace
    from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, TracerProvider

__all__ = ["instrument", "uninstrument"]

_VENDORS = {"claude": "anthropic", "codex": "openai", "gemini": "gcp.gemini"}
_MODEL_CALL = "gen_ai.client.inference.operation.details"


def instrument(
    tracer_provider: TracerProvider | None = None, *, capture_content: bool = False, chat_spans: bool = False
) -> None:
    """Trace every turn that begins from now on, in this process. A second call replaces the first.

    Args:
        tracer_provider: Where the spans go. The default is OpenTelemetry's global provider.
        capture_content: Whether spans hold prompts, answers, tool arguments and results, and the text of errors.
        chat_spans: Whether each model call is a span, which then has the tokens. By default it is an event on the
            turn's span.
    """
    _checks.boolean("capture_content", capture_content)
    _checks.boolean("chat_spans", chat_spans)
    tracer = trace.get_tracer("activecli", tracer_provider=tracer_provider)
    tracing.tracer = partial(_TurnTrace, tracer, capture_content, chat_spans)


def uninstrument() -> None:
    """Trace no further turns. Those that are running still end their spans."""
    tracing.tracer = None


class _TurnTrace:
    def __init__(self, tracer: Tracer, content: bool, chat_spans: bool, turn: tracing.Traced) -> None:
        spec, name = turn.spec, turn.spec.provider.name
        self._tracer, self._content, self._steered = tracer, content, turn.steered
        self._message, self._compacts, self._chat_spans = spec.message, spec.compact, chat_spans
        self._calls: dict[str, Span] = {}
        self._running: set[str] = set()
        self._requests: dict[str, tuple[str, str | None]] = {}
        self._denied: set[str] = set()
        self._saw_form: set[str] = set()  # the calls whose results may repeat what was filled in
        self._subagents: dict[str, Span] = {}
        self._compactions: dict[str | None, Span] = {}  # by the agent whose history it is
        self._model_calls = ModelCalls()
        self._agent, self._vendor, self._model = name, _VENDORS.get(name, name), spec.setup.model
        operation = "compact" if spec.compact else "invoke_agent"
        attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": self._vendor,
            "gen_ai.agent.name": name,
            "gen_ai.request.model": self._model,
            "gen_ai.output.type": None if spec.compact else "text" if spec.output is None else "json",
            "activecli.permissions": spec.setup.permissions and str(spec.setup.permissions),
            "activecli.origin": turn.origin,
        }
        if content and spec.setup.instructions:
            attributes["gen_ai.system_instructions"] = _json(_parts(spec.setup.instructions))
        # A turn that the agent takes by itself has no caller: the driver's context is that of some earlier one.
        parent = None if turn.origin == "user" else context.Context()
        self._span = tracer.start_span(f"{operation} {name}", parent, SpanKind.CLIENT, _known(attributes))
        self._reported_at = time_ns()
        # Handlers and Python tools run in copies of this context, so their own spans fall under the turn's.
        turn.context.run(context.attach, trace.set_span_in_context(self._span, parent))

    def note(self, event: Event) -> None:
        if isinstance(event, ToolCallEvent | PermissionRequestEvent):
            self._begin_call(event)
        if isinstance(event, RequestEvent):
            call = event.id if isinstance(event, PermissionRequestEvent) else None
            self._requests[event.request_id] = event.type, call
            self._span_of(call).add_event("activecli.request", {"type": event.type})
            if isinstance(event, FormEvent):  # No CLI says which call a form comes from.
                self._saw_form |= self._running
        elif isinstance(event, RequestResolvedEvent) and event.request_id in self._requests:
            kind, call = self._requests.pop(event.request_id)
            self._span_of(call).add_event("activecli.request_resolved", {"type": kind, "outcome": event.outcome})
            if call is not None and event.outcome == "denied":
                self._denied.add(call)
        elif isinstance(event, ToolResultEvent) and event.id in self._running:
            if self._content and event.id not in self._saw_form:
                self._calls[event.id].set_attribute("gen_ai.tool.call.result", event.text)
            self._end_call(event.id, "tool_error" if event.is_error else None)
        elif isinstance(event, RetryEvent):
            reason = event.reason if self._content else None
            details = {"attempt": event.attempt, "delay": event.delay, "reason": reason}
            self._span.add_event("activecli.retry", _known(details))
        elif isinstance(event, ProviderChangedEvent):
            self._note_fallback(event)
        elif isinstance(event, UsageEvent):
            self._note_usage(event.usage, event.cost_usd)
        elif isinstance(event, ContextEvent):
            sizes = {"activecli.context.used": event.used, "activecli.context.window": event.window}
            self._span.set_attributes(_known(sizes))
        elif isinstance(event, SubagentEvent):
            self._note_subagent(event)
        elif isinstance(event, CompactionEvent):
            self._note_compaction(event)

    def end(self, result: Result[Any], error: BaseException | None) -> None:
        self._denied.update(call.id for call in result.denials)
        self._end_unfinished()
        self._note_usage(result.usage, result.cost_usd)
        span, totals = self._span, figures(result.usage, result.cost_usd)
        if self._chat_spans:  # Many backends add up these attributes over all the spans of a trace.
            totals = {name.replace(TOKENS, "activecli.usage."): total for name, total in totals.items()}
        reason = "error" if error is not None else "stop" if result.status == "completed" else "interrupted"
        attributes = {
            "gen_ai.conversation.id": result.session_id,
            "gen_ai.response.model": result.model,
            "gen_ai.response.finish_reasons": [reason],
            **totals,
            "activecli.denials": len(result.denials),
        }
        if self._content and self._compacts:
            attributes["activecli.compaction.instructions"] = self._message or None
        elif self._content:
            said = [{"role": "user", "parts": _parts(text)} for text in (self._message, *self._steered) if text]
            answer = {"role": "assistant", "parts": _parts(result.text), "finish_reason": reason}
            attributes |= {"gen_ai.input.messages": _json(said), "gen_ai.output.messages": _json([answer])}
        span.set_attributes(_known(attributes))
        if error is not None:
            span.set_attribute("error.type", type(error).__name__)
            span.set_status(StatusCode.ERROR, str(error) if self._content else None)  # it can quote the agent
        span.end()

    def _end_unfinished(self) -> None:
        for call in list(self._running):
            self._end_call(call, "unfinished")
        for parts in self._compactions, self._subagents:
            for part in parts.values():
                part.set_attribute("activecli.unfinished", True)  # It is no error: a subagent may outlive its turn.
                part.end()
            parts.clear()

    def _note_fallback(self, event: ProviderChangedEvent) -> None:
        """From here on, the turn's span and its model calls name the provider that took over."""
        self._end_unfinished()
        self._calls.clear()  # The next CLI may use the same ids.
        details = {
            "from.agent": self._agent,
            "from.model": self._model,
            "to.agent": event.provider,
            "to.model": event._model,
            "error.type": None if event._cause is None else type(event._cause).__name__,
            "reason": event.reason if self._content else None,
        }
        self._span.add_event("activecli.provider_changed", _known(details))
        self._agent, self._model, self._reported_at = event.provider, event._model, time_ns()
        self._vendor = _VENDORS.get(event.provider, event.provider)
        self._span.update_name(f"invoke_agent {self._agent}")
        self._span.set_attributes({"gen_ai.provider.name": self._vendor, "gen_ai.agent.name": self._agent})

    def _note_usage(self, usage: Usage, cost_usd: float | None) -> None:
        if (used := self._model_calls.next(usage, cost_usd)) is None:
            return
        about = {"gen_ai.provider.name": self._vendor, "gen_ai.request.model": self._model}
        attributes = _known({"gen_ai.operation.name": "chat", **about, **used})
        if not self._chat_spans:
            self._span.add_event(_MODEL_CALL, attributes)
            return
        if COST in attributes:  # The turn keeps that name, so that a sum over spans counts the cost once.
            attributes["activecli.call.cost_usd"] = attributes.pop(COST)
        began, self._reported_at = self._reported_at, time_ns()
        name = f"chat {self._model}" if self._model else "chat"
        self._tracer.start_span(name, _under(self._span), SpanKind.CLIENT, attributes, start_time=began).end()

    def _note_subagent(self, event: SubagentEvent) -> None:
        if event.stage == "ended":
            if span := self._subagents.pop(event.subagent_id, None):
                span.end()
        elif event.subagent_id not in self._subagents:
            attributes = {
                "gen_ai.operation.name": "invoke_agent",
                "gen_ai.provider.name": self._vendor,
                "gen_ai.agent.name": "subagent",
                "gen_ai.agent.id": event.subagent_id,
                "gen_ai.agent.description": (event.description or None) if self._content else None,
            }
            starter = self._call_named(event, "tool_use_id") or self._calls.get(event.subagent_id)
            parent = starter or self._agent_of(event)
            self._subagents[event.subagent_id] = self._start("invoke_agent subagent", parent, attributes)

    def _note_compaction(self, event: CompactionEvent) -> None:
        if event.stage == "ended":
            if span := self._compactions.pop(event.agent_id, None):
                span.end()
        elif event.agent_id not in self._compactions:
            self._compactions[event.agent_id] = self._start("compaction", self._agent_of(event), {})

    def _start(self, name: str, parent: Span, attributes: dict[str, Any]) -> Span:
        return self._tracer.start_span(name, _under(parent), SpanKind.INTERNAL, _known(attributes))

    def _agent_of(self, event: Event) -> Span:
        """The span of the subagent that the event comes from, or else the turn's."""
        if event.agent_id is None:
            return self._span
        return self._subagents.get(event.agent_id) or self._call_named(event, "parent_tool_use_id") or self._span

    def _call_named(self, event: Event, field: str) -> Span | None:
        """Claude Code's frames say which call started a subagent."""
        return self._calls.get(_wire.as_text(_wire.as_object(event.raw).get(field)))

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
            self._calls[event.id] = self._start(f"execute_tool {event.name}", self._agent_of(event), attributes)
            self._running.add(event.id)
        if self._content and event.id in self._running:
            content = {"gen_ai.tool.call.arguments": _json(event.input), "activecli.tool.diff": event.diff}
            self._calls[event.id].set_attributes(_known(content))

    def _end_call(self, call: str, failure: str | None) -> None:
        self._running.remove(call)
        span = self._calls[call]
        if failure := "denied" if call in self._denied else failure:
            span.set_attribute("error.type", failure)
            span.set_status(StatusCode.ERROR)
        span.end()


def _under(span: Span) -> context.Context:
    return trace.set_span_in_context(span, context.Context())


def _known(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _parts(text: str) -> list[dict[str, str]]:
    return [{"type": "text", "content": text}]


def _json(value: object) -> str:
    return _wire.dumps(value).decode()
