"""The Claude adapter on conversations recorded from Claude Code 2.1.358. No process runs."""

import json
from collections import defaultdict

import pytest

from activecli import (
    AuthError,
    BlockDiscardedEvent,
    Claude,
    PermissionRequestEvent,
    Permissions,
    PlanEvent,
    QuestionEvent,
    ResumeError,
    RetryEvent,
    SessionEvent,
    TextDeltaEvent,
    TextEvent,
    ThinkingDeltaEvent,
    ThinkingEvent,
    ToolCallEvent,
    ToolResultEvent,
    UnknownEvent,
)
from activecli.adapter import AgentTurnStarted, Answer, Broken, Invoke, Prompt, Setup, TurnEnded, Withdrawn
from tests.support import FIXTURES
from tests.support.fakes import only

RECORDED = FIXTURES / "claude"
REQUESTS = PermissionRequestEvent | QuestionEvent | PlanEvent


class Replay:
    """Gives an adapter the CLI's side of a transcript, and asks of it what the recorded host did."""

    def __init__(self, name, **setup):
        lines = (RECORDED / f"{name}.ndjson").read_text("utf-8").splitlines()
        self.records = [next(iter(json.loads(line).items())) for line in lines]
        session = next(frame["session_id"] for _, frame in self.records if "session_id" in frame)
        self.adapter = Claude().adapter(Setup(working_dir="/proj", session_id=session, **setup), {})
        self.output, self.sent, self.recorded_answers = [], [], []
        self._uuids = {}
        self.adapter.start()
        self._collect()
        if not setup.get("resume"):
            ready = {"subtype": "success", "request_id": self.sent[0]["request_id"], "response": {}}
            self._from_cli({"type": "control_response", "response": ready})
        for side, frame in self.records:
            (self._from_cli if side == "stdout" else self._from_host)(frame)
            self._collect()
        self.ends = only(TurnEnded, self.output)

    def _collect(self):
        """Also runs the adapter's own functions, and answers its question about the window."""
        while (output := self.adapter.take_output()) or self.adapter.outgoing:
            sent = list(map(json.loads, b"".join(self.adapter.outgoing).splitlines()))
            self.adapter.outgoing.clear()
            self.output += output
            self.sent += sent
            for invoke in only(Invoke, output):
                invoke.then(invoke.function(), None)
            for frame in sent:
                if frame.get("request", {}).get("subtype") == "get_context_usage":
                    response = {"subtype": "success", "request_id": frame["request_id"], "response": {}}
                    self._from_cli({"type": "control_response", "response": response})

    def _from_cli(self, frame):
        line = json.dumps(frame, separators=(",", ":"))
        for recorded, ours in self._uuids.items():
            line = line.replace(recorded, ours)
        self.adapter.receive([line.encode()])

    def _from_host(self, frame):
        if frame["type"] == "user":
            self.adapter.prompt(Prompt(text=frame["message"]["content"]))
            self._collect()
            if "uuid" in frame:
                self._uuids[frame["uuid"]] = self.sent[-1]["uuid"]
        elif frame["type"] == "control_request":
            if frame["request"]["subtype"] == "interrupt":
                self.adapter.interrupt()
        elif "behavior" in (reply := frame["response"]["response"]):
            request = only(REQUESTS, self.output)[-1]
            if Withdrawn(request.request_id) not in self.output:
                self.recorded_answers.append((frame["response"]["request_id"], reply["behavior"]))
                self.adapter.answer(request.request_id, self._answer(request, reply))

    @staticmethod
    def _answer(request, reply):
        if reply["behavior"] == "deny":
            return Answer("denied", reply["message"])
        if isinstance(request, QuestionEvent):
            return Answer(
                "answered", answers={text: [label] for text, label in reply["updatedInput"]["answers"].items()}
            )
        if isinstance(request, PlanEvent):
            return Answer("approved", permissions=Permissions.ASK_BEFORE_EDIT)
        return Answer("approved", updated_input=reply.get("updatedInput"))

    @property
    def replies(self):
        return [frame["response"] for frame in self.sent if frame["type"] == "control_response"]

    def texts(self, kind=TextEvent):
        return [event.text for event in only(kind, self.output)]


@pytest.mark.parametrize("name", sorted({path.stem for path in RECORDED.glob("*.ndjson")} - {"resume-unknown"}))
def test_the_adapter_keeps_its_promises(name):
    replay = Replay(name, background=True)
    prompts = [frame for side, frame in replay.records if (side, frame["type"]) == ("stdin", "user")]
    assert [end.origin for end in replay.ends].count("user") == len(prompts)
    assert len(only(SessionEvent, replay.output)) == 1
    if name != "sdk-mcp-and-hooks":  # Its host declared a server and hooks that this one does not have.
        assert [event.raw for event in only(UnknownEvent, replay.output)] == []

    asked = [
        frame["request_id"] for side, frame in replay.records if (side, frame["type"]) == ("stdout", "control_request")
    ]
    assert len(replay.replies) + len(only(Withdrawn, replay.output)) == len(asked)
    verdicts = [(reply["request_id"], reply.get("response", {}).get("behavior")) for reply in replay.replies]
    assert [verdict for verdict in verdicts if verdict[1]] == replay.recorded_answers

    streamed = defaultdict(str)
    for event in replay.output:
        if isinstance(event, TextDeltaEvent | ThinkingDeltaEvent):
            streamed[event.block_id] += event.text
        elif isinstance(event, TextEvent | ThinkingEvent):
            assert streamed.pop(event.block_id) == event.text
        elif isinstance(event, BlockDiscardedEvent):
            del streamed[event.block_id]
    assert not streamed


def test_two_turns_each_have_their_own_text_and_cost():
    replay = Replay("two-turns")
    assert replay.texts(ThinkingEvent) == ["Let me think."]
    assert replay.texts(TextDeltaEvent) == ["Hello there, how", " can I help?", "Second"]
    assert [end.cost_usd for end in replay.ends] == pytest.approx([0.00045] * 2)
    assert [(end.usage.input_tokens, end.usage.output_tokens) for end in replay.ends] == [(100, 10)] * 2


def test_an_api_error_is_an_error_and_not_text():
    replay = Replay("api-error")
    assert [(event.attempt, event.delay) for event in only(RetryEvent, replay.output)] == [(1, 0.614), (2, 1.154)]
    assert (replay.ends[0].error.status, replay.ends[0].error.retryable, replay.ends[1].error) == (500, True, None)
    assert replay.texts() == ["ok"]


def test_being_logged_out_is_an_auth_error():
    replay = Replay("not-logged-in")
    assert isinstance(replay.ends[0].error, AuthError)
    assert replay.texts() == []


def test_an_unknown_session_is_a_resume_error():
    (broken,) = only(Broken, Replay("resume-unknown", resume=True).output)
    assert isinstance(broken.error, ResumeError)


def test_an_interrupt_is_no_failure_in_text_in_a_request_or_in_a_tool():
    replay = Replay("interrupt")
    assert [(end.interrupted, end.error) for end in replay.ends] == [(True, None)] * 3
    assert replay.texts() == ["partial text "]
    assert len(only(Withdrawn, replay.output)) == 1


def test_permission_requests_describe_their_calls_and_carry_the_answers():
    replay = Replay("permission")
    calls, requests = only(ToolCallEvent, replay.output), only(PermissionRequestEvent, replay.output)
    assert [(event.kind, event.command) for event in requests] == [("execute", f"touch {x}.txt") for x in "abde"]
    assert [event.id for event in requests] == [event.id for event in calls]
    assert [event.is_error for event in only(ToolResultEvent, replay.output)] == [False, False, True, True]
    assert replay.replies[1]["response"]["updatedInput"] == {"command": "touch c.txt"}
    assert replay.replies[2]["response"]["message"] == "not today"
    assert [end.denied for end in replay.ends] == [(), (), (calls[2].id,), (calls[3].id,)]


def test_a_question_and_a_plan_are_requests_of_their_own_kind():
    replay = Replay("question-and-plan", permissions=Permissions.PLAN)
    question, plan = only(REQUESTS, replay.output)
    assert [(each.text, each.header, each.options) for each in question.questions] == [
        ("Which colour?", "Colour", ("Red", "Blue"))
    ]
    assert replay.replies[0]["response"]["updatedInput"]["answers"] == {"Which colour?": "Blue"}
    assert plan.text == "1. Paint it blue."


def test_a_background_subagent_outlives_its_turn_and_starts_another():
    replay = Replay("background-subagent", background=True)
    (request,) = only(REQUESTS, replay.output)
    assert request.agent_id is not None
    assert [(event.text, event.agent_id) for event in only(TextEvent, replay.output)] == [
        ("launched", None),
        ("sub done", request.agent_id),
        ("noted", None),
    ]
    assert len(only(AgentTurnStarted, replay.output)) == 1
    assert [end.origin for end in replay.ends] == ["user", "agent"]
    assert sum(end.cost_usd for end in replay.ends) == pytest.approx(0.00225)
    assert not replay.adapter.busy
