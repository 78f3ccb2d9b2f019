"""Hooks, async tools and steering at a tool's result, on the real Claude Code."""

import pytest

from activecli import AsyncCommand, Claude, ToolCallEvent, UnsupportedError
from activecli.claude import Hook
from activecli.testing import run, say, tool
from tests.support.agents import approve
from tests.support.twins import AsyncTools


async def test_hooks_see_and_block_calls_and_one_that_fails_blocks(claude, agent_script, project, caplog):
    seen = []

    async def guard(call):
        line = call["tool_input"]["command"]
        if "crash" in line:
            raise RuntimeError("the guard broke")
        return Hook.deny("not that one") if "denied" in line else True if "nonsense" in line else None

    def note(call):
        seen.append(call["hook_event_name"])

    hooks = {"PreToolUse": Hook(guard, matcher="Bash"), "PostToolUse": note, "UserPromptSubmit": [note], "Stop": note}
    agent_script.add(*(run(f"touch {name}") for name in ("denied", "crash", "nonsense", "fine")), say("done"))
    async with AsyncCommand.open(claude.replace(hooks=hooks), working_dir=project, on_permission=approve) as command:
        result = await command.ask("go")
    assert [path.name for path in project.iterdir()] == ["fine"]
    assert [call.is_error for call in result.tool_calls] == [True, True, True, False]
    assert seen == ["UserPromptSubmit", "PostToolUse", "Stop"]
    assert "not that one" in agent_script.requests[1].transcript
    assert "the guard broke" in caplog.text


async def test_a_message_is_folded_in_at_a_tool_result(open_claude, agent_script):
    steered = []

    async def wait(seconds: float) -> str:
        await AsyncTools.until(lambda: steered)
        await AsyncTools.sleep(seconds)
        with pytest.raises(RuntimeError, match="inside a handler"):
            await command.ask("from within")
        return "waited"

    agent_script.add(tool("wait", seconds=0.2), say("turned"))
    async with open_claude(tools=[wait], permissions="dont-ask") as command:
        turn = await command.send("walk")
        async for event in turn:
            if isinstance(event, ToolCallEvent):
                steered.append(await turn.steer("go left"))
        result = await turn.result()
    assert (result.text, result.tool_calls[0].output, steered) == ("turned", "waited", [True])
    assert len(agent_script.requests) == 2
    assert "go left" in str(agent_script.requests[1].body)


@pytest.mark.runtimes("asyncio")
async def test_an_unknown_agent_is_refused(claude, project):
    async with AsyncCommand.open(claude.replace(agent="nobody"), working_dir=project) as command:
        with pytest.raises(UnsupportedError, match="no agent 'nobody'"):
            await command.ask("hi")


def test_a_hook_that_would_never_be_called_is_refused():
    with pytest.raises(ValueError, match="SessionStart"):
        Claude(hooks={"SessionStart": print})
