"""Forks, rewinds and saved snapshots, judged by what the model is sent."""

import json
import re

import pytest

from activecli import AsyncClient, AsyncCommand, BudgetTracker, NoticeEvent, TextDeltaEvent, TurnFailedError
from activecli.testing import Script, fail, hang, run, say
from activecli.testing._conformance.helpers import of_type
from activecli.testing._conformance.needs import needs

WORDS = "amber", "birch", "cedar", "dune", "ember", "fjord"


@pytest.fixture
def knows(agent_script):
    """Asks a command something, and gives the words that its model was sent, each as often as it was."""

    async def ask(command):
        await command.ask("What do you know?")
        return re.findall("|".join(f"(?<=word-){word}" for word in WORDS), agent_script.requests[-1].transcript)

    return ask


async def tell(command, *words):
    return [await command.ask(f"Remember word-{word}") for word in words]


def was_retold(script):
    return "took place without you" in script.requests[-1].transcript


@needs("usage")
async def test_a_fork_and_its_parent_go_their_own_ways(open_command, provider, agent_script, knows):
    budget = BudgetTracker(max_tokens=10**6)
    async with open_command(budget=budget) as parent:
        first, _ = await tell(parent, "amber", "birch")
        whole, early = await parent.fork(), await parent.fork(after=first)
        await tell(parent, "cedar")
        async with early:
            spent = budget.total_tokens
            assert await knows(early) == ["amber"]
            assert early.history[-1].usage.total_tokens == budget.total_tokens - spent == first.usage.total_tokens
            assert early.history[-1].cost_usd == first.cost_usd == pytest.approx(early.total_cost_usd)
            assert was_retold(agent_script) is not provider.capabilities.native_fork
            await tell(early, "dune")
        assert await knows(parent) == ["amber", "birch", "cedar"]
    async with whole:
        assert await knows(whole) == ["amber", "birch"]
    assert len({parent.session_id, whole.session_id, early.session_id}) == 3


@needs("usage")
async def test_a_rewind_forgets_turns_and_keeps_their_cost(open_command, provider, agent_script, project, knows, place):
    async with open_command() as command:
        first, *_ = await tell(command, "amber", "birch", "cedar")
        session, cost = command.session_id, command.total_cost_usd
        assert await command.rewind(files=False) == ()
        assert (len(command.history), command.total_cost_usd) == (2, cost)
        if provider.capabilities.native_rewind:
            stored = await AsyncClient(provider, working_dir=project, place=place).read_session(session)
            assert [turn.message for turn in stored] == ["Remember word-amber", "Remember word-birch"]
        assert await knows(command) == ["amber", "birch"]
        assert command.history[-1].usage == first.usage
        assert (command.session_id == session) is provider.capabilities.native_rewind
        assert was_retold(agent_script) is not provider.capabilities.native_fork
        await command.rewind(files=False, after=first)
        await command.stop()
        assert await knows(command) == ["amber"]
        await command.rewind(files=False)
        await command.rewind(files=False)
        assert command.history == []
        assert await knows(command) == []


async def test_a_failed_or_interrupted_turn_is_rewound_too(open_command, agent_script, knows):
    agent_script.add(say("ok"), run("ls"), fail(401), hang("Let me"))
    async with open_command(on_permission=lambda request: request.approve()) as command:
        await tell(command, "amber")
        with pytest.raises(TurnFailedError):
            await tell(command, "birch")
        await command.rewind(files=False)
        async with await command.send("Remember word-cedar") as turn:
            async for event in turn:
                if isinstance(event, TextDeltaEvent):
                    break
        await command.rewind(files=False)
        assert await knows(command) == ["amber"]


async def test_a_fork_outlives_a_rewind_of_its_point(open_command, knows):
    async with open_command() as parent:
        await tell(parent, "amber", "birch")
        fork = await parent.fork()
        await parent.rewind(files=False)
        await tell(parent, "cedar")
    async with fork:
        assert await knows(fork) == ["amber", "birch"]


@needs("compact")
async def test_forks_and_rewinds_cross_a_compaction(open_command, agent_script, knows):
    agent_script.summarize(say("word-fjord"))
    async with open_command() as command:
        first, _ = await tell(command, "amber", "birch")
        await command.compact()
        async with await command.fork() as fork:
            assert "fjord" in await knows(fork)
        await tell(command, "cedar")
        await command.stop()
        await command.rewind(files=False, after=first)
        assert await knows(command) == ["amber"]


async def test_forks_and_rewinds_cross_a_switch(open_command, provider, other_provider, knows):
    async with open_command() as command:
        await tell(command, "amber")
        [second] = await tell(command.set_provider(other_provider), "birch")
        await tell(command.set_provider(provider), "cedar")
        async with await command.fork(provider=other_provider) as fork:
            assert await knows(fork) == ["amber", "birch", "cedar"]
        await command.rewind(files=False, after=second)
        assert await knows(command) == ["amber", "birch"]
        await command.rewind(files=False, after=command.history[0])
        assert await knows(command.set_provider(other_provider)) == ["amber"]


@needs("sessions")
async def test_a_save_is_a_snapshot_for_both_sides(open_command, provider, knows, place):
    events = []
    async with open_command(on_event=events.append) as command:
        await tell(command, "amber")
        early = command.save()
        await tell(command, "birch")
        async with AsyncCommand.load(early, provider, on_event=events.append, place=place) as loaded:
            assert await knows(loaded) == ["amber"]
        assert ["moved on" in notice.text for notice in of_type(NoticeEvent, events)].count(True) == 1
        await command.stop()
        async with AsyncCommand.load(command.save(), provider, place=place) as loaded:
            await tell(loaded, "cedar")
            assert loaded.session_id == command.session_id
        assert await knows(command) == ["amber", "birch"]


@needs("sessions", "ask-before-edit")
async def test_a_portable_save_resumes_in_another_home_and_folder(open_command, subject, tmp_path, place):
    async with open_command() as command:
        await tell(command, "amber", "birch")
        await command.rewind(files=False)
        await tell(command, "cedar")
        state = command.save(portable=True)
    assert "dummy-key" not in state
    (folder := tmp_path / "elsewhere").mkdir()
    with Script(run("touch here"), say("done")) as script:
        there = subject.scripted(script)
        approve = lambda request: request.approve()  # noqa: E731
        async with AsyncCommand.load(
            state, there, working_dir=folder, permissions="ask-before-edit", on_permission=approve, place=place
        ) as loaded:
            await loaded.ask("Go on")
        assert re.findall(r"word-(\w+)", script.requests[-1].transcript) == ["amber", "cedar"]
        assert "word-cedar" not in script.requests[-1].transcript.rpartition("</history>")[0]  # It was not retold.
    assert (folder / "here").exists()
    assert json.loads(loaded.save())["carried"] == {}


@needs("sessions", "native_fork")
async def test_a_portable_save_ends_at_its_own_point(open_command, provider, agent_script, subject, tmp_path, place):
    async with open_command() as parent:
        [first] = await tell(parent, "amber")
        fork, earlier = await parent.fork(), AsyncCommand.load(parent.save(), provider, place=place)
        await tell(parent, "birch")
        arrived = AsyncCommand.load(parent.save(portable=True), provider, place=place)
        async with fork, earlier, arrived, await arrived.fork(after=first) as second:
            states = [fork.save(portable=True), earlier.save(portable=True), second.save()]
    for number, state in enumerate(states):
        assert "word-birch" not in state
        (folder := tmp_path / f"elsewhere-{number}").mkdir()
        with Script() as script:
            there = subject.scripted(script)
            async with AsyncCommand.load(state, there, working_dir=folder, place=place) as loaded:
                await loaded.ask("Go on")
            assert re.findall(r"word-(\w+)", script.requests[-1].transcript) == ["amber"]
            assert not was_retold(script)
    async with AsyncCommand.load(states[0], provider, place=place) as at_home:
        await at_home.ask("Go on")
    assert ("word-birch" in agent_script.requests[-1].transcript, was_retold(agent_script)) == (False, False)
    stored = await AsyncClient(provider, working_dir=parent.working_dir, place=place).read_session(parent.session_id)
    assert len(stored) == 2


@needs("sessions")
async def test_a_resumed_session_has_its_history_and_is_listed(
    open_command, provider, agent_script, project, knows, place
):
    agent_script.add(run("ls"), say("first answer"), say("second answer"))
    async with open_command(on_permission=lambda request: request.approve()) as command:
        await tell(command, "amber", "birch")
    client, session = AsyncClient(provider, working_dir=project, place=place), command.session_id
    await client.rename_session(session, "Trees")
    [listed] = await client.sessions()
    assert (listed.id, listed.provider, listed.title) == (session, provider.name, "Trees")
    assert (listed.preview, listed.modified.tzinfo is not None) == ("Remember word-amber", True)
    async with open_command(resume=session) as resumed:
        await resumed.start()
        assert [result.text for result in resumed.history] == ["first answer", "second answer"]
        assert [call.command for call in resumed.history[0].tool_calls] == ["ls"]
        await resumed.rewind(files=False)
        assert await knows(resumed) == ["amber"]
    await client.delete_session(session)
    assert session not in [one.id for one in await client.sessions()]
