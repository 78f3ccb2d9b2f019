"""What a bare `Acp` makes of frames in any order, of any way of counting tokens, and of paths and pieces of files."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from activecli import Acp, PermissionRequestEvent, ToolCallEvent, ToolResultEvent, UnknownEvent, Usage
from activecli.adapter import Prompt
from activecli.testing._conformance.helpers import applied
from tests.support.acp import Wire
from tests.support.agents import of_type


def for_all(*strategies):
    """`given`, with a few examples by default and many under --thorough."""

    def decorate(check):
        @pytest.mark.parametrize("examples", [40, pytest.param(1500, marks=pytest.mark.thorough)])
        def test(examples):
            settings(max_examples=examples)(given(*strategies)(check))()

        return test

    return decorate


def bare():
    return Wire(lambda: Acp("agent")).begin()


@st.composite
def call_frames(draw, name):
    """One call's fields, dealt out among a `tool_call` and some updates, and the events that they amount to."""
    kind, status = draw(st.sampled_from(["execute", "read", "edit"])), draw(st.sampled_from(["completed", "failed"]))
    arguments = {"command": f"ls {name}"} if kind == "execute" else {"file": name}
    fields = {"kind": kind, "rawInput": arguments, "locations": [{"path": f"/proj/{name}"}]}
    frames = [{"kind": "other", "rawInput": {}, "status": "pending"} if draw(st.booleans()) else {}]
    frames[0] |= {"sessionUpdate": "tool_call", "title": name}
    frames += [{"sessionUpdate": "tool_call_update", **more} for more in ({}, {"status": "in_progress"}, {})]
    for field, value in fields.items():
        draw(st.sampled_from(frames))[field] = value
    frames.append({"sessionUpdate": "tool_call_update", "status": status})
    draw(st.sampled_from(frames[-2:]))["rawOutput"] = {"output": f"from {name}"}
    paths = () if kind == "execute" else (f"/proj/{name}",)
    expected = (name, kind, arguments, arguments.get("command"), paths), (f"from {name}", status == "failed")
    return [{**frame, "toolCallId": name} for frame in frames], expected


def described(call):
    return call.name, call.kind, call.input, call.command, call.paths


@for_all(st.data(), st.sampled_from(["a", "ab", "abc"]))
def test_calls_are_put_together_from_their_frames_in_any_order(data, names):
    calls = {name: data.draw(call_frames(name)) for name in names}
    wire, output = bare(), []
    for frame in data.draw(st.permutations([frame for frames, _ in calls.values() for frame in frames])):
        output += wire.update(frame["sessionUpdate"], **frame)
    output = wire.wait(output + wire.say("Done") + wire.reply(result={"stopReason": "end_turn"}))

    for name, (_, (call, result)) in calls.items():
        began, ended = (event for event in of_type(ToolCallEvent | ToolResultEvent, output) if event.id == name)
        assert (described(began), (ended.text, ended.is_error)) == (call, result)
    assert (output[-1].answer, output[-1].error, of_type(UnknownEvent, output)) == ("Done", None, [])


@for_all(st.data())
def test_a_request_shows_the_whole_call_wherever_it_comes_among_its_frames(data):
    frames, (call, _) = data.draw(call_frames("a"))
    wire, output = bare(), []
    for frame in data.draw(st.permutations([None, *frames[:-1]])):
        output += wire.update(frame["sessionUpdate"], **frame) if frame else wire.ask(toolCallId="a")
    output = wire.wait(output)
    (began,), (request,) = of_type(ToolCallEvent, output), of_type(PermissionRequestEvent, output)
    assert described(began) == described(request) == call


turns = st.lists(
    st.fixed_dictionaries(
        {
            "prompt": st.integers(2, 3000),
            "results": st.lists(st.integers(1, 3000), max_size=3),
            "output": st.integers(1, 4000),
            "output_stays": st.booleans(),  # Reasoning is not sent again.
            "subagent": st.sampled_from([0, 0, 0, 4_000, 30_000]),
            "ending": st.sampled_from(["end_turn"] * 4 + ["cancelled", "error"]),
        }
    ),
    min_size=2,
    max_size=6,
)


@for_all(turns, st.integers(500, 20_000), st.booleans(), st.booleans())
def test_usage_is_the_turns_own_or_absent(turns, context, running, tells_context):
    wire, so_far = bare(), (0, 0)
    wire.wait(wire.reply(result={"stopReason": "cancelled"}))
    for number, turn in enumerate(turns):
        wire.adapter.prompt(Prompt(text="word" * turn["prompt"]))
        context += turn["prompt"]
        read = written = 0
        for step, result in enumerate([*turn["results"], 0]):
            read, written = read + context, written + turn["output"]
            context += result + (turn["output"] if turn["output_stays"] else 1)
            if result:
                read += turn["subagent"]
                fields = {"rawInput": {"a": 1}, "rawOutput": "word" * result, "status": "completed"}
                fields["kind"] = "other" if turn["subagent"] else "search"
                wire.update("tool_call", toolCallId=f"{number}-{step}", **fields)
        wire.say("ok")
        if tells_context:
            wire.update("usage_update", used=context, size=1_000_000)
        so_far = so_far[0] * running + read, so_far[1] * running + written
        figures = {"inputTokens": so_far[0], "outputTokens": so_far[1], "totalTokens": sum(so_far)}
        reply = {"result": {"stopReason": turn["ending"], "usage": figures}}
        usage = wire.wait(wire.reply(**({"error": {"code": 1}} if turn["ending"] == "error" else reply)))[-1].usage
        assert usage in (Usage(input_tokens=read, output_tokens=written), Usage())
        if number == 0 and not turn["results"] and turn["ending"] != "error":
            assert usage.input_tokens == read


@pytest.mark.parametrize("made", [False, True])
@pytest.mark.parametrize(("old", "new"), [("two", "2"), ("two\n", "two\nmore\n"), ("two\nthree", "two"), ("two\n", "")])
def test_a_piece_is_placed_in_its_file_or_has_no_diff(project, old, new, made):
    before = "one\ntwo\nthree\n"
    (project / "a").write_text(before.replace(old, new) if made else before)
    wire = Wire(lambda: Acp("agent"), working_dir=str(project)).begin()
    piece = {"type": "diff", "path": str(project / "a"), "oldText": old, "newText": new}
    output = wire.update("tool_call", toolCallId="c", title="edit", kind="edit", status="in_progress", content=[piece])
    (began,) = of_type(ToolCallEvent, wire.wait(output))
    if made and not new:  # Nothing shows where the piece stood.
        assert began.diff is None
    else:
        assert applied(began.diff, {"a": before}) == {"a": before.replace(old, new)}


@pytest.mark.parametrize("expand", [False, True])
def test_only_a_mention_of_a_real_path_is_made_inert(project, expand):
    (project / "my notes").touch()
    (project / "key.txt").touch()
    text = f'See @^key.txt, (@^key.txt) @^"my notes" @^{project} @^~/x but not @property, a@key.txt, @\0 or @'
    wire = Wire(lambda: Acp("agent"), working_dir=str(project)).begin()
    wire.wait(wire.reply(result={"stopReason": "cancelled"}))
    wire.adapter.prompt(Prompt(text=text.replace("^", ""), expand=expand))
    assert wire.sent[-1]["params"]["prompt"][0]["text"] == text.replace("^", "" if expand else "\u2060")
