"""A result is true on the real Codex, whatever its model and the user's hooks do."""

import json
import time
from dataclasses import dataclass, replace

import pytest

from activecli import (
    BlockDiscardedEvent,
    Command,
    MaxTurnsError,
    NoticeEvent,
    QuestionEvent,
    RateLimitError,
    RetryEvent,
    RetryPolicy,
    TextEvent,
    TurnFailedError,
    UnknownEvent,
    UnsupportedError,
    UsageEvent,
)
from activecli.testing import (
    _dialects,
    break_stream,
    call,
    commentary,
    cut_off,
    empty,
    fail,
    fill_context,
    hang,
    rate_limit,
    refuse,
    run,
    say,
    tool,
    usage_limit,
)
from tests.support import codex
from tests.support.agents import of_type
from tests.support.codex import put, spawn

user = codex.user
thorough = pytest.mark.thorough
dialect = _dialects.dialect_of("codex")
both_kinds_of_model = pytest.mark.parametrize("model", [None, pytest.param("gpt-5.5", marks=thorough)])

DRAFT = '```json\n{"value": 3}\n```'
ASKING = call("request_user_input_async", questions=[{"title": "Which colour?", "options": ["Red", "Blue"]}])


@dataclass
class Sum:
    value: int


@pytest.fixture
def rewrite(monkeypatch):
    """Pass each event of the scripted API through a function, for what no step can play."""

    def install(change, headers=()):
        reply = dialect.reply

        def changed(*args):
            stream = reply(*args)
            events = [change(event) if isinstance(event, dict) else event for event in stream.events]
            return replace(stream, events=events, headers=dict(headers))

        monkeypatch.setattr(dialect, "reply", changed)

    return install


def with_retries(user):
    user.config.write_text(user.config.read_text().replace("stream_max_retries = 0", "stream_max_retries = 1"))


def texts(events):
    return [event.text for event in of_type(TextEvent, events)]


def test_the_script_runs_the_model_that_codex_would_choose(user):
    assert "model =" not in user.config.read_text()
    user.ask(run("echo heron"))
    first, second = user.script.requests
    assert {"exec", "exec_command"} <= set(first.tool_names)
    assert second.tool_results[0].endswith("heron\n")


def test_commentary_and_messages_on_the_way_are_events_and_not_the_answer(user):
    aside = call("send_message_to_user_async", message=DRAFT)
    user.script.add(commentary("Adding."), aside, say('{"value": 42}'), [say("42"), aside], empty(), aside, empty())
    with user.open() as command:
        events = list(command.send("Add", output=Sum))
        assert (events[-1].result.text, events[-1].result.output) == ('{"value": 42}', Sum(42))
        assert (texts(events), of_type(UnknownEvent, events)) == (["Adding.", DRAFT, '{"value": 42}'], [])
        assert [command.ask("Again").text for _ in range(2)] == ["", ""]


@thorough
def test_partial_answers_count_and_messages_with_no_phase_count_only_at_the_end(user, rewrite):
    def mark(event):
        if content := event.get("item", {}).get("content"):
            event["item"]["phase"] = "partial_answer" if "First" in content[0]["text"] else None
        return event

    rewrite(mark)
    quiet = call("exec", input="1")
    user.script.add([say("First."), run("true")], [say("Hm."), quiet], say("Second."), [say("Hm."), quiet], empty())
    user.script.add([say(f"First {DRAFT}"), say('{"value": 42}')])
    with user.open() as command:
        assert [command.ask("go").text for _ in range(2)] == ["First.\n\nSecond.", ""]
        assert command.ask("go", output=Sum).output == Sum(42)


def test_an_answer_to_a_question_reaches_the_model_while_it_works_and_after_it_has_finished(user):
    def waits_for_the_answer(request):
        return say("Blue it is.") if "My answer: Blue" in request.transcript else hang("Meanwhile")

    with user.open() as command:
        user.script.add(ASKING)
        user.script.default = waits_for_the_answer
        for event in (turn := command.send("Paint")):
            if isinstance(event, QuestionEvent):
                assert [(each.text, each.options) for each in event.questions] == [("Which colour?", ("Red", "Blue"))]
                event.answer(["Blue"])
        assert turn.result().text == "Blue it is."

        user.script.add(ASKING, say("Red, then."), say("Green it is."))
        events = []
        for event in command.send("Paint again"):
            events.append(event)
            if isinstance(event, QuestionEvent):
                event.defer()
            elif isinstance(event, UsageEvent) and event.usage.total_tokens == 220:
                of_type(QuestionEvent, events)[0].answer(["Green"])
        assert (events[-1].result.text, events[-1].result.usage.total_tokens) == ("Green it is.", 330)
        assert texts(events) == ["Red, then.", "Green it is."]
        assert "Which colour?\nMy answer: Green" in user.script.requests[-1].text

        user.script.add(ASKING, say("Nobody said."))
        assert command.ask("And again").text == "Nobody said."


@thorough
def test_an_interrupt_ends_a_turn_that_only_waits_for_an_answer(user):
    user.script.add(ASKING, say("Red, then."))
    with user.open(on_question=lambda event: event.defer()) as command:
        turn = command.send("Paint")
        next(event for event in turn if isinstance(event, UsageEvent) and event.usage.total_tokens == 220)
        turn.interrupt()
        assert turn.result().text == "Red, then."
        assert command.ask("Next").text == "ok"


def test_max_turns_counts_model_calls_and_not_the_tools_of_a_script(user):
    five = call("exec", input='for (let n = 0; n < 5; n++) await tools.exec_command({cmd: "true"})')
    user.script.add(five, fill_context(), say("done"))
    user.script.default = lambda request: call("exec", input="1") if len(user.script.requests) < 14 else say("late")
    with user.open(max_turns=3) as command:
        result = command.ask("go")
        assert (result.text, len(result.tool_calls), result.usage.total_tokens) == ("done", 5, 1_000_340)
        with pytest.raises(MaxTurnsError):
            command.ask("go")
    assert len(user.script.requests) in (6, 7)  # Codex may begin one more before the interrupt arrives.


@thorough
def test_max_turns_leaves_out_a_subagents_calls(user):
    user.script.route("boss", spawn("helper"), say("delegated"))
    user.script.add(say("one", delay=0.3), run("true"))
    user.script.route("helper", run("true"), run("true"), run("true"), say("done"))
    with user.open(max_turns=2) as command:
        assert command.ask("boss").text == "delegated"


@thorough
def test_max_turns_holds_on_a_server_that_reports_no_usage(user, rewrite):
    rewrite(lambda event: {**event, "response": {"id": "r"}} if event["type"] == "response.completed" else event)
    user.script.default = lambda request: run("true") if len(user.script.requests) < 9 else say("late")
    with user.open(max_turns=2) as command, pytest.raises(MaxTurnsError):
        command.ask("go")
    assert len(user.script.requests) in (2, 3)


def test_the_model_is_the_one_that_answered(user, rewrite, monkeypatch):
    with user.open() as command:
        rewrite(lambda event: event, {"openai-model": "gpt-5.2"})
        assert command.ask("go").model == "gpt-5.2"
        monkeypatch.undo()
        assert command.ask("go").model == user.script.requests[-1].model != "gpt-5.2"


@thorough
def test_each_failure_has_its_class_its_status_and_its_usage(user):
    cases = [
        (cut_off("half a"), TurnFailedError, None, False, "cut off"),
        (break_stream("half a"), TurnFailedError, None, True, "disconnected"),
        (break_stream(error=True), TurnFailedError, None, True, "An error occurred"),
        (fail(400, "Your quota of tools is 429"), TurnFailedError, 400, False, "turn: Your quota of tools"),
        (fail(403, "Not in your region"), TurnFailedError, 403, False, "region"),
        (fail(500), TurnFailedError, 500, True, "demand"),
        (fail(503), TurnFailedError, 503, True, "scripted"),
        (usage_limit(7200), RateLimitError, 429, False, "usage limit"),
        (rate_limit(), RateLimitError, 429, True, "rate limit"),
    ]
    errors = []
    with user.open() as command:
        for step, kind, status, retryable, words in cases:
            user.script.add(step)
            with pytest.raises(TurnFailedError, match=words) as caught:
                command.ask("go")
            errors.append(caught.value)
            assert (type(errors[-1]), errors[-1].status, errors[-1].retryable) == (kind, status, retryable)
    results = [(error.result.text, error.result.usage.total_tokens or 0) for error in errors]
    assert results == [("half a", 110), *[("", 0)] * 8]
    assert errors[-2].resets_at.timestamp() == pytest.approx(time.time() + 7200, abs=120)
    assert errors[-1].resets_at is None


@thorough
@pytest.mark.parametrize("seconds", [120, 3 * 86_400])
def test_a_usage_limit_without_headers_resets_when_its_message_says(user, monkeypatch, seconds):
    error = dialect.error
    monkeypatch.setattr(dialect, "error", lambda failure: replace(error(failure), headers={}))
    monkeypatch.delenv("TZ", raising=False)
    with pytest.raises(RateLimitError) as caught:
        user.ask(usage_limit(seconds))
    assert caught.value.resets_at.timestamp() == pytest.approx(time.time() + seconds, abs=90)


@thorough
def test_codexs_own_retries_leave_one_answer_and_wait_out_no_long_limit(user, rewrite):
    def limited(event):
        if event["type"] == "response.failed":
            event["response"]["error"] = {"code": "rate_limit_exceeded", "message": "Please try again in 400s."}
        return event

    with_retries(user)
    rewrite(limited)
    user.script.add(refuse(DRAFT), say("42"), cut_off("Amster"), refuse(), refuse(), break_stream(error=True))
    with user.open(timeout=30, retry=RetryPolicy(initial_backoff=0)) as command:
        events = list(command.send("go"))
        draft, discarded, retry, final = of_type((TextEvent, BlockDiscardedEvent, RetryEvent), events)
        assert (draft.block_id, type(retry), final.text) == (discarded.block_id, RetryEvent, "42")
        assert events[-1].result.text == "42"
        for words in "cut off", "content filter":
            with pytest.raises(TurnFailedError, match=words):
                command.ask("go")
        with pytest.raises(RateLimitError) as caught:
            command.ask("go")
    assert caught.value.resets_at.timestamp() == pytest.approx(time.time() + 400, abs=60)
    assert len(user.script.requests) == 6


@thorough
def test_a_refusal_that_codex_cannot_read_is_not_an_empty_answer(user, rewrite):
    def refusing(event):
        if event["type"] == "response.output_item.done":
            event["item"]["content"] = [{"type": "refusal", "refusal": "I cannot help with that."}]
        return {**event, "type": "response.refusal.delta"} if "delta" in event else event

    rewrite(refusing)
    with pytest.raises(TurnFailedError, match="refused"):
        user.ask(say("I cannot help with that."))


def test_a_turn_that_a_hook_ends_fails_with_its_reason(user):
    names = "SessionStart", "UserPromptSubmit", "PreToolUse", "Stop", "PreCompact"
    once = {name: [{"hooks": [{"type": "command", "command": f"cat {name} && rm {name} || true"}]}] for name in names}
    put(user.project, {".codex/hooks.json": json.dumps({"hooks": once})})
    block, stop = '{"decision": "block", "reason": "Not so."}', '{"continue": false, "stopReason": "Not so."}'
    events = []
    with user.open(trust_project=True, on_event=events.append) as command:

        def ask(name, verdict, *steps):
            put(user.project, {name: verdict})
            user.script.add(*steps)
            return command.ask(f"A secret for {name}.")

        for name, verdict, *steps in ("SessionStart", stop), ("UserPromptSubmit", block), ("UserPromptSubmit", stop):
            with pytest.raises(TurnFailedError, match=f"{name} hook.*Not so") as caught:
                ask(name, verdict, *steps)
            assert (caught.value.retryable, caught.value.result.text, user.script.requests) == (False, "", [])
        assert ask("PreToolUse", block, run("ls"), say("Without it.")).text == "Without it."
        assert ask("Stop", block, say("A draft."), say("Better.")).text == "Better."
        assert ask("Stop", block, say("A draft."), empty()).text == ""
        for name, step, text in ("Stop", say("So far."), "So far."), ("PreCompact", fill_context(), ""):
            with pytest.raises(TurnFailedError, match=f"{name} hook.*Not so") as caught:
                ask(name, stop, step)
            assert caught.value.result.text == text
        command.set_provider(user.script.provider()).ask("What was said?")
    told = user.script.requests[-1].transcript
    assert [name for name in names if f"A secret for {name}." in told] == ["PreToolUse", "Stop", "PreCompact"]
    assert any("PreToolUse hook blocked: Not so." in notice.text for notice in of_type(NoticeEvent, events))


@thorough
def test_a_compaction_is_not_silence(user):
    with user.open(idle_timeout=2) as command:
        user.script.add(fill_context("In short.", delay=4), say("done"))
        assert command.ask("go").text == "done"
    assert "In short." in user.script.requests[-1].transcript


def test_compact_is_acted_on_and_other_commands_are_refused(user):
    user.script.add(say("A heron."))
    with user.open(max_turns=1) as command:
        for text in "/review", "/model gpt-5.5", "/prompts:mine x", "!ls", "/compact the tests", " /init":
            with pytest.raises(UnsupportedError, match="/compact"):
                command.ask(text, expand=True)
        with pytest.raises(UnsupportedError, match="alone"):
            command.ask("/compact", expand=True, output=Sum)
        assert user.script.requests == []
        command.ask("/compact")
        result = command.ask("/compact", expand=True)
        assert (result.status, result.text, result.usage.total_tokens) == ("completed", "", 110)
        command.ask("/etc/hosts is a file", expand=True)
    first, last = user.script.requests
    assert ("/compact" in first.text, "/etc/hosts" in last.text) == (True, True)
    assert "A heron." in last.text.partition("summary")[2]
    assert result.model == last.model


def named(name):
    def function(path: str) -> str:
        return f"{name} saw {path}"

    function.__name__ = name
    return function


@both_kinds_of_model
def test_a_python_tool_may_have_the_name_of_one_of_codexs_own(user, model):
    names = ["view_image", "exec", "wait", "apply_patch", "exec_command", "tool_search", "with-dash"]
    steps = [tool(name, path="a") for name in names], run("echo own")
    outcome = user.ask(*steps, tools=list(map(named, names)), model=model)
    assert sorted(each.name for each in outcome.result.tool_calls[:-1]) == sorted(names)
    assert all(f"{name} saw a" in user.sent() for name in names)
    assert outcome.result.tool_calls[-1].output == "own\n"


@thorough
def test_a_python_tool_may_have_a_name_that_codex_reserves(user):
    outcome = user.ask(tool("mcp", path="a"), tools=[named("mcp")])
    assert [(each.name, each.output) for each in outcome.result.tool_calls] == [("mcp", "mcp saw a")]
    with pytest.raises(UnsupportedError, match="apart"):
        Command.open(user.provider, tools=[named("a-b"), named("a_b")]).ask("go")


@thorough
@both_kinds_of_model
def test_codex_cuts_the_middle_out_of_a_large_result(user, model):
    def words(count: int) -> str:
        return " ".join(f"w{number:06}" for number in range(count))

    user.ask(tool("words", count=4500), tool("words", count=20_000), tools=[words], model=model)
    whole, cut = (request.tool_results[0] for request in user.script.requests[1:])
    assert words(4500) in whole
    assert ["w000000" in cut, "w010000" in cut, "w019999" in cut, "truncated" in cut] == [True, False, True, True]
