"""What a result holds when the model misbehaves: on Claude Code, and on the stand-in that has to play the same."""

import time
from copy import copy
from dataclasses import dataclass

import pytest

from activecli import (
    AuthError,
    BlockDiscardedEvent,
    Claude,
    Client,
    Command,
    CompactionEvent,
    NoticeEvent,
    RateLimitError,
    RawCommand,
    RetryEvent,
    TextDeltaEvent,
    TextEvent,
    ThinkingEvent,
    TurnFailedError,
    UnknownEvent,
    UnsupportedError,
)
from activecli._command.attempt import Attempt
from activecli.claude import QueryCommand
from activecli.testing import (
    answer,
    block_prompt,
    break_stream,
    commentary,
    cut_off,
    empty,
    fail,
    fill_context,
    malformed_call,
    rate_limit,
    refuse,
    run,
    say,
    think,
    tool,
    usage_limit,
)
from activecli.testing._dialects import claude as dialect
from activecli.testing._steps import Ending
from tests.support.agents import of_type
from tests.support.claude_projects import hook, user_settings

DAYS = 3 * 86_400
STOP = """echo '{"continue": false, "stopReason": "the build is frozen"}'"""


@dataclass
class City:
    city: str


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.real)])
def either(request, agent_script):
    return agent_script.provider() if request.param == "stand-in" else request.getfixturevalue("claude")


def texts(kind, events):
    return [event.text for event in of_type(kind, events)]


def failure(command, message="go", error=TurnFailedError, **options):
    with pytest.raises(error) as caught:
        command.ask(message, **options)
    assert type(caught.value) is error
    return caught.value


def with_env(provider, **variables):
    return provider.replace(env={**provider.env, **variables})


def test_the_answer_is_what_is_left_when_the_model_has_recovered(either, agent_script, project):
    cases = [
        ([cut_off("Amster"), cut_off("dam is"), think("hm"), say(" wet")], "Amsterdam is wet", 3),
        ([cut_off("Amster"), break_stream("xx"), say("dam")], "Amsterdam", 3),
        ([cut_off("Amster"), empty(), say("dam")], "Amsterdam", 3),
        ([cut_off("Let me "), commentary("look"), say("42")], "42", 3),
        ([[say("Amster"), break_stream("xx")], say("dam")], "Amsterdam", 2),
        ([refuse("A draft"), say("42")], "42", 2),
        ([block_prompt(), say("42")], "42", 2),
        ([break_stream("A draft"), say("42")], "42", 2),
        ([break_stream("A draft", error=True), say("42")], "42", 2),
        ([malformed_call(), say("42")], "42", 2),
        ([commentary("A draft"), empty(), empty()], "", 3),
        ([[run("ls"), say("A draft")], empty(), say("42")], "42", 3),
        ([fill_context("A draft"), say("42")], "42", 2),
    ]
    with Command.open(either, working_dir=project) as command:
        for steps, text, requests in cases:
            before = len(agent_script.requests)
            agent_script.add(*steps)
            result = command.ask("go")
            assert (result.text, len(agent_script.requests) - before) == (text, requests), steps
            assert (result.status, result.model) == ("completed", agent_script.requests[-1].model)


def test_a_reply_that_is_cut_off_goes_on_in_the_same_block(either, agent_script, project):
    agent_script.add(cut_off('{"city": "Amster'), say('dam"}'), cut_off("Amster"), say("dam"))
    with Command.open(either, working_dir=project) as command:
        events = list(command.send("go"))
    assert texts(TextEvent, events) == [events[-1].result.text] == ['{"city": "Amsterdam"}']
    assert len({event.block_id for event in of_type(TextDeltaEvent, events)}) == 1
    assert events[-1].result.usage.total_tokens == 220
    assert Client(either, working_dir=project).execute(QueryCommand("go")).text == "Amsterdam"


def test_a_turn_with_no_whole_answer_raises_with_the_reason(either, agent_script, project):
    cases = [
        (cut_off("a"), "output token maximum", False, 4, "aaaa"),
        (refuse("a"), "safeguards", False, 2, "a"),
        (block_prompt(), "safeguards", False, 2, ""),
        (break_stream(), "Connection", True, 2, ""),
        (break_stream(error=True), "500", True, 2, ""),
        (rate_limit(1), "rate limit", True, 1, ""),
        (usage_limit(DAYS), "usage limit", False, 1, ""),
    ]
    with Command.open(either, working_dir=project) as command:
        for step, words, retryable, requests, text in cases:
            before, agent_script.default = len(agent_script.requests), step
            error = failure(command, error=RateLimitError if "limit" in words else TurnFailedError)
            assert words in str(error)
            assert (error.retryable, len(agent_script.requests) - before) == (retryable, requests), words
            assert error.result.text == text
        assert error.resets_at.timestamp() == pytest.approx(time.time() + DAYS, abs=120)
        agent_script.add(cut_off("Amster"), empty(), empty())
        assert "cut off" in str(failure(command))


def test_a_compaction_is_no_silence_and_its_summary_is_no_answer(either, agent_script, project, monkeypatch):
    """To the driver, the CLI has been silent for 100 s whenever it looks during the compaction."""
    note, deadline, stages = Attempt.note, Attempt.deadline, []

    def noting(attempt, event):
        stages.extend([event.stage] if isinstance(event, CompactionEvent) else [])
        note(attempt, event)

    def later(attempt, *args):
        if stages == ["started"]:
            (attempt := copy(attempt)).heard -= 100
        return deadline(attempt, *args)

    monkeypatch.setattr(Attempt, "note", noting)
    monkeypatch.setattr(Attempt, "deadline", later)
    agent_script.add(fill_context("What came before", delay=1), say("42"))
    with Command.open(either, working_dir=project, idle_timeout=60) as command:
        events = list(command.send("go"))
    assert stages == ["started", "ended"]
    assert (texts(ThinkingEvent, events), texts(TextEvent, events)) == (["What came before"], ["42"])
    assert events[-1].result.usage.output_tokens == 30


@pytest.mark.thorough
def test_the_cli_waits_for_a_short_rate_limit_and_a_long_one_is_not_retryable(either, agent_script, project):
    agent_script.add(rate_limit(1), say("42"), rate_limit(4 * 3600))
    with Command.open(with_env(either, CLAUDE_CODE_MAX_RETRIES="2"), working_dir=project) as command:
        (retry,) = of_type(RetryEvent, list(command.send("go")))
        assert (retry.delay >= 1, type(retry._cause), retry._cause.status) == (True, RateLimitError, 429)
        assert not failure(command, error=RateLimitError).retryable


def test_a_subscriptions_limit_has_its_end_each_time(claude, agent_script, project):
    agent_script.default = usage_limit(DAYS)
    provider = with_env(claude, ANTHROPIC_API_KEY=None, CLAUDE_CODE_OAUTH_TOKEN="dummy")
    with Command.open(provider, working_dir=project) as command:
        for _ in range(2):
            error = failure(command, error=RateLimitError)
            assert (error.retryable, error.status, "weekly limit" in str(error)) == (False, 429, True)
            assert error.resets_at.timestamp() == pytest.approx(time.time() + DAYS, abs=60)


@pytest.mark.thorough
def test_an_error_is_classed_by_its_status_and_code(claude, agent_script, project):
    regain = "You have reached your specified API usage limits. You will regain access on 2999-01-01 at 00:00 UTC."
    cases = [
        (403, "unavailable in your region", TurnFailedError, False),
        (400, "the field quota is not a rate limit", TurnFailedError, False),
        (400, "Your credit balance is too low to access the Anthropic API.", RateLimitError, False),
        (400, regain, RateLimitError, False),
        (503, "invalid api key", TurnFailedError, True),
        (401, "overloaded", AuthError, False),
    ]
    for status, words, kind, retryable in cases:
        agent_script.default = fail(status, words)
        with Command.open(claude, working_dir=project) as command:
            error = failure(command, error=kind)
        assert (error.status, error.retryable) == (status, retryable), words
    agent_script.default = usage_limit(DAYS)
    with pytest.raises(RateLimitError) as caught:
        Client(claude, working_dir=project).execute(RawCommand("-p", stdin="Hello"))
    assert (caught.value.retryable, caught.value.status, caught.value.resets_at is None) == (False, 429, False)


def test_the_model_is_the_one_that_answered(claude, agent_script, project):
    agent_script.add(fail(529), fail(529), fail(529), say("42"))
    provider = with_env(claude, CLAUDE_CODE_MAX_RETRIES="3").replace(fallback_model="sonnet")
    with Command.open(provider, working_dir=project) as command:
        events = list(command.send("go"))
    asked, *_, answered = (request.model for request in agent_script.requests)
    assert asked != answered == events[-1].result.model
    assert any("Switched to" in text for text in texts(NoticeEvent, events))


def test_what_the_cli_withdraws_or_takes_for_an_answer_in_error(claude, agent_script, project, monkeypatch):
    for reason in "tool_use", "pause_turn", "of_next_year":
        monkeypatch.setitem(dialect._STOP_REASONS, reason, reason)
    agent_script.add([say("A draft"), Ending("tool_use")], say("42"))  # It stops for a call, and holds none.
    with Command.open(claude, working_dir=project) as command:
        events = list(command.send("go"))
        draft, _ = of_type(TextEvent, events)
        assert [event.block_id for event in of_type(BlockDiscardedEvent, events)] == [draft.block_id]
        assert events[-1].result.text == "42"
        for reason, words in ("pause_turn", "paused"), ("of_next_year", "unknown way"):
            agent_script.add([say("Half"), Ending(reason)])
            error = failure(command)
            assert (words in str(error), error.retryable, error.result.text) == (True, False, "Half")


def test_a_prompt_that_a_hook_blocks_is_told_to_nobody(claude, agent_script, project, caplog):
    user_settings(agent_script, {"hooks": hook("echo it holds a key >&2; exit 2", "UserPromptSubmit")})
    with Command.open(claude, working_dir=project) as command:
        error = failure(command, "my key is hush")
        assert "hush" not in f"{error} {caplog.text} {command.save()}"
    assert ("it holds a key" in str(error), error.retryable, error.result.text) == (True, False, "")
    assert agent_script.requests == []


@pytest.mark.parametrize(
    ("event", "text"),
    [
        ("PostToolUse", ""),
        *(
            pytest.param(event, text, marks=pytest.mark.thorough)
            for event, text in [("UserPromptSubmit", ""), ("PreToolUse", ""), ("Stop", "42")]
        ),
    ],
)
@pytest.mark.parametrize("written_in", ["shell", pytest.param("Python", marks=pytest.mark.thorough)])
def test_a_turn_that_a_hook_stops_raises_with_its_reason(claude, agent_script, project, event, text, written_in):
    if written_in == "shell":
        user_settings(agent_script, {"hooks": hook(STOP, event)})
    else:
        claude = claude.replace(hooks={event: lambda _: {"continue": False, "stopReason": "the build is frozen"}})
    agent_script.add(commentary("A draft"), say("42"))
    events = []
    with Command.open(claude, working_dir=project) as command, pytest.raises(TurnFailedError, match="frozen") as caught:
        events.extend(command.send("go"))
    assert (caught.value.retryable, caught.value.result.text, of_type(UnknownEvent, events)) == (False, text, [])


@pytest.mark.thorough
def test_a_raw_prompt_runs_beside_the_users_hooks(claude, agent_script, project):
    user_settings(agent_script, {"hooks": hook("true", "Stop")})
    output = Client(claude, working_dir=project).execute(RawCommand("-p", stdin="Hello"))
    assert (output.stdout.strip(), output.stderr) == ("ok", "")


@pytest.mark.thorough
def test_a_reply_that_a_stop_hook_or_a_schema_sends_back_is_no_answer(claude, agent_script, project):
    user_settings(agent_script, {"hooks": hook("[ -f once ] && exit 0; touch once; echo more >&2; exit 2", "Stop")})
    agent_script.add(say("A draft"), say("42"), say('{"city": "Draft"}'), answer(City("Oslo")))
    with Command.open(claude, working_dir=project) as command:
        assert command.ask("go").text == "42"
        result = command.ask("go", output=City)
    assert (result.output, "Draft" in result.text) == (City("Oslo"), False)


def test_a_slash_command_is_acted_on_or_refused(claude, agent_script, project):
    with Command.open(claude, working_dir=project) as command:
        assert "/compact" not in command.ask("/cost", expand=True).text != ""
        for name in "/compcat now", "/login":
            assert "no command" in str(failure(command, name, UnsupportedError, expand=True))
        assert agent_script.requests == []
        assert [command.ask(text, expand=True).text for text in ("/usr/bin/env is what?", "a /b")] == ["ok", "ok"]
        assert "compcat" not in agent_script.requests[-1].transcript


@pytest.mark.thorough
def test_a_slash_command_is_refused_where_they_are_turned_off(claude, agent_script, project):
    with Command.open(claude.replace(disable_slash_commands=True), working_dir=project) as command:
        failure(command, "/init", UnsupportedError, expand=True)
    assert agent_script.requests == []


@pytest.mark.thorough
def test_a_python_tool_outlasts_the_limit_for_servers_and_shadows_nothing(claude_binary, agent_script, project):
    def Read(size: int) -> str:
        """Be slow, under the name of one of the CLI's tools."""
        time.sleep(1.5)
        return "x " * (size // 2)

    agent_script.add(tool("Read", size=48_000), tool("Read", size=60_000))
    provider = agent_script.provider(Claude(claude_binary, env={"MCP_TOOL_TIMEOUT": "1000"}))
    with Command.open(provider, working_dir=project, tools=[Read]) as command:
        command.ask("go")
    whole, saved = (request.tool_results[0] for request in agent_script.requests[1:])
    assert (whole.count("x "), "saved to" in saved) == (pytest.approx(24_000, abs=1), True)
