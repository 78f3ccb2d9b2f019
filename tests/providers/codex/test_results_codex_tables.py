"""Codex's table of endings, orders of events that are hard to provoke, and the strict schema."""

import dataclasses
import enum
import json
import subprocess
from typing import Literal

import pydantic
import pytest

from activecli import (
    AuthError,
    BlockDiscardedEvent,
    Codex,
    Command,
    QuestionEvent,
    RateLimitError,
    RetryEvent,
    TextEvent,
    TurnFailedError,
)
from activecli._providers.codex import endings
from activecli.adapter import Abort, Alarm, Answer, Withdrawn
from tests.support import codex
from tests.support.agents import of_type
from tests.support.codex import Peer

user = codex.user

DECIMAL = r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"  # What some versions of pydantic write for one.


def names_in(schema):
    """The values of an enum in Codex's schema, where one that carries data is an object with one key."""
    options = schema.get("anyOf") or schema.get("oneOf") or [schema]
    return {name for option in options for name in (*option.get("enum", ()), *option.get("required", ()))}


def test_the_tables_have_every_ending_of_the_installed_codex(user, tmp_path):
    argv = [user.provider.binary, "app-server", "generate-json-schema", "--experimental", "--out", tmp_path / "schema"]
    subprocess.run(argv, env=dict(user.provider.env), cwd=user.project, check=True, capture_output=True)
    known = json.loads((tmp_path / "schema" / "codex_app_server_protocol.v2.schemas.json").read_bytes())["definitions"]
    assert names_in(known["TurnStatus"]) == {*endings.STATUSES, "inProgress"}
    assert {"other", "httpConnectionFailed"} < names_in(known["CodexErrorInfo"]) <= endings.ERRORS.keys()
    assert {"stop"} < names_in(known["HookEventName"]) <= endings.HOOKS.keys()
    assert names_in(known["HookRunStatus"]) == {"running", "completed", "failed", "blocked", "stopped"}
    assert {"commentary"} < names_in(known["MessagePhase"]) <= {"commentary", "partial_answer", "final_answer"}


@pytest.mark.parametrize(
    ("info", "words", "kind", "retryable"),
    [
        ({"httpConnectionFailed": {"httpStatusCode": 401}}, "no", AuthError, False),
        ({"httpConnectionFailed": {"httpStatusCode": 403}}, "rate limit", TurnFailedError, False),
        ({"httpConnectionFailed": {"httpStatusCode": None}}, "no", TurnFailedError, True),
        ({"responseTooManyFailedAttempts": {"httpStatusCode": 429}}, "no", RateLimitError, True),
        ("rateLimitExceeded", "Please try again in 250ms.", RateLimitError, True),
        ("rateLimitExceeded", "Please try again in 1h2m3.5s.", RateLimitError, False),
        ("usageLimitExceeded", "no", RateLimitError, False),
        ("projectSpendLimitExceeded", "no", RateLimitError, False),
        ("serverOverloaded", "no", TurnFailedError, True),
        ("contextWindowExceeded", "over the quota", TurnFailedError, False),
        ("cyberPolicy", "unauthorized access", TurnFailedError, False),
        ("ofTheFuture", "timed out", TurnFailedError, False),
        ("other", "Missing environment variable: `KEY`.", AuthError, False),
        ("other", "request timed out", TurnFailedError, True),
        (None, "no", TurnFailedError, False),
    ],
)
def test_a_failure_has_its_type(info, words, kind, retryable):
    peer = Peer()
    peer.turn("failed", error={"message": words, "codexErrorInfo": info})
    assert [(type(end.error), end.error.retryable) for end in peer.ends] == [(kind, retryable)]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"status": "paused"}, "unknown way.*paused"),
        ({"status": "inProgress"}, "unknown way"),
        ({}, "unknown way"),
        (
            {"status": "interrupted", "error": {"message": "Denied too often", "codexErrorInfo": "tooManyDenials"}},
            "often",
        ),
    ],
)
def test_no_other_ending_is_a_success(fields, words):
    peer = Peer()
    peer.turn()
    peer.tell("turn/completed", turn={"id": "t", **fields})
    for _ in peer.calls("thread/backgroundTerminals/clean"):
        peer.reply("thread/backgroundTerminals/clean")
    with pytest.raises(TurnFailedError, match=words):
        raise peer.ends[0].error


def begin(peer, item_id, phase, text):
    peer.tell("item/started", item={"type": "agentMessage", "id": item_id, "text": "", "phase": phase})
    peer.tell("item/agentMessage/delta", itemId=item_id, delta=text)


@pytest.mark.parametrize(("phase", "answer"), [("commentary", ""), ("final_answer", "half"), (None, "half")])
def test_a_lost_process_leaves_only_what_was_part_of_the_answer(phase, answer):
    peer = Peer()
    peer.turn()
    peer.tell("item/reasoning/summaryTextDelta", itemId="r", summaryIndex=0, delta="hm")
    begin(peer, "m", phase, "half")
    peer.tell("item/agentMessage/delta", "below", itemId="n", delta="a subagent's")
    peer.adapter.hang_up()
    assert peer.adapter.answer_so_far() == answer


def test_a_reply_that_moderation_blocks_is_withdrawn():
    peer = Peer()
    peer.turn()
    begin(peer, "m", "final_answer", "bad")
    moderation = {"moderated": True, "display": {"mode": "block", "reason": {"kind": "cyber"}, "version": 1}}
    peer.tell("item/completed", item={"type": "agentMessage", "id": "m", "text": "bad", "moderation": moderation})
    peer.turn("completed")
    peer.reply("thread/backgroundTerminals/clean")
    assert list(map(type, of_type((TextEvent, BlockDiscardedEvent), peer.output))) == [BlockDiscardedEvent]
    assert [(end.answer, "moderation" in str(end.error)) for end in peer.ends] == [("", True)]


@pytest.mark.parametrize("heard", [False, True])
def test_a_rate_limit_of_unknown_length_is_waited_out_for_a_minute_only(heard):
    peer = Peer()
    peer.turn()
    error = {
        "message": "Reconnecting... 1/5",
        "codexErrorInfo": {"responseStreamDisconnected": {"httpStatusCode": 429}},
    }
    peer.tell("error", willRetry=True, error=error)
    assert [type(retry._cause) for retry in of_type(RetryEvent, peer.output)] == [RateLimitError]
    if heard:
        begin(peer, "m", "final_answer", "Well")
    of_type(Alarm, peer.output)[0].action()
    peer.feed()
    aborts = [(type(each.error), each.error.status, each.error.retryable) for each in of_type(Abort, peer.output)]
    assert aborts == ([] if heard else [(RateLimitError, 429, False)])


def asked(peer):
    peer.turn()
    item = {
        "type": "agentMessage",
        "id": "q",
        "text": "Which?",
        "delivery": "async",
        "questions": [{"title": "Which?"}],
    }
    peer.tell("item/completed", item=item)
    return of_type(QuestionEvent, peer.output)[0].request_id


def test_an_answer_that_crosses_the_end_of_codexs_turn_starts_another():
    peer = Peer()
    peer.adapter.answer(asked(peer), Answer("answered", answers={"Which?": ["Blue"]}))
    peer.turn("completed")
    peer.feed({"id": peer.calls("turn/steer")[0]["id"], "error": {"code": -32600, "message": "no active turn"}})
    assert (peer.ends, "Blue" in json.dumps(peer.calls("turn/start")[1])) == ([], True)
    peer.turn()
    peer.turn("completed")
    assert len(peer.ends) == 1


def test_a_steer_that_codex_only_stores_is_answered_in_another_turn():
    peer = Peer()
    peer.turn()
    peer.tell("item/completed", item={"type": "agentMessage", "id": "a", "text": "Red", "phase": "final_answer"})
    peer.adapter.steer("Blue, please", lambda taken: None)
    peer.reply("turn/steer")
    peer.tell("item/completed", item={"type": "userMessage", "id": "u"})
    peer.turn("completed")
    assert (peer.ends, peer.calls("turn/start")[1]["params"]["input"]) == ([], [])
    peer.turn()
    peer.tell("item/completed", item={"type": "agentMessage", "id": "b", "text": "Blue", "phase": "final_answer"})
    peer.turn("completed")
    assert [end.answer for end in peer.ends] == ["Blue"]


def test_a_failed_turn_does_not_wait_for_an_answer():
    peer = Peer()
    request_id = asked(peer)
    peer.turn("failed", error={"message": "no"})
    peer.reply("thread/backgroundTerminals/clean")
    assert (of_type(Withdrawn, peer.output), len(peer.ends)) == ([Withdrawn(request_id)], 1)


class Colour(enum.Enum):
    RED = "red"


class Wall(pydantic.BaseModel):
    name: str = pydantic.Field(min_length=3, description="As on the plan.")


class Room(pydantic.BaseModel):
    colour: Colour = pydantic.Field(description="Of the ceiling.")
    wall: Wall = pydantic.Field(Wall(name="north"), description="The longest.")
    rooms: list["Room"]


def sent_for(output):
    command = Command.open(Codex).set_message("go")
    return json.loads(command.to_payload(output=output))["params"]


def test_a_strict_schema_keeps_every_description_and_tells_what_it_cannot_enforce():
    schema = sent_for(Room)["outputSchema"]
    assert schema["properties"]["colour"] == {
        "anyOf": [{"$ref": "#/$defs/model_Colour"}],
        "description": "Of the ceiling.",
    }
    wall = {"anyOf": [{"$ref": "#/$defs/model_Wall"}, {"type": "null"}], "description": "The longest."}
    assert schema["properties"]["wall"] == wall
    name = {"type": "string", "description": 'As on the plan. Also fits: {"minLength":3}'}
    assert schema["$defs"]["model_Wall"]["properties"]["name"] == name


def holding(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def nested(levels):
    return holding(inner=nested(levels - 1)) if levels else {"type": "integer"}


def choice(count, width=4):
    return {"enum": [f"{number:0{width}}" for number in range(count)]}


@pytest.mark.parametrize(
    ("output", "is_strict"),
    [
        (holding(a={"anyOf": [{"type": "number"}, {"type": "string", "pattern": DECIMAL}]}), False),
        (dataclasses.make_dataclass("Pick", [("one", Literal[tuple(range(600))])]), True),
        (pydantic.create_model("Quote", mark=(Literal['"', "'"], ...)), False),
        (holding(a={"type": "string", "pattern": r"^(?:a|b)\d+$"}), True),
        (holding(a={"type": "string", "pattern": r"^(?!x)"}), False),
        (holding(a={"type": "string", "pattern": r"^(a)\1$"}), False),
        (holding(a=choice(1000)), True),
        (holding(a=choice(1500)), False),
        (holding(a=choice(600), b=choice(600)), False),
        (holding(a=choice(251, width=60)), False),
        (holding(a=choice(200, width=700)), False),
        (holding(**{f"p{number}": {"type": "integer"} for number in range(5001)}), False),
        (nested(10), True),
        (nested(11), False),
        (holding(a={"type": "integer"}, b={"$ref": "#/properties/a"}), False),
        ({**holding(a={"type": "integer"}), "required": ["a", "unlisted"]}, False),
    ],
    ids=lambda value: None if isinstance(value, bool) else "",
)
def test_a_schema_that_the_api_would_refuse_is_asked_for_in_the_prompt(output, is_strict):
    params = sent_for(output)
    assert ("outputSchema" in params, "JSON Schema" in params["input"][0]["text"]) == (is_strict, not is_strict)
