"""The ACP adapter on recorded transcripts, and on frames that the real agents cannot be made to send on demand."""

import json

import pytest

from activecli import (
    Acp,
    AuthError,
    Gemini,
    MaxTurnsError,
    OpenCode,
    PermissionRequestEvent,
    RateLimitError,
    ResumeError,
    TextEvent,
    ToolCallEvent,
    ToolResultEvent,
    TurnFailedError,
    UnknownEvent,
    UnsupportedError,
    Usage,
)
from activecli.adapter import Alarm, Answer, Broken, Exchange, Prompt, Setup, TurnEnded
from tests.support import FIXTURES
from tests.support.acp import Wire
from tests.support.agents import of_type, streamed

RECORDED = FIXTURES / "acp"


def replay(provider, name):
    records = [json.loads(line) for line in (RECORDED / f"{name}.ndjson").read_text().splitlines()]
    session = records[2]["msg"]["params"].get("sessionId")
    wire, output = Wire(provider, session_id=session, resume=bool(session)), []
    for record in records:
        frame = record["msg"]
        if record["dir"] == "recv":
            output += wire.feed(**frame) if "method" in frame else wire.reply(result=frame["result"])
        elif frame.get("method") == "session/prompt":
            wire.adapter.prompt(Prompt(text="go"))
        elif "result" in frame:
            wire.adapter.answer(output[-1].request_id, Answer("approved", remember=True))
    assert of_type(UnknownEvent, output) == []
    answers = [record["msg"] for record in records if record["dir"] == "send" and "method" not in record["msg"]]
    assert [(frame["id"], frame.get("result")) for frame in wire.sent if "method" not in frame] == [
        (frame["id"], frame.get("result")) for frame in answers
    ]
    return output


@pytest.mark.parametrize(
    ("provider", "names", "tokens", "cost"),
    [
        (Gemini, ["run_shell_command", "write_file"], (240, 60, 42, 12), None),
        (OpenCode, ["bash", "write"], (80, 20, 10, 4), 0.00054),
    ],
)
def test_recorded_approvals(provider, names, tokens, cost):
    output = replay(provider, f"{provider.name}-approvals")
    for kind in ToolCallEvent, PermissionRequestEvent:
        assert [(call.name, call.kind, call.command, call.paths) for call in of_type(kind, output)] == [
            (names[0], "execute", "touch a; echo out", ()),
            (names[1], "edit", None, ("/proj/b.txt",)),
        ]
    assert "hello\n" in of_type(ToolCallEvent, output)[1].input.values()
    assert of_type(ToolResultEvent, output)[0].text.strip() == "out"
    assert streamed(output) == of_type(TextEvent, output)[0].text == "Both done"
    fields = "input_tokens", "cache_read_tokens", "output_tokens", "reasoning_tokens"
    assert (output[-1].usage, output[-1].cost_usd) == (Usage(**dict(zip(fields, tokens, strict=True))), cost)


@pytest.mark.parametrize("provider", [Gemini, OpenCode])
def test_a_replayed_history_stays_out_of_the_turn(provider):
    output = replay(provider, f"{provider.name}-load")
    assert (streamed(output), of_type(ToolCallEvent, output)) == ("ok", [])
    assert output[-1].cost_usd is None  # The session's total is never taken for one turn's cost.


def test_control_text_is_no_answer_and_a_broken_stream_is_discarded():
    wire = Wire(Gemini).begin()
    output = wire.say("lost") + wire.say("[MODE_UPDATE] autoEdit")
    output += wire.say("[Retry 1/4] No finish reason. Retrying in 1s...", "agent_thought_chunk")
    output += wire.say("_[Stream interrupted. Retrying response...]_", "agent_thought_chunk", _meta={"retry": True})
    output += wire.say("kept") + wire.reply(result={"stopReason": "end_turn"})
    assert [event.type for event in output[:-1]] == ["text_delta", "block_discarded", "retry", "text_delta", "text"]
    assert output[-2].text == "kept"


def test_a_new_message_is_a_new_block_and_another_session_is_no_part_of_it():
    wire = Wire(OpenCode).begin()
    output = wire.say("a", messageId="1") + wire.say("?", messageId="1", session="child") + wire.say("b", messageId="1")
    output += wire.say("c", messageId="2") + wire.reply(result={"stopReason": "end_turn"})
    assert [event.text for event in of_type(TextEvent, output)] == ["ab", "c"]


def test_the_fast_path_reads_any_text_as_the_slow_one_does():
    wire = Wire(Gemini).begin()
    pieces = ["a", '"text":"b"}}}}', "", "\\", "한글 🙂", "\n", "c", "\ud83d", "d"]
    output = [event for piece in pieces for event in wire.say(piece)]
    output += wire.update("agent_message_chunk", content={"type": "text", "text": "e", "annotations": {}})
    assert streamed(output) == "".join(pieces).replace("\ud83d", "\ufffd") + "e"


def test_a_cancel_answers_requests_is_repeated_and_hides_the_failure_that_it_causes():
    wire = Wire(OpenCode).begin()
    request = wire.ask(kind="execute", title="ls")[-1]
    wire.adapter.interrupt()
    wire.adapter.answer(request.request_id, Answer("approved"))
    (alarm,) = wire.adapter.take_output()
    alarm.action()
    (late,) = of_type(Alarm, wire.ask(kind="execute", title="pwd"))
    (ended,) = wire.reply(error={"code": -32603, "message": "Internal error"})
    wire.adapter.prompt(Prompt(text="next"))
    late.action()

    cancelled = {"outcome": {"outcome": "cancelled"}}
    after = [frame.get("method") or frame["result"] for frame in wire.sent[3:]]
    assert after == ["session/cancel", cancelled, "session/cancel", cancelled, "session/prompt"]
    assert (ended.interrupted, ended.error) == (True, None)


def test_an_agent_that_never_falls_silent_still_ends_its_turn():
    wire = Wire(lambda: Acp("agent")).begin()
    output = wire.reply(result={"stopReason": "end_turn"})
    for _ in range(20):
        (alarm,) = of_type(Alarm, output)
        wire.say("more")
        alarm.action()
        output = wire.adapter.take_output()
    assert [type(item) for item in output] == [TextEvent, TurnEnded]


def test_an_interrupt_ends_the_settling_and_its_alarm_spares_the_next_turn():
    wire = Wire(lambda: Acp("agent")).begin()
    (alarm,) = wire.reply(result={"stopReason": "end_turn"})
    wire.adapter.interrupt()
    assert [ended.interrupted for ended in wire.adapter.take_output()] == [False]
    wire.adapter.prompt(Prompt(text="next"))
    wire.reply(result={"stopReason": "end_turn"})
    alarm.action()
    assert of_type(TurnEnded, wire.adapter.take_output()) == []
    assert "session/cancel" not in [frame["method"] for frame in wire.sent]


def test_a_cost_that_is_not_reported_or_falls_is_unknown():
    wire, costs = Wire(OpenCode).begin(), []
    for total, tokens in (1, 9), (3, 9), (None, 0), (None, 9), (2, 9), (6, 9):
        if total:
            wire.update("usage_update", cost={"amount": total, "currency": "USD"})
        costs.append(wire.reply(result={"usage": {"inputTokens": tokens}})[-1].cost_usd)
        wire.adapter.prompt(Prompt(text="next"))
    assert costs == [1, 2, 0, None, None, 4]


def test_usage_is_read_from_the_vendors_field_if_there_is_no_other():
    quota = {"token_count": {"input_tokens": 300, "output_tokens": 30}}
    (ended,) = Wire(Gemini).begin().reply(result={"_meta": {"quota": quota}})
    assert ended.usage == Usage(input_tokens=300, output_tokens=30)


def test_a_resume_that_opens_another_session_fails():
    wire = Wire(Gemini, session_id="s", resume=True)
    about = {"agentInfo": {"version": "0.72.0"}, "agentCapabilities": {"loadSession": True}}
    wire.reply(result={"protocolVersion": 1, **about})
    (broken,) = wire.reply(result={"sessionId": "other"})
    assert (type(broken.error), wire.adapter.ready, wire.adapter.version) == (ResumeError, False, "0.72.0")


@pytest.mark.parametrize("call_id", ["mcp_db_a__b__mcp_db_a__b_1798_0", "mcp_db_a__b__k3x"])
def test_a_name_with_two_underscores_is_read_whole(call_id):
    (event,) = Wire(Gemini).begin().update("tool_call", toolCallId=call_id, status="in_progress")
    assert event.name == "mcp_db_a__b"


def test_missed_turns_survive_a_prompt_that_gemini_drops():
    wire = Wire(Gemini).begin(missed=(Exchange("the heron", "noted"),))
    wire.reply(error={"code": 500, "message": "down"})
    wire.adapter.prompt(Prompt(text="again"))
    assert "the heron" in wire.sent[-1]["params"]["prompt"][0]["text"]


@pytest.mark.parametrize(
    ("provider", "code", "message", "kind", "retryable"),
    [
        (Gemini, 400, "API key not valid. Please pass a valid API key.", AuthError, False),
        (Gemini, 400, "bad request", TurnFailedError, False),
        (Gemini, 503, "busy", TurnFailedError, True),
        (OpenCode, -32000, "Authentication required", AuthError, False),
        (OpenCode, -32603, "Internal error: Too Many Requests", RateLimitError, True),
        (OpenCode, -32603, "Internal error: Cannot connect to API: ECONNREFUSED", TurnFailedError, True),
        (OpenCode, -32603, "Internal error: OpenCode service failure", TurnFailedError, False),
    ],
)
def test_a_failed_prompt_has_a_typed_error(provider, code, message, kind, retryable):
    (ended,) = Wire(provider).begin().reply(error={"code": code, "message": message})
    assert (type(ended.error), ended.error.retryable) == (kind, retryable)
    assert message in str(ended.error)


@pytest.mark.parametrize(("reason", "kind"), [("max_turn_requests", MaxTurnsError), ("max_tokens", TurnFailedError)])
def test_a_turn_that_the_agent_cuts_short_is_no_answer(reason, kind):
    assert type(Wire(Gemini).begin().reply(result={"stopReason": reason})[0].error) is kind


def test_missing_credentials_raise_at_the_start_and_nothing_is_authenticated():
    wire = Wire(Gemini)
    wire.reply(result={"protocolVersion": 1, "authMethods": [{"id": "gemini-api-key"}]})
    (broken,) = wire.reply(error={"code": -32000, "message": "Gemini API key is missing or not configured."})
    assert (type(broken), type(broken.error), broken.error.kind) == (Broken, AuthError, "not-logged-in")
    assert [frame["method"] for frame in wire.sent] == ["initialize", "session/new"]


@pytest.mark.parametrize("junk", [None, 1, "x", [], [1], {}, {"x": 1}])
def test_mistyped_fields_leave_no_request_unanswered_and_no_turn_open(junk):
    wire = Wire(OpenCode).begin()
    fields = dict.fromkeys(("kind", "title", "content", "locations", "rawInput", "rawOutput", "status"), junk)
    wire.update("tool_call", toolCallId="c", **fields)
    wire.ask(**fields)
    wire.feed(id=1, method="session/request_permission", params=junk)
    wire.feed(id=2, method="no/such", params=junk)
    assert len(of_type(TurnEnded, wire.reply(result={"stopReason": junk, "usage": junk}))) == 1
    assert sorted(frame["id"] for frame in wire.sent if "method" not in frame) == [0, 1, 2]


def test_each_opencode_process_has_its_own_password_and_broken_configuration_is_refused():
    setup = Setup(working_dir="/proj")
    assert len({OpenCode().launch(setup, {}).env["OPENCODE_SERVER_PASSWORD"] for _ in range(2)}) == 2
    with pytest.raises(UnsupportedError, match="OPENCODE_CONFIG_CONTENT"):
        OpenCode().launch(setup, {"OPENCODE_CONFIG_CONTENT": "{oops"})
    with pytest.raises(UnsupportedError, match="list of files"):
        OpenCode(config={"instructions": "a.md"}).launch(Setup(working_dir="/proj", instructions="Rhyme."), {})


@pytest.mark.parametrize(("resume", "restarts"), [({}, True), (None, False)])
def test_a_refused_login_ends_only_a_process_whose_session_can_be_opened_again(resume, restarts):
    wire = Wire(lambda: Acp(["agent"]))
    wire.reply(result={"protocolVersion": 1, "agentCapabilities": {"sessionCapabilities": {"resume": resume}}})
    wire.reply(result={"sessionId": "s"})
    wire.adapter.prompt(Prompt(text="go"))
    ended = wire.wait(wire.reply(error={"code": -32000, "message": "Log in"}))[-1]
    assert (type(ended.error), wire.adapter.needs_restart(wire.adapter.setup)) == (AuthError, restarts)
