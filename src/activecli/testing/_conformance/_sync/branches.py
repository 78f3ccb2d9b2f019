# Generated from src/activecli/testing/_conformance/_async/branches.py by build_sync.py. Do not edit.
"""Forks, rewinds and saved snapshots, judged by what the model is sent."""

import json
import re

import pytest

from activecli import BudgetTracker, Client, Command, NoticeEvent, TextDeltaEvent, TurnFailedError
from activecli.testing import Script, fail, hang, run, say
from activecli.testing._conformance.helpers import of_type
from activecli.testing._conformance.needs import needs

WORDS = "amber", "birch", "cedar", "dune", "ember", "fjord"


@pytest.fixture
def knows(agent_script):
    """Asks a command something, and gives the words that its model was sent, each as often as it was."""

    def ask(command):
        command.ask("What do you know?")
        return re.findall("|".join(f"(?<=word-){word}" for word in WORDS), agent_script.requests[-1].transcript)

    return ask


def tell(command, *words):
    return [command.ask(f"Remember word-{word}") for word in words]


def was_retold(script):
    return "took place without you" in script.requests[-1].transcript


@needs("usage")
def test_a_fork_and_its_parent_go_their_own_ways(open_command, provider, agent_script, knows):
    budget = BudgetTracker(max_tokens=10**6)
    with open_command(budget=budget) as parent:
        first, _ = tell(parent, "amber", "birch")
        whole, early = parent.fork(), parent.fork(after=first)
        tell(parent, "cedar")
        with early:
            spent = budget.total_tokens
            assert knows(early) == ["amber"]
            assert early.history[-1].usage.total_tokens == budget.total_tokens - spent == first.usage.total_tokens
            assert early.history[-1].cost_usd == first.cost_usd == pytest.approx(early.total_cost_usd)
            assert was_retold(agent_script) is not provider.capabilities.native_fork
            tell(early, "dune")
        assert knows(parent) == ["amber", "birch", "cedar"]
    with whole:
        assert knows(whole) == ["amber", "birch"]
    assert len({parent.session_id, whole.session_id, early.session_id}) == 3


@needs("usage")
def test_a_rewind_forgets_turns_and_keeps_their_cost(open_command, provider, agent_script, project, knows, place):
    with open_command() as command:
        first, *_ = tell(command, "amber", "birch", "cedar")
        session, cost = command.session_id, command.total_cost_usd
        assert command.rewind(files=False) == ()
        assert (len(command.history), command.total_cost_usd) == (2, cost)
        if provider.capabilities.native_rewind:
            stored = Client(provider, working_dir=project, place=place).read_session(session)
            assert [turn.message for turn in stored] == ["Remember word-amber", "Remember word-birch"]
        assert knows(command) == ["amber", "birch"]
        assert command.history[-1].usage == first.usage
        assert (command.session_id == session) is provider.capabilities.native_rewind
        assert was_retold(agent_script) is not provider.capabilities.native_fork
        command.rewind(files=False, after=first)
        command.stop()
        assert knows(command) == ["amber"]
        command.rewind(files=False)
        command.rewind(files=False)
        assert command.history == []
        assert knows(command) == []


def test_a_failed_or_interrupted_turn_is_rewound_too(open_command, agent_script, knows):
    agent_script.add(say("ok"), run("ls"), fail(401), hang("Let me"))
    with open_command(on_permission=lambda request: request.approve()) as command:
        tell(command, "amber")
        with pytest.raises(TurnFailedError):
            tell(command, "birch")
        command.rewind(files=False)
        with command.send("Remember word-cedar") as turn:
            for event in turn:
                if isinstance(event, TextDeltaEvent):
                    break
        command.rewind(files=False)
        assert knows(command) == ["amber"]


def test_a_fork_outlives_a_rewind_of_its_point(open_command, knows):
    with open_command() as parent:
        tell(parent, "amber", "birch")
        fork = parent.fork()
        parent.rewind(files=False)
        tell(parent, "cedar")
    with fork:
        assert knows(fork) == ["amber", "birch"]


@needs("compact")
def test_forks_and_rewinds_cross_a_compaction(open_command, agent_script, knows):
    agent_script.summarize(say("word-fjord"))
    with open_command() as command:
        first, _ = tell(command, "amber", "birch")
        command.compact()
        with command.fork() as fork:
            assert "fjord" in knows(fork)
        tell(command, "cedar")
        command.stop()
        command.rewind(files=False, after=first)
        assert knows(command) == ["amber"]


def test_forks_and_rewinds_cross_a_switch(open_command, provider, other_provider, knows):
    with open_command() as command:
        tell(command, "amber")
        [second] = tell(command.set_provider(other_provider), "birch")
        tell(command.set_provider(provider), "cedar")
        with command.fork(provider=other_provider) as fork:
            assert knows(fork) == ["amber", "birch", "cedar"]
        command.rewind(files=False, after=second)
        assert knows(command) == ["amber", "birch"]
        command.rewind(files=False, after=command.history[0])
        assert knows(command.set_provider(other_provider)) == ["amber"]


@needs("sessions")
def test_a_save_is_a_snapshot_for_both_sides(open_command, provider, knows, place):
    events = []
    with open_command(on_event=events.append) as command:
        tell(command, "amber")
        early = command.save()
        tell(command, "birch")
        with Command.load(early, provider, on_event=events.append, place=place) as loaded:
            assert knows(loaded) == ["amber"]
        assert ["moved on" in notice.text for notice in of_type(NoticeEvent, events)].count(True) == 1
        command.stop()
        with Command.load(command.save(), provider, place=place) as loaded:
            tell(loaded, "cedar")
            assert loaded.session_id == command.session_id
        assert knows(command) == ["amber", "birch"]


@needs("sessions", "ask-before-edit")
def test_a_portable_save_resumes_in_another_home_and_folder(open_command, subject, tmp_path, place):
    with open_command() as command:
        tell(command, "amber", "birch")
        command.rewind(files=False)
        tell(command, "cedar")
        state = command.save(portable=True)
    assert "dummy-key" not in state
    (folder := tmp_path / "elsewhere").mkdir()
    with Script(run("touch here"), say("done")) as script:
        there = subject.scripted(script)
        approve = lambda request: request.approve()  # noqa: E731
        with Command.load(
            state, there, working_dir=folder, permissions="ask-before-edit", on_permission=approve, place=place
        ) as loaded:
            loaded.ask("Go on")
        assert re.findall(r"word-(\w+)", script.requests[-1].transcript) == ["amber", "cedar"]
        assert "word-cedar" not in script.requests[-1].transcript.rpartition("</history>")[0]  # It was not retold.
    assert (folder / "here").exists()
    assert json.loads(loaded.save())["carried"] == {}


@needs("sessions", "native_fork")
def test_a_portable_save_ends_at_its_own_point(open_command, provider, agent_script, subject, tmp_path, place):
    with open_command() as parent:
        [first] = tell(parent, "amber")
        fork, earlier = parent.fork(), Command.load(parent.save(), provider, place=place)
        tell(parent, "birch")
        arrived = Command.load(parent.save(portable=True), provider, place=place)
        with fork, earlier, arrived, arrived.fork(after=first) as second:
            states = [fork.save(portable=True), earlier.save(portable=True), second.save()]
    for number, state in enumerate(states):
        assert "word-birch" not in state
        (folder := tmp_path / f"elsewhere-{number}").mkdir()
        with Script() as script:
            there = subject.scripted(script)
            with Command.load(state, there, working_dir=folder, place=place) as loaded:
                loaded.ask("Go on")
            assert re.findall(r"word-(\w+)", script.requests[-1].transcript) == ["amber"]
            assert not was_retold(script)
    with Command.load(states[0], provider, place=place) as at_home:
        at_home.ask("Go on")
    assert ("word-birch" in agent_script.requests[-1].transcript, was_retold(agent_script)) == (False, False)
    stored = Client(provider, working_dir=parent.working_dir, place=place).read_session(parent.session_id)
    assert len(stored) == 2


@needs("sessions")
def test_a_resumed_session_has_its_history_and_is_listed(
    open_command, provider, agent_script, project, knows, place
):
    agent_script.add(run("ls"), say("first answer"), say("second answer"))
    with open_command(on_permission=lambda request: request.approve()) as command:
        tell(command, "amber", "birch")
    client, session = Client(provider, working_dir=project, place=place), command.session_id
    client.rename_session(session, "Trees")
    [listed] = client.sessions()
    assert (listed.id, listed.provider, listed.title) == (session, provider.name, "Trees")
    assert (listed.preview, listed.modified.tzinfo is not None) == ("Remember word-amber", True)
    with open_command(resume=session) as resumed:
        resumed.start()
        assert [result.text for result in resumed.history] == ["first answer", "second answer"]
        assert [call.command for call in resumed.history[0].tool_calls] == ["ls"]
        resumed.rewind(files=False)
        assert knows(resumed) == ["amber"]
    client.delete_session(session)
    assert session not in [one.id for one in client.sessions()]
