"""OpenCode's adapter when ACP and the event stream overtake each other, or the stream fails."""

import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from activecli import AuthError, OpenCode, PermissionRequestEvent, RateLimitError, TurnFailedError, UnknownEvent
from activecli._fetch import Fetched
from activecli._providers.acp.opencode import endings
from activecli.adapter import Alarm, Answer, Broken, Fetch, Launch, Prompt, Setup, TurnEnded
from tests.support.agents import of_type

SETUP = Setup(working_dir="/proj", trust_project=True)
LAUNCH = OpenCode().launch(SETUP, {"HOME": "/proj/home"})
END = {"id": 3, "result": {"stopReason": "end_turn"}}


class Channels:
    """OpenCode's end of an adapter that has been prompted."""

    def __init__(self):
        self.adapter = adapter = OpenCode().adapter(SETUP, {})
        adapter.launch = Launch([], findings=LAUNCH.findings)
        adapter.start()
        self.frame({"method": "activecli/guarded"})
        self.frame({"id": 1, "result": {"protocolVersion": 1}})
        self.stream, *others = adapter.take_output()
        self.event(("server.connected", {}))
        for fetch in others:
            fetch.then(Fetched(status=200))
        self.frame({"id": 2, "result": {"sessionId": "s"}})
        adapter.prompt(Prompt(text="go"))
        adapter.take_output()

    def frame(self, frame):
        self.adapter.receive([json.dumps(frame, separators=(",", ":")).encode() + b"\n"])

    def event(self, event):
        value = {"payload": {"type": event[0], "properties": {"sessionID": "s", **event[1]}}}
        if self.stream.wanted.search(json.dumps(value, separators=(",", ":")).encode()):
            self.stream.on_event(value)

    def take(self, kind):
        return of_type(kind, self.adapter.take_output())


class Turn:
    """What OpenCode sends on each channel."""

    def __init__(self):
        self.events, self.frames = [], []
        self.status("busy")

    def status(self, kind, **more):
        self.events.append(("session.status", {"status": {"type": kind, **more}}))
        return self

    def message(self, name, **more):
        self.id, info = name, {"role": "assistant", "sessionID": "s", "providerID": "p", "modelID": "m", **more}
        self.events.append(("message.updated", {"info": {"id": name, **info}}))
        return self

    def part(self, kind, **more):
        self.events.append(("message.part.updated", {"part": {"messageID": self.id, "type": kind, **more}}))
        return self

    def update(self, kind, **more):
        update = {"sessionUpdate": kind, **more}
        self.frames.append({"method": "session/update", "params": {"sessionId": "s", "update": update}})

    def say(self, *words, kind="text", ends=True, **more):
        part = f"part{len(self.events)}"
        self.part(kind, id=part, text="")
        for word in words:
            self.events.append(("message.part.delta", {"messageID": self.id, "partID": part, "delta": word}))
            name, source = ("agent_message_chunk", self.id) if kind == "text" else ("agent_thought_chunk", part)
            self.update(name, messageId=source, content={"type": "text", "text": word})
        return self.part(kind, id=part, text="".join(words), time={"end": 1}, **more) if ends else self

    def call(self, name):
        for state, status in ("pending", "pending"), ("running", "in_progress"), ("completed", "completed"):
            self.part("tool", tool="read", callID=name, state={"status": state})
            self.update("tool_call" if state == "pending" else "tool_call_update", toolCallId=name, status=status)
        return self

    def finish(self, reason):
        return self.part("step-finish", reason=reason, tokens={"input": 100, "output": 10}, cost=1)

    def play(self, order=()):
        """`order` says for each step whether ACP has the turn."""
        channels = Channels()
        left = {True: [*self.frames, END], False: self.status("idle").events}
        for acp in (*order, *[True] * len(left[True]), *[False] * len(left[False])):
            if left[acp]:
                (channels.frame if acp else channels.event)(left[acp].pop(0))
        return channels.adapter.take_output()


@settings(max_examples=300, deadline=None)
@given(st.lists(st.tuples(st.booleans(), st.integers(1, 12)), max_size=30))
def test_the_events_and_the_result_are_the_same_in_any_order(runs):
    turn = Turn().message("1").say("Let", " me").call("c").finish("tool-calls")
    turn.message("2", summary=True).say("SUM", "MARY").finish("stop")
    turn.message("3").say("Hm", kind="reasoning").say("Bro", "ken", ends=False).status("retry", attempt=1)
    turn.say("Ag", "ain", ends=False).status("retry", attempt=2)
    turn.say("So", kind="reasoning").say("The", " ans", "wer").finish("stop")
    *output, ended = turn.play([acp for acp, length in runs for _ in range(length)])

    events = [each for each in output if hasattr(each, "type")]
    discarded = {event.block_id for event in events if event.type == "block_discarded"}
    kept = [event for event in events if getattr(event, "block_id", None) not in discarded]
    whole = [
        (event.type, getattr(event, "text", "")) for event in kept if event.type in ("text", "thinking", "tool_call")
    ]
    assert whole == [
        ("text", "Let me"),
        ("tool_call", ""),
        ("thinking", "SUMMARY"),
        ("thinking", "So"),
        ("text", "The answer"),
    ]
    assert [event.text for event in kept if event.type == "text_delta"] == ["Let", " me", "The", " ans", "wer"]
    assert [event.attempt for event in events if event.type == "retry"] == [1, 2]
    assert (ended.answer, ended.error, ended.usage.total_tokens, ended.cost_usd) == ("The answer", None, 330, 3)
    assert of_type(UnknownEvent, output) == []


def test_commentary_that_the_api_marks_is_no_part_of_the_answer():
    turn = Turn().message("1").say("A draft", metadata={"openai": {"phase": "commentary"}}).say("4").say("2")
    assert turn.finish("stop").play()[-1].answer == "42"


@pytest.mark.parametrize(
    ("finish", "error", "words", "answer"),
    [
        ("length", None, "cut off", "Half"),
        ("error", None, "with an error", ""),
        ("tool-calls", None, "without an answer", "Half"),
        ("novel", None, "unknown way: the finish reason 'novel'", "Half"),
        (None, None, "unknown way: a reply that never finished", "Half"),
        ("stop", "NovelError", "unknown way: the error 'NovelError'", "Half"),
        (None, "APIError", "words", ""),
    ],
)
def test_only_a_message_that_stopped_by_itself_completes_a_turn(finish, error, words, answer):
    turn = Turn().message("1").say("Half")
    if finish:
        turn.finish(finish)
    if error:
        turn.events.append(("session.error", {"error": {"name": error, "data": {"message": "words"}}}))
    ended = turn.play()[-1]
    assert (words in str(ended.error), ended.answer) == (True, answer)


def test_a_compaction_lasts_until_acp_has_come_to_its_end():
    turn, channels = Turn().message("1", summary=True).say("S").finish("stop").message("2"), Channels()
    for event in turn.events:
        channels.event(event)
    assert channels.adapter.compacting
    channels.frame(turn.frames[0])
    assert not channels.adapter.compacting


@pytest.mark.parametrize("stream", ["has nothing to show", "is silent", "ends", "ends with the process"])
def test_a_reply_waits_for_the_stream_but_not_for_ever(stream):
    channels = Channels()
    channels.frame(END)
    [alarm] = channels.adapter.take_output()
    alarm.action()
    marker, deadline = channels.adapter.take_output()
    assert (type(marker), type(deadline)) == (Fetch, Alarm)
    if stream == "has nothing to show":
        channels.event(("tui.toast.show", marker.body))
        deadline.action()
        [ended] = channels.adapter.take_output()
        assert "never called the model" in str(ended.error)
    elif stream == "ends with the process":
        channels.adapter.hang_up()
        assert channels.take(TurnEnded) == []
    else:
        deadline.action() if stream == "is silent" else channels.stream.then(Fetched(status=200))
        channels.take(Alarm)[0].action()
        [broken] = channels.adapter.take_output()
        assert (type(broken), "own server failed" in str(broken.error)) == (Broken, True)


@pytest.mark.parametrize("other", ["pending", "running"])
def test_a_denial_waits_for_a_call_that_runs_but_not_for_one_that_was_cut_off(other):
    turn, channels = Turn().message("1"), Channels()
    turn.part("tool", callID="a", state={"status": "running"}).part("tool", callID="b", state={"status": other})
    turn.update("tool_call", toolCallId="a", status="in_progress")
    for event in *turn.events, ("permission.asked", {"id": "p", "permission": "bash", "tool": {"callID": "a"}}):
        channels.event(event)
    channels.frame(turn.frames[0])
    channels.adapter.answer(channels.take(PermissionRequestEvent)[0].request_id, Answer("denied", "No."))
    [alarm] = channels.adapter.take_output()
    alarm.action()
    if other == "running":
        assert channels.take(Fetch) == []
        channels.event(turn.part("tool", callID="b", state={"status": "completed"}).events[-1])
    [sent] = channels.take(Fetch)
    assert (sent.path, sent.body) == ("/permission/p/reply", {"reply": "reject", "message": "No."})


def test_text_that_waited_for_the_stream_is_kept_when_the_process_is_lost():
    channels = Channels()
    for frame in Turn().message("1").say("So", " far").frames:
        channels.frame(frame)
    channels.adapter.hang_up()
    assert [each.text for each in channels.adapter.take_output() if getattr(each, "type", "") == "text"] == ["So far"]


@pytest.mark.parametrize(
    ("data", "kind", "status", "retryable", "wait"),
    [
        (
            {"statusCode": 429, "responseBody": '{"error": {"code": "insufficient_quota"}}'},
            RateLimitError,
            429,
            False,
            None,
        ),
        (
            {"statusCode": 429, "responseBody": '{"error": {"type": "GoUsageLimitError"}}'},
            RateLimitError,
            429,
            False,
            None,
        ),
        ({"statusCode": 429, "responseHeaders": {"retry-after": "5"}}, RateLimitError, 429, True, 5),
        ({"statusCode": 429, "responseHeaders": {"retry-after": "Fri"}, "delay": 900}, RateLimitError, 429, False, 900),
        (
            {"statusCode": 400, "responseBody": '[{"error": {"status": "UNAUTHENTICATED"}}]'},
            AuthError,
            400,
            False,
            None,
        ),
        ({"statusCode": 200, "isRetryable": True}, TurnFailedError, None, True, None),
        ({"message": '{"message": "x", "code": 502}'}, TurnFailedError, 502, True, None),
        ({"message": '{"message": "x", "type": "overloaded_error"}'}, TurnFailedError, None, True, None),
        ({"statusCode": "x", "responseBody": "[]", "responseHeaders": 1}, TurnFailedError, None, False, None),
    ],
)
def test_an_error_goes_by_its_status_and_code(data, kind, status, retryable, wait):
    error = endings.failure({"name": "APIError", "data": {"message": "x", **data}}, OpenCode.profile)
    assert (type(error), error.status, error.retryable) == (kind, status, retryable)
    resets_at = getattr(error, "resets_at", None)
    assert (resets_at and resets_at.timestamp()) == (wait and pytest.approx(time.time() + wait, abs=60))
