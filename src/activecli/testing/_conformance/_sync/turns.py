# Generated from src/activecli/testing/_conformance/_async/turns.py by build_sync.py. Do not edit.
"""Turns, their events and their prompts, alike on every CLI."""

import base64
import json
import pickle
import re

import psutil
import pytest

from activecli import (
    ClosedError,
    Command,
    PermissionRequestEvent,
    ResultEvent,
    Ssh,
    TextDeltaEvent,
    TextEvent,
    ThinkingEvent,
    ToolCallEvent,
    ToolResultEvent,
    TurnInFlightError,
    UnknownEvent,
)
from activecli.adapter import AcpProvider
from activecli.testing import hang, run, say, think, write
from activecli.testing._conformance.helpers import PNG, approve, of_type, streamed
from activecli.testing._conformance.leaks import is_running
from activecli.testing._conformance.needs import needs


@needs("ask-before-edit")
def test_a_turn_streams_text_and_edits_a_file_once_approved(provider, project, agent_script, place):
    agent_script.add(write(str(project / "tests.txt"), "migrated\n"), say("The tests are migrated."))
    with Command.open(provider, working_dir=project, place=place) as command:
        command.set_permissions("ask-before-edit").set_message("Migrate the tests")
        assert command.pid is None

        printed = ""
        turn = command.send()
        for event in turn:
            match event:
                case TextDeltaEvent(text=text):
                    printed += text
                case PermissionRequestEvent(kind="edit"):
                    assert not (project / "tests.txt").exists()
                    event.approve()
        result = turn.result()
        pid = command.pid

    assert printed == result.text == str(result) == "The tests are migrated."
    assert (project / "tests.txt").read_text() == "migrated\n"
    assert "Migrate the tests" in agent_script.requests[0].text
    assert (result.status, result.origin, result.provider) == ("completed", "user", provider.name)
    assert result.session_id == command.session_id
    assert [(call.kind, call.paths) for call in result.tool_calls] == [("edit", (str(project / "tests.txt"),))]
    assert command.history == [result]
    assert not is_running(pid)
    with pytest.raises(ClosedError):
        command.send("more")


def test_events_tell_the_whole_turn_in_order(open_command, agent_script):
    agent_script.add(
        think("A listing will do."), [say("Let me look."), run("echo found-$((6*7))")], say("All 한글 🙂.")
    )
    observed = []
    with open_command(on_permission=approve, on_event=observed.append) as command:
        turn = command.send("Look around")
        events = [event for event in turn]

    whole = of_type((ThinkingEvent, TextEvent, ToolCallEvent, ToolResultEvent, ResultEvent), events)
    assert [type(e) for e in whole] == [
        ThinkingEvent,
        TextEvent,
        ToolCallEvent,
        ToolResultEvent,
        TextEvent,
        ResultEvent,
    ]
    thought, before, call, output, after, end = whole
    assert (thought.text, before.text, after.text) == ("A listing will do.", "Let me look.", "All 한글 🙂.")
    for block in (before, after):
        assert streamed(e for e in events if getattr(e, "block_id", None) == block.block_id) == block.text
    assert call.kind == "execute"
    assert "echo found-" in call.command
    assert (output.id, output.is_error) == (call.id, False)
    assert "found-42" in output.text
    assert end is events[-1]
    assert end.result.text == "All 한글 🙂."
    assert of_type(UnknownEvent, events) == []

    numbers = [event.seq for event in events]
    assert numbers == sorted(set(numbers))
    assert [event.seq for event in observed if event.seq >= numbers[0]] == numbers
    for event in events:
        assert json.loads(event.to_json())["type"] == event.to_dict()["type"]
        assert pickle.loads(pickle.dumps(event)).to_dict() == event.to_dict()


def test_turns_share_one_process_and_one_conversation(open_command, agent_script):
    agent_script.add(say("first answer"), say("second answer"))
    with open_command() as command:
        command.start()
        pid = command.pid
        assert is_running(pid)
        assert agent_script.requests == []

        first = command.ask("first question")
        second = command.ask("second question")
        assert command.pid == pid

    assert [result.text for result in command.history] == ["first answer", "second answer"]
    assert first.session_id == second.session_id
    assert "first answer" in agent_script.requests[1].transcript
    assert "first question" not in agent_script.requests[1].text


def test_break_loses_nothing_and_spills_nothing_into_the_next_turn(open_command, agent_script):
    agent_script.add(say("one two three four five"), say("left unread"), say("its own"))
    with open_command() as command:
        turn = command.send("count")
        for event in turn:
            if isinstance(event, TextDeltaEvent):
                break
        assert streamed([event, *[later for later in turn]]) == "one two three four five"

        (command.send("nobody reads this")).result()
        assert streamed([event for event in command.send("next")]) == "its own"


def test_a_second_send_during_a_turn_is_refused_and_keeps_its_message(open_command, agent_script):
    agent_script.add(hang("working"))
    with open_command() as command:
        turn = command.send("first")
        command.message = "second"
        with pytest.raises(TurnInFlightError):
            command.send()
        assert (command.message, command.turn, turn.done) == ("second", turn, False)
    with pytest.raises(ClosedError):
        turn.result()


def test_an_observer_sees_every_turn_until_close_and_can_replay(open_command, agent_script):
    agent_script.add(say("one"), say("two"))
    with open_command() as command:
        live = command.events()
        command.ask("a")
        mark = of_type(ResultEvent, [event for event in command.send("b")])[0].seq
        replay = command.events(after=mark - 1)

    assert [e.result.text for e in of_type(ResultEvent, [event for event in live])] == ["one", "two"]
    assert [event.seq for event in replay][:1] == [mark]


def test_prompts_reach_the_model_as_text(open_command, provider, agent_script, project):
    (project / "secret.txt").write_text("the vault code is 8675309")
    prompts = [
        "/clear",
        "@secret.txt is a name",
        "$HOME",
        "--help",
        '!touch x "quoted" \\ \n 한글 🙂',
        "long " * 60_000 + "end",
    ]
    at = "@\u2060" if isinstance(provider, AcpProvider) and provider.profile.attaches_mentions else "@"
    with open_command() as command:
        for number, prompt in enumerate(prompts):
            command.ask(prompt)
            assert prompt.replace("@", at) in agent_script.requests[number].text
        assert "8675309" not in agent_script.requests[-1].transcript
        assert len({result.session_id for result in command.history}) == 1

        command.ask("half a pair \ud83d here")
        assert "half a pair" in agent_script.requests[-1].text
        agent_script.requests[-1].text.encode()


@needs("images")
def test_attachments_go_with_one_message_only(open_command, agent_script, project, place):
    (project / "dot.png").write_bytes(PNG)
    (project / "notes.txt").write_text("notes")
    (project / "docs").mkdir()
    (project / "docs/page.txt").write_text("page")
    with open_command() as command:
        command.set_attachments([project / "dot.png", project / "notes.txt", project / "docs"])
        command.ask("Describe these")
        assert (len(command.attachments), command.message) == (0, None)
        command.ask("And now nothing")

    first, second = agent_script.requests
    assert base64.b64encode(PNG).decode() in json.dumps(first.body)
    if isinstance(place, Ssh):  # It is given copies.
        assert re.search(r"/notes.txt\n/\S+/docs\n\nDescribe these", first.text)
    else:
        assert f"{project / 'notes.txt'}\n{project / 'docs'}\n\nDescribe these" in first.text
    assert "notes.txt" not in second.text


@needs("instructions")
def test_instructions_reach_the_model_but_not_the_process_list(open_command, agent_script):
    instructions = "Always answer in Latin. " + "And be brief. " * 20_000
    with open_command(instructions=instructions) as command:
        command.ask("a private question")
        argv = " ".join(psutil.Process(command.pid).cmdline())

    (request,) = agent_script.requests
    assert instructions.strip() in request.system + request.transcript
    assert "Latin" not in argv
    assert "private" not in argv
