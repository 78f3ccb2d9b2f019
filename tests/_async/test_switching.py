"""One conversation across the real CLIs."""

import os
import signal
from contextlib import suppress

import pytest

from activecli import AsyncCommand, Claude, CliExitedError, DeadlineError, RetryPolicy, TurnFailedError
from activecli._providers import BUILT_IN, resolve
from activecli.testing import fail, hang, run, say
from tests.support.agents import approve
from tests.support.leaks import is_running
from tests.support.twins import AsyncTools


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


class Outgoing(Claude):
    name = "outgoing"


async def end_early(command, script, how):
    """Send a prompt, and end its turn before the model has answered."""
    when, _, way = how.partition(":")
    seen = len(script.requests)
    script.default = fail(500 if way == "retry" else 401) if when == "failed" else hang("half " * (when == "text"))
    if way == "retry":
        script.add(script.default)
        script.default = say("ok")
    turn = await command.send("never mind", timeout=0.5 if way == "timeout" else None)
    if when == "asked":
        await AsyncTools.until(lambda: len(script.requests) > seen)
    elif when == "text":
        async for event in turn:
            if getattr(event, "text", "").startswith("half"):
                break
    if way == "stop":
        await command.stop()
    elif way == "interrupt":
        await turn.interrupt()
    elif way == "crash":
        os.killpg(command.pid, signal.SIGKILL)
    with suppress(CliExitedError, DeadlineError, TurnFailedError):
        await turn.result()
    script.default = say("ok")


every_cli = pytest.mark.thorough(*BUILT_IN)


@pytest.mark.timeout(400)
@pytest.mark.skipif(os.name == "nt", reason="It kills a process group.")
@pytest.mark.parametrize(
    "endings",
    [
        pytest.param(("asked:stop", "text:crash"), marks=pytest.mark.thorough),
        pytest.param(("asked:crash", "sent:stop", "text:interrupt", "failed", "failed:retry"), marks=every_cli),
        pytest.param(("sent:interrupt", "sent:crash", "asked:interrupt", "text:stop", "sent:timeout"), marks=every_cli),
    ],
    ids=lambda endings: endings[0],
)
async def test_missed_turns_are_told_once_however_the_first_turn_after_a_switch_ends(
    provider, agent_script, project, endings
):
    """The first ending meets a new session, and the others one that is switched back to."""
    stand_in = agent_script.provider()
    outgoing = Outgoing(stand_in.binary, env=stand_in.env, clear_env=True)
    command, sessions = AsyncCommand.open(outgoing, working_dir=project), set()
    for number, how in enumerate(endings):
        if how == "failed:retry":
            await command.aclose()
            command = AsyncCommand.load(command.save(), provider, retry=RetryPolicy(initial_backoff=0))
        await command.set_provider(outgoing).ask(f"question-{number}.")
        await end_early(command.set_provider(provider), agent_script, how)
        if number % 2:  # What is still in doubt is saved too.
            await command.aclose()
            command = AsyncCommand.load(command.save(), provider)
        sessions.add((await command.ask("go on")).session_id)
        transcript = agent_script.requests[-1].transcript
        assert [transcript.count(f"question-{n}.") for n in range(number + 1)] == [1] * (number + 1), how
    await command.aclose()
    assert len(sessions) == 1


@pytest.mark.parametrize("how", ["asked:stop", "failed:retry"])
async def test_missed_turns_are_told_once_on_the_stand_in_too(agent_script, project, how):
    stand_in = agent_script.provider()
    outgoing = Outgoing(stand_in.binary, env=stand_in.env, clear_env=True)
    async with AsyncCommand.open(outgoing, working_dir=project, retry=RetryPolicy(initial_backoff=0)) as command:
        await command.ask("the question")
        await end_early(command.set_provider(stand_in), agent_script, how)
        await command.ask("go on")
        pid = command.pid
        await command.ask("and on")
        assert (agent_script.requests[-1].transcript.count("the question"), command.pid) == (1, pid)


@every_cli
@pytest.mark.runtimes("asyncio")
@pytest.mark.parametrize(("name", "text"), [("gemini", "/memory show"), ("claude", "/context")])
async def test_a_slash_command_after_a_switch_does_not_lose_the_missed_turns(
    scripted, agent_script, project, name, text
):
    async with AsyncCommand.open(scripted["codex"], working_dir=project) as command:
        await command.ask("the question")
        await command.set_provider(scripted[name]).ask(text, expand=True)
        await command.stop()
        await command.ask("go on")
    assert agent_script.requests[-1].transcript.count("the question") == 1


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
