"""One conversation across the real CLIs."""

import pytest

from activecli import AsyncCommand, Claude
from activecli._providers import BUILT_IN, resolve
from activecli.testing import run, say
from tests.support.agents import approve
from tests.support.leaks import is_running


@pytest.fixture
def scripted(real_cli, agent_script):
    return {name: agent_script.provider(resolve(name).replace(binary=real_cli(name))) for name in BUILT_IN}


@pytest.mark.runtimes("asyncio")
async def test_each_provider_is_told_each_turn_once_and_keeps_its_session(scripted, agent_script, project):
    names = [*scripted, *reversed(scripted)]
    sessions, pids = {}, []
    command = AsyncCommand.open(scripted[names[0]], working_dir=project)
    for number, name in enumerate(names):
        if number == len(scripted):  # The way back is taken by another command.
            await command.aclose()
            command = AsyncCommand.load(command.save(), scripted[name])
        agent_script.add(say(f"answer-{number}."))
        result = await command.set_provider(scripted[name]).ask(f"question-{number}.")

        assert (result.text, result.provider) == (f"answer-{number}.", name)
        assert sessions.setdefault(name, result.session_id) == result.session_id
        transcript = agent_script.requests[-1].transcript
        said = [f"{kind}-{earlier}." for earlier in range(number) for kind in ("question", "answer")]
        assert [transcript.count(text) for text in said] == [1] * len(said)
        assert sorted(said, key=transcript.index) == said
        assert not any(map(is_running, pids))
        pids.append(command.pid)
    await command.aclose()
    assert [result.provider for result in command.history] == names
    assert command.total_cost_usd is None  # Codex names no price.


@pytest.mark.runtimes("blocking")
async def test_tool_calls_are_carried_over_and_models_are_not(scripted, agent_script, project):
    agent_script.add(run("touch heron.txt"), say("made"))
    options = {"working_dir": project, "permissions": "ask-before-edit", "on_permission": approve}
    async with AsyncCommand.open(scripted["claude"], model="haiku", **options) as command:
        await command.ask("make a file")
        command.provider = scripted["codex"]
        assert command.model is None
        assert "restart" in command.inspect()
        await command.ask("review it")
        assert "touch heron.txt" in agent_script.requests[-1].transcript
        assert "haiku" not in agent_script.requests[-1].model
        command.provider = scripted["claude"]
        assert command.model == "haiku"


async def test_context_can_be_left_behind(fake, project):
    class Other(Claude):
        name = "other"

    async with AsyncCommand.open(fake.provider(), working_dir=project, carry_context=False) as command:
        await command.ask("first")
        await command.set_provider(Other(fake.argv)).ask("second")
    assert fake.prompts == ["first", "second"]


async def test_only_the_latest_turns_of_a_long_conversation_are_carried(fake, project):
    class Other(Claude):
        name = "other"

    async with AsyncCommand.open(fake.provider(), working_dir=project) as command:
        for number in range(8):
            await command.ask(f"turn-{number} " + "x" * 20_000)
        await command.set_provider(Other(fake.argv)).ask("and now")
    told = fake.prompts[-1]
    assert len(told) < 101_000
    assert "turn-7" in told
    assert "turn-0" not in told
    assert "earlier turns are left out" in told
