"""Spans, as OpenTelemetry's own SDK exports them."""

import json
import subprocess
import sys
import threading

import pytest
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.trace import SpanKind, StatusCode

from activecli import AsyncCommand, Claude, Codex, Command, PermissionRequestEvent, RetryPolicy, TurnFailedError, Usage
from activecli.integrations._model_calls import ModelCalls
from activecli.integrations.otel import instrument, uninstrument
from activecli.testing import call, fail, form, run, say, subagent, tool, usage_limit, write
from tests.cli.test_cli import installed
from tests.support import ROOT

CONVENTIONS = {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI_")}


class Traces:
    def __init__(self):
        self._exporter = InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.span = self.provider.get_tracer("test").start_as_current_span

    def named(self, start=""):
        return [span for span in self._exporter.get_finished_spans() if span.name.startswith(start)]


@pytest.fixture
def traces():
    traces = Traces()
    instrument(traces.provider)
    yield traces
    uninstrument()
    used = {name for span in traces.named() for name in span.attributes if name.startswith("gen_ai.")}
    assert used <= CONVENTIONS


async def test_each_turn_is_under_its_own_caller_and_holds_no_content(traces, agent_script, project):
    def lookup() -> str:
        """Look it up."""
        with traces.span("database"):
            return "private"

    agent_script.add(tool("lookup"), write("private.txt", "private"), say("private"))
    options = {"model": "sonnet", "permissions": "ask-before-edit", "instructions": "private", "tools": [lookup]}
    async with AsyncCommand.open(agent_script.provider(), working_dir=project, **options) as command:
        with traces.span("first"):
            result = await command.ask("private")
            with traces.span("after"):
                pass
        with traces.span("second"):
            await command.ask("private")

    first, second = traces.named("invoke_agent claude")
    (caller,), (refused,) = traces.named("first"), traces.named("execute_tool Write")
    assert first.parent == traces.named("after")[0].parent == caller.context
    assert second.parent == traces.named("second")[0].context
    assert [span.parent for span in traces.named(("execute_tool", "database"))] == [first.context] * 3
    assert (first.kind, first.status.status_code) == (SpanKind.CLIENT, StatusCode.UNSET)
    expected = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": "sonnet",
        "gen_ai.conversation.id": result.session_id,
        "gen_ai.usage.input_tokens": 300,
        "gen_ai.usage.output_tokens": 30,
        "gen_ai.response.finish_reasons": ("stop",),
        "activecli.cost_usd": result.cost_usd,
        "activecli.permissions": "ask-before-edit",
    }
    assert {name: first.attributes[name] for name in expected} == expected
    assert refused.attributes["error.type"] == "denied"
    assert [event.attributes.get("outcome") for event in refused.events] == [None, "denied"]
    assert "private" not in "".join(span.to_json() for span in traces.named())


def test_content_is_recorded_when_asked_for(traces, agent_script, project):
    instrument(traces.provider, capture_content=True)
    agent_script.add(run("echo heron"), say("A bird."))
    with Command.open(agent_script.provider(), working_dir=project, instructions="Be brief") as command:
        command.ask("What is it?")
        uninstrument()
        command.ask("Untraced")
    used, turn = (span.attributes for span in traces.named())
    assert json.loads(used["gen_ai.tool.call.arguments"])["command"] == "echo heron"
    assert used["gen_ai.tool.call.result"].strip() == "heron"
    assert json.loads(turn["gen_ai.system_instructions"]) == [{"type": "text", "content": "Be brief"}]
    assert json.loads(turn["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "What is it?"}]}
    ]
    assert json.loads(turn["gen_ai.output.messages"])[0]["parts"][0]["content"] == "A bird."


def test_failed_and_interrupted_turns_end_all_their_spans(traces, agent_script, project):
    agent_script.add(fail(500, "private"), fail(500, "private"), write("a.txt", "a"))
    retry = RetryPolicy(max_attempts=2, initial_backoff=0.01)
    with Command.open(agent_script.provider(), working_dir=project, retry=retry) as command:
        with pytest.raises(TurnFailedError):
            command.ask("Fail")
        with command.send("Write") as turn:
            next(event for event in turn if isinstance(event, PermissionRequestEvent))
    failed, unfinished, interrupted = traces.named()
    assert (failed.status.status_code, failed.attributes["error.type"]) == (StatusCode.ERROR, "TurnFailedError")
    assert [event.name for event in failed.events] == ["activecli.retry"]
    assert "private" not in failed.to_json()
    assert unfinished.status.status_code is StatusCode.ERROR
    assert interrupted.attributes["gen_ai.response.finish_reasons"] == ("interrupted",)
    assert interrupted.status.status_code is StatusCode.UNSET


def test_a_subagent_is_under_its_call_and_the_agents_own_turn_has_no_parent(traces, agent_script, real_cli, project):
    answered = threading.Event()
    delegate = call("Agent", description="job", prompt="SUBTASK", subagent_type="general-purpose")

    def reply(request):
        if "delegate this" not in request.transcript:
            return say("done") if request.tool_results and answered.wait(30) else run("echo hi")
        if "delegate this" in request.text:
            return delegate
        return say("launched") if subagent_ran.wait(30) else fail(500)

    def on_event(event):
        if event.type == "tool_result" and event.agent_id:
            subagent_ran.set()

    subagent_ran, agent_script.default = threading.Event(), reply
    provider = agent_script.provider(Claude(binary=real_cli("claude")))
    with (
        traces.span("caller"),
        Command.open(provider, working_dir=project, background=True, on_event=on_event) as command,
    ):
        command.ask("delegate this")
        answered.set()
        assert command.wait_idle(30)
    (used,), (child,) = traces.named("execute_tool Bash"), traces.named("invoke_agent subagent")
    assert (used.parent, child.parent) == (child.context, traces.named("execute_tool Agent")[0].context)
    assert (child.attributes["activecli.unfinished"], child.status.status_code) == (True, StatusCode.UNSET)
    turns = [(span.attributes["activecli.origin"], span.parent) for span in traces.named("invoke_agent claude")]
    assert turns == [("user", traces.named("caller")[0].context), ("agent", None)]


def test_a_broken_span_processor_does_not_fail_the_turn(traces, agent_script, project, caplog):
    class Broken(SpanProcessor):
        def on_end(self, span):
            raise RuntimeError("broken")

    traces.provider.add_span_processor(Broken())
    agent_script.add(run("echo hi"), say("Fine."))
    with Command.open(agent_script.provider(), working_dir=project) as command:
        assert command.ask("Go").text == "Fine."
    assert "broken" in caplog.text


def test_example_runs(agent_script, project, tmp_path):
    example = ROOT / "examples" / "tracing.py"
    env = installed(tmp_path / "bin", agent_script.provider())
    done = subprocess.run([sys.executable, example], cwd=project, env=env, capture_output=True, text=True, check=True)
    assert '"name": "invoke_agent claude"' in done.stdout


MODEL_CALL = "gen_ai.client.inference.operation.details"


def total(holders, name):
    return sum(holder.attributes.get(name, 0) for holder in holders)


@pytest.mark.thorough
def test_model_calls_add_up_to_their_turn(traces, provider, agent_script, project):
    agent_script.add(run("echo one"), run("echo two"), say("Done."))
    with Command.open(provider, working_dir=project, on_permission=lambda request: request.approve()) as command:
        command.ask("Go")
    (turn,) = traces.named("invoke_agent")
    calls = [event for event in turn.events if event.name == MODEL_CALL]
    counts = [[call.attributes[f"gen_ai.usage.{side}_tokens"] for side in ("input", "output")] for call in calls]
    assert counts == [[100, 10]] * 3
    assert total(traces.named(), "gen_ai.usage.input_tokens") == 300
    assert total(calls, "activecli.cost_usd") == pytest.approx(turn.attributes.get("activecli.cost_usd", 0))
    assert 100 <= turn.attributes["activecli.context.used"] < turn.attributes["activecli.context.window"]


def test_with_chat_spans_a_sum_over_spans_still_counts_all_once(traces, agent_script, project):
    instrument(traces.provider, chat_spans=True)
    agent_script.add(run("echo one"), say("Done."))
    with Command.open(agent_script.provider(), working_dir=project, model="sonnet") as command:
        result = command.ask("Go")
    (turn,), calls = traces.named("invoke_agent"), traces.named("chat sonnet")
    assert [(call.parent, call.attributes["gen_ai.usage.output_tokens"]) for call in calls] == [(turn.context, 10)] * 2
    assert total(traces.named(), "gen_ai.usage.input_tokens") == turn.attributes["activecli.usage.input_tokens"] == 200
    assert total(traces.named(), "activecli.cost_usd") == result.cost_usd
    assert total(calls, "activecli.call.cost_usd") == pytest.approx(result.cost_usd)
    assert MODEL_CALL not in [event.name for event in turn.events]


def test_a_call_is_the_rise_in_the_totals_and_never_bears_the_cost_of_others():
    calls, name = ModelCalls(), "gen_ai.usage.output_tokens"
    totals = (10, None), (10, None), (8, None), (25, 3.0), (30, 4.0)
    assert [calls.next(Usage(output_tokens=tokens), cost) for tokens, cost in totals] == [
        {name: 10},
        None,
        None,
        {name: 15},
        {name: 5, "activecli.cost_usd": 1.0},
    ]


@pytest.mark.parametrize("content", [False, True])
def test_diffs_are_content_a_compaction_is_no_prompt_and_form_values_stay_out(
    traces, content, claude, agent_script, project
):
    instrument(traces.provider, capture_content=content)
    schema = {"type": "object", "properties": {"password": {"type": "string"}}}
    agent_script.add(write(project / "a.txt", "private\n"), form("private", schema), say("Done."))
    handlers = {"on_permission": lambda ask: ask.approve(), "on_form": lambda ask: ask.submit({"password": "hunter2"})}
    with Command.open(claude, working_dir=project, mcp_servers=agent_script.mcp_servers, **handlers) as command:
        command.mcp_status(wait=60)
        assert "hunter2" in command.ask("Go").tool_calls[-1].output
        result = command.compact("private")

    exported = "".join(span.to_json() for span in traces.named())
    assert ("hunter2" in exported, "private" in exported) == (False, content)
    assert ("+private" in traces.named("execute_tool Write")[0].attributes.get("activecli.tool.diff", "")) == content
    (turn,), (compact,), (compaction,) = map(traces.named, ("invoke_agent", "compact claude", "compaction"))
    assert {"type": "form", "outcome": "answered"} in [dict(event.attributes) for event in turn.events]
    assert compaction.parent == compact.context
    assert not {"gen_ai.input.messages", "gen_ai.output.messages"} & compact.attributes.keys()
    assert compact.attributes.get("activecli.compaction.instructions") == ("private" if content else None)
    assert compact.attributes["gen_ai.usage.output_tokens"] == result.usage.output_tokens == 10


@pytest.mark.thorough("claude", "codex", "gemini", "opencode")
def test_a_subagent_has_a_span_without_its_description(traces, provider, agent_script, project):
    if not provider.capabilities.subagents:
        pytest.skip("this CLI does not announce subagents")
    agent_script.add(subagent("count-the-files", "private"))
    with Command.open(provider, working_dir=project, on_permission=lambda request: request.approve()) as command:
        command.ask("Go")
    (span,) = traces.named("invoke_agent subagent")
    assert span.context.trace_id == traces.named(f"invoke_agent {provider.name}")[0].context.trace_id
    assert span.attributes["gen_ai.agent.id"]
    assert "private" not in span.to_json()


@pytest.mark.parametrize("name", ["claude", pytest.param("codex", marks=pytest.mark.thorough)])
def test_a_fallback_is_recorded_and_the_turn_says_who_answered(name, traces, agent_script, project, request):
    first = spare = agent_script.provider()
    model, vendor = ("haiku", "anthropic") if name == "claude" else ("gpt-6-sol", "openai")
    if name == "codex":
        spare = agent_script.provider(Codex(binary=request.getfixturevalue("real_cli")(name)))
    agent_script.add(run("echo hi"), usage_limit(), say("Done."))
    options = {"model": "sonnet", "allow": ["echo *"], "fallback": [(spare, model)]}
    instrument(traces.provider, chat_spans=True)
    with Command.open(first, working_dir=project, **options) as command:
        result = command.ask("Go")

    [turn] = traces.named("invoke_agent")
    names = "provider.name", "agent.name", "request.model", "response.model"
    assert [turn.attributes[f"gen_ai.{one}"] for one in names] == [vendor, name, "sonnet", result.model]
    assert (turn.name, model in result.model) == (f"invoke_agent {name}", True)
    [change] = [dict(event.attributes) for event in turn.events if event.name == "activecli.provider_changed"]
    before, after = {"from.agent": "claude", "from.model": "sonnet"}, {"to.agent": name, "to.model": model}
    assert change == {**before, **after, "error.type": "RateLimitError"}
    calls = [(span.name, span.attributes["gen_ai.provider.name"]) for span in traces.named("chat")]
    assert calls == [("chat sonnet", "anthropic"), (f"chat {model}", vendor)]
