"""A bare `Acp`, on a stand-in: the final answer, this turn's usage, and each way to end a turn."""

import json
import sys
from pathlib import Path

import pytest

from activecli import Acp, AuthError, CliExitedError, Command, MaxTurnsError, RateLimitError, TurnFailedError, Usage
from tests.support import FIXTURES

PLAYER = Acp([sys.executable, "-I", FIXTURES / "acp" / "player.py"], clear_env=True)
DRAFT = '```json\n{"value": 3}\n```'


@pytest.fixture
def command(project):
    with Command.open(PLAYER, working_dir=project, timeout=20) as command:
        yield command


def play(command, *updates, reply=(), output=None, message="go", **result):
    reply = {"result": {"stopReason": "end_turn", **result}} if reply == () else reply
    Path(command.working_dir, "turn.json").write_text(json.dumps([*updates, reply]))
    return command.ask(message, output=output)


def said(text, kind="agent_message_chunk", **fields):
    return {"sessionUpdate": kind, "content": {"type": "text", "text": text}, **fields}


def calls(count):
    return [{"sessionUpdate": "tool_call", "toolCallId": f"c{n}", "status": "completed"} for n in range(count)]


def context(used):
    return {"sessionUpdate": "usage_update", "used": used, "size": 200_000}


def tokens(given, output):
    return {"inputTokens": given, "outputTokens": output, "totalTokens": given + output}


def test_the_answer_is_the_last_message_after_the_last_tool_call(command):
    assert play(
        command, said(DRAFT), *calls(1), said("Amster"), said("Hm.", "agent_thought_chunk"), said("dam")
    ).text == ("Amsterdam")
    assert play(command, said(DRAFT, messageId="1"), said("42", messageId="2"), output=int).output == 42
    assert play(command, said(DRAFT), *calls(1)).text == ""
    with pytest.raises(CliExitedError) as lost:
        play(command, said(DRAFT), *calls(1), said("Half"), reply=None)
    assert lost.value.result.text == "Half"


def test_the_counts_agree_with_the_total_whatever_they_include(project):
    # Each is 70 fresh input tokens, 20 read from the cache, 10 written, and 10 of output with 4 of reasoning.
    for given, output in (100, 10), (70, 10), (90, 10), (100, 6), (70, 6):
        usage = {"inputTokens": given, "cachedReadTokens": 20, "cachedWriteTokens": 10, "outputTokens": output}
        with Command.open(PLAYER, working_dir=project) as command:
            result = play(command, said("ok"), usage={**usage, "thoughtTokens": 4, "totalTokens": 110})
        assert result.usage == Usage(
            input_tokens=70, cache_read_tokens=20, cache_write_tokens=10, output_tokens=10, reasoning_tokens=4
        )


@pytest.mark.parametrize("running", [False, True])
@pytest.mark.parametrize(
    "turns",  # Tool calls, input and output tokens, the prompt's length, and the context at the end, if it is told.
    [
        [(0, 100, 10, 2, None), (0, 100, 10, 2, None), (2, 300, 30, 2, None)],
        [(0, 100, 10, 2, None), (2, 300, 30, 2, None), (0, 100, 10, 2, None)],
        [(3, 40_000, 400, 50, None), (0, 11_000, 500, 50, None), (0, 3_000, 20, 50, None)],
        [(0, 9_000, 50, 50, None), (0, 9_100, 40, 50, None), (0, 29_000, 90, 80_000, None), (1, 60_000, 200, 50, None)],
        [(0, 9_000, 50, 50, 9_050), (0, 25_000, 90, 50, 25_090), (0, 25_100, 200, 50, 25_300)],
    ],
)
def test_usage_is_this_turns_whether_or_not_the_figures_are_running_totals(command, turns, running):
    given_so_far = output_so_far = 0
    for count, given, output, length, used in turns:
        given_so_far, output_so_far = given_so_far * running + given, output_so_far * running + output
        updates = [*calls(count), said("ok"), *[context(used)] * bool(used)]
        result = play(command, *updates, message="x" * length, usage=tokens(given_so_far, output_so_far))
        assert result.usage == Usage(input_tokens=given, output_tokens=output)


def test_totals_that_run_on_from_an_earlier_process_are_not_this_turns(project):
    with Command.open(PLAYER, working_dir=project, resume="s1") as command:
        assert play(command, said("ok"), context(110), usage=tokens(500, 50)).usage == Usage()
        assert play(command, said("ok"), context(110), usage=tokens(600, 60)).usage.input_tokens == 100


def test_only_a_known_stop_reason_completes_a_turn(command):
    for reason, kind, words in (
        ("max_tokens", TurnFailedError, "ran out of tokens"),
        ("refusal", TurnFailedError, "refused"),
        ("max_turn_requests", MaxTurnsError, "limit on model calls"),
        ("paused", TurnFailedError, "unknown way: the stop reason 'paused'"),
        (["end_turn"], TurnFailedError, "unknown way"),
        (None, TurnFailedError, "no stop reason"),
    ):
        with pytest.raises(kind, match=words) as raised:
            play(command, said("Half"), stopReason=reason, usage=tokens(100, 10))
        error = raised.value
        assert (error.retryable, error.result.text, error.result.usage.total_tokens) == (False, "Half", 110)
    assert play(command, stopReason="cancelled").status == "interrupted"


@pytest.mark.parametrize(
    ("error", "kind", "status", "retryable"),
    [
        ({"code": -32000, "message": "Log in"}, AuthError, None, False),
        ({"code": -32602, "message": "Invalid params: quota"}, TurnFailedError, None, False),
        ({"code": -32603, "message": "Internal error", "data": {"details": "401 No"}}, AuthError, 401, False),
        ({"code": -32603, "message": "Bad quota", "data": {"status": 400}}, TurnFailedError, 400, False),
        ({"code": -32603, "message": "Too many requests"}, RateLimitError, None, True),
        ({"code": -31002, "message": "Something"}, TurnFailedError, None, False),
    ],
)
def test_an_error_goes_by_its_code_and_status_before_its_words(command, error, kind, status, retryable):
    with pytest.raises(TurnFailedError, match=error["message"]) as raised:
        play(command, reply={"error": error})
    assert (type(raised.value), raised.value.status, raised.value.retryable) == (kind, status, retryable)


def test_usage_is_absent_while_both_readings_fit(command):
    # The second figures are a turn's own after a long answer, or a running total after long reasoning.
    turns = [(1000, 2000), (3010, 2100), (5120, 200), (5330, 2300)]
    totals = [play(command, said("ok"), usage=tokens(*turn)).usage.total_tokens for turn in turns]
    assert totals == [3000, None, 5320, 7630]


@pytest.mark.parametrize("running", [False, True])
@pytest.mark.parametrize("earlier", [0, 1, 2])
def test_an_answer_that_cost_no_tokens_is_a_failure_in_any_words(command, earlier, running):
    spent = tokens(0, 0)
    for turn in range(1, earlier + 1):
        spent = tokens(100 * turn, 10 * turn) if running else tokens(100 + turn, 10)
        play(command, said("ok"), usage=spent)
    words = "Der Dienst antwortet nicht." if earlier > running else "Sorry, something went wrong."
    with pytest.raises(TurnFailedError, match=words) as raised:
        play(command, said(words), usage=spent if running else tokens(0, 0))
    assert (raised.value.result.text, bool(raised.value.result.usage.total_tokens)) == ("", False)


def test_a_model_server_that_counts_nothing_still_gives_answers(command):
    for usage in tokens(0, 0), None, tokens(100, 0), tokens(150, 0):
        assert play(command, said("Amsterdam"), usage=usage).text == "Amsterdam"
        assert play(command, said("The test fails."), usage=usage).text == "The test fails."


@pytest.mark.parametrize("updates", [[said("It "), said("fails.")], [*calls(1), said("It fails.")]])
def test_a_first_answer_of_the_models_may_tell_of_trouble_and_cost_nothing(command, updates):
    assert play(command, *updates, usage=tokens(0, 0)).text == "It fails."


def test_the_turn_after_a_refused_login_gets_a_new_process(command):
    play(command, said("ok"))
    first = command.pid
    with pytest.raises(AuthError):
        play(command, said("Error: 401 Incorrect API key"))
    assert (play(command, said("ok")).session_id, command.pid == first) == ("s1", False)
