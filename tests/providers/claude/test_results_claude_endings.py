"""The table of Claude Code's endings, and orders of frames that the scripted model cannot bring about."""

import mmap
import random
import re

import pytest

from activecli import (
    AuthError,
    BlockDiscardedEvent,
    NoticeEvent,
    RateLimitError,
    TextDeltaEvent,
    TextEvent,
    TurnFailedError,
)
from activecli._providers.claude import endings
from activecli._providers.claude.subcommands import prose
from activecli.adapter import TurnEnded
from tests.providers.claude.test_claude_protocol import Wire
from tests.support.fakes import only

RESUME = "Output token limit hit. Resume directly."


class Turn(Wire):
    def __init__(self):
        super().__init__()
        self.prompt()
        self.events = self.lifecycle("started") + self.system("init", model="first[1m]")

    def take(self, kind, **fields):
        self.events += self.feed(kind, **fields)

    def say(self, text, stop="end_turn", model="first", **fields):
        message = {"id": f"of {text}", "model": model}
        self.take("stream_event", event={"type": "message_start", "message": message})
        self.take("stream_event", event={"type": "content_block_delta", "delta": {"text": text}})
        if stop:
            self.take("assistant", uuid=text, message=message | {"content": [{"type": "text", "text": text}]}, **fields)
            self.take("stream_event", event={"type": "message_delta", "delta": {"stop_reason": stop}})
            self.take("stream_event", event={"type": "message_stop"})

    def nudge(self, words):
        self.take("user", isSynthetic=True, message={"content": words})

    def end(self, **fields):
        self.take("result", **{"subtype": "success", **fields})
        return only(TurnEnded, self.events)[-1]

    def shown(self):
        gone = {event.block_id for event in only(BlockDiscardedEvent, self.events)}
        return [event.text for event in only(TextEvent, self.events) if event.block_id not in gone]


def test_the_table_has_each_terminal_reason_of_the_installed_cli(claude_binary):
    """Some releases hold their source as text. The others hold a table of a `switch` over the reasons."""
    with claude_binary.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if (at := data.rfind(b'=["blocking_limit","rapid_refill_breaker"')) >= 0:
            names = re.findall(rb'"(\w+)"', data[at : data.find(b"function", at)])
        else:
            at = data.rfind(b"stop_hook_prevented")
            names = re.findall(rb"[a-z][a-z_]{6,}", data[at - 400 : at + 400])[1:-1]
    assert len(set(names)) >= 15
    assert {name.decode() for name in names} <= endings.TERMINAL_REASONS.keys()


@pytest.mark.parametrize(
    ("mark", "table", "normal"),
    [
        ("subtype", endings.SUBTYPES, {"success"}),
        ("terminal_reason", endings.TERMINAL_REASONS, {"completed"}),
        ("stop_reason", endings.STOP_REASONS, {"end_turn", "stop_sequence", "tool_use"}),
    ],
)
def test_only_a_normal_ending_completes_whatever_is_error_says(mark, table, normal):
    ends = {value: Turn().end(is_error=False, **{mark: value}) for value in (*table, "aborted_anew", "", 7)}
    assert {value for value, end in ends.items() if not (end.error or end.interrupted)} == normal
    assert "unknown way" in str(ends["aborted_anew"].error)
    assert not any(getattr(end.error, "retryable", False) for end in ends.values())


@pytest.mark.parametrize("mark", ["supersedes", "notice", "tombstone"])
def test_a_fallback_withdraws_the_refused_text_and_names_its_model(mark):
    turn = Turn()
    turn.say("refused", "refusal")
    if mark == "tombstone":
        turn.take("tombstone", message={"uuid": "refused"})
    turn.say("42", model="second", **({"supersedes": ["refused", "unknown"]} if mark == "supersedes" else {}))
    if mark != "tombstone":
        turn.take("system", subtype="model_refusal_fallback", retracted_message_uuids=["refused"], content="Switched")
    end = turn.end()
    assert (end.answer, end.model, turn.shown()) == ("42", "second", ["42"])
    assert len(only(BlockDiscardedEvent, turn.events)) == 1


def test_a_withdrawn_continuation_leaves_what_it_continued():
    turn = Turn()
    turn.say("Amster", "max_tokens")
    turn.nudge(RESUME)
    turn.say("xx", "refusal")
    turn.say("dam", supersedes=["xx"])
    end = turn.end()
    assert (end.answer, end.model, turn.shown()) == ("Amsterdam", None, ["Amster", "dam"])


def test_a_reply_that_is_asked_for_whole_again_is_not_joined():
    turn = Turn()
    turn.say("Amster", "max_tokens")
    turn.nudge("Output token limit hit. Your caller does not receive an answer in pieces.")
    turn.say("Amsterdam")
    assert turn.end().answer == "Amsterdam"


def test_a_lost_process_leaves_the_answer_as_far_as_it_came():
    turn = Turn()
    turn.say("A draft")
    turn.say("Amster", "max_tokens")
    turn.nudge(RESUME)
    turn.say("da", None)
    turn.adapter.hang_up()
    assert turn.adapter.answer_so_far() == "Amsterda"


def test_in_any_order_of_replies_each_block_ends_and_the_answer_is_what_was_shown():
    chance = random.Random(0)
    for _ in range(300):
        turn = Turn()
        for number in range(6):
            withdrawn = {"supersedes": [f"<{chance.randrange(number)}>"]} if number and chance.random() < 0.3 else {}
            turn.say(f"<{number}>", chance.choice(["end_turn", "max_tokens", "max_tokens", None]), **withdrawn)
            if words := chance.choice([RESUME, RESUME, "Stop hook feedback: more", "Try again", ""]):
                turn.take("stream_event", event={"type": "message_stop"})
                turn.nudge(words)
        answer, streamed = turn.end().answer, {}
        for event in only(TextDeltaEvent, turn.events):
            streamed[event.block_id] = streamed.get(event.block_id, "") + event.text
        whole = {event.block_id: event.text for event in only(TextEvent, turn.events)}
        gone = [event.block_id for event in only(BlockDiscardedEvent, turn.events)]
        assert (whole.items() <= streamed.items(), len(gone)) == (True, len(set(gone)))
        assert streamed.keys() == whole.keys() | set(gone)
        shown = re.findall(r"<\d>", "".join(turn.shown()))
        assert len(shown) == len(set(shown))
        assert set(re.findall(r"<\d>", answer)) <= set(shown)


def test_what_the_cli_writes_in_the_models_place_is_a_notice():
    turn = Turn()
    for words, marks in ("An image was left out", {"error": "invalid_request"}), ("No response requested.", {}):
        turn.take("assistant", message={"model": "<synthetic>", "content": [{"type": "text", "text": words}]}, **marks)
    turn.say("42")
    end = turn.end()
    assert (end.answer, end.error, len(only(NoticeEvent, turn.events))) == ("42", None, 2)


def test_a_slash_command_that_failed_raises():
    turn = Turn()
    message = {"model": "<synthetic>", "content": [{"type": "text", "text": "No such model"}]}
    turn.take("assistant", message=message, local_command_source="", local_command_outcome={"kind": "failed"})
    end = turn.end(result="No such model")
    assert ("No such model" in str(end.error), end.answer) == (True, "")


@pytest.mark.parametrize(
    ("stdout", "kind", "status", "retryable"),
    [
        ("API Error: 400 the field quota is wrong", None, None, None),
        ("API Error: 403 unavailable in your region", None, None, None),
        ("Error: the server at port 503 timed out", None, None, None),
        ("API Error: 529 Overloaded", TurnFailedError, 529, True),
        ("API Error: Request rejected (429) · slow down", RateLimitError, 429, True),
        ("You've hit your weekly limit · resets Jan 3", RateLimitError, None, False),
        ("Failed to authenticate. API Error: 401 rate limit", AuthError, 401, False),
    ],
)
def test_a_subcommands_failure_is_classed_as_a_turns_is(stdout, kind, status, retryable):
    error = prose.refusal(stdout, "")
    assert (error and (type(error), error.status, error.retryable)) == (kind and (kind, status, retryable))


def test_text_before_a_tool_that_the_api_runs_is_no_part_of_the_answer():
    turn = Turn()
    for block in (
        {"type": "text", "text": "Let me ask."},
        {"type": "server_tool_use", "id": "s", "name": "advisor", "input": {}},
        {"type": "advisor_tool_result", "tool_use_id": "s", "content": {"type": "advisor_result", "text": "Say 42."}},
        {"type": "text", "text": "42"},
    ):
        turn.take("assistant", message={"id": "one", "model": "first", "content": [block]})
    assert (turn.end().answer, turn.shown()) == ("42", ["Let me ask.", "42"])


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("state", ["cancelled", "discarded", "refused"])
def test_a_turn_does_not_wait_for_a_steering_message_that_will_never_run(state, late):
    turn = Turn()
    turn.say("42")
    turn.adapter.steer("And more.", lambda taken: None)
    dropped = "command_lifecycle", {"command_uuid": turn.sent()[-1]["uuid"], "state": state}
    for kind, fields in [dropped, ("result", {"subtype": "success"})][:: -1 if late else 1]:
        turn.take(kind, **fields)
    (end,) = only(TurnEnded, turn.events)
    assert (end.interrupted, end.error is None) == (state == "cancelled", state == "cancelled")
    assert end.answer == "42"


@pytest.mark.parametrize("state", ["discarded", "refused"])
def test_a_prompt_that_will_never_run_fails(state):
    wire = Wire()
    wire.prompt()
    (end,) = only(TurnEnded, wire.lifecycle(state))
    assert (state in str(end.error), end.interrupted) == (True, False)
