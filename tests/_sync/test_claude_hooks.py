# Generated from tests/_async/test_claude_hooks.py by build_sync.py. Do not edit.
"""Hooks, async tools and steering at a tool's result, on the real Claude Code."""

import pytest

from activecli import Claude, Command, ToolCallEvent, UnsupportedError
from activecli.claude import Hook
from activecli.testing import run, say, tool
from tests.support.agents import approve
from tests.support.twins import Tools


def test_hooks_see_and_block_calls_and_one_that_fails_blocks(claude, agent_script, project, caplog):
    seen = []

    def guard(call):
        line = call["tool_input"]["command"]
        if "crash" in line:
            raise RuntimeError("the guard broke")
        return Hook.deny("not that one") if "denied" in line else True if "nonsense" in line else None

    def note(call):
        seen.append(call["hook_event_name"])

    hooks = {"PreToolUse": Hook(guard, matcher="Bash"), "PostToolUse": note, "UserPromptSubmit": [note], "Stop": note}
    agent_script.add(*(run(f"touch {name}") for name in ("denied", "crash", "nonsense", "fine")), say("done"))
    with Command.open(claude.replace(hooks=hooks), working_dir=project, on_permission=approve) as command:
        result = command.ask("go")
    assert [path.name for path in project.iterdir()] == ["fine"]
    assert [call.is_error for call in result.tool_calls] == [True, True, True, False]
    assert seen == ["UserPromptSubmit", "PostToolUse", "Stop"]
    assert "not that one" in agent_script.requests[1].transcript
    assert "the guard broke" in caplog.text


def test_a_message_is_folded_in_at_a_tool_result(open_claude, agent_script):
    steered = []

    def wait(seconds: float) -> str:
        Tools.until(lambda: steered)
        Tools.sleep(seconds)
        with pytest.raises(RuntimeError, match="inside a handler"):
            command.ask("from within")
        return "waited"

    agent_script.add(tool("wait", seconds=0.2), say("turned"))
    with open_claude(tools=[wait], permissions="dont-ask") as command:
        turn = command.send("walk")
        for event in turn:
            if isinstance(event, ToolCallEvent):
                steered.append(turn.steer("go left"))
        result = turn.result()
    assert (result.text, result.tool_calls[0].output, steered) == ("turned", "waited", [True])
    assert len(agent_script.requests) == 2
    assert "go left" in str(agent_script.requests[1].body)


@pytest.mark.runtimes("asyncio")
def test_an_unknown_agent_is_refused(claude, project):
    with Command.open(claude.replace(agent="nobody"), working_dir=project) as command:
        with pytest.raises(UnsupportedError, match="no agent 'nobody'"):
            command.ask("hi")


def test_a_hook_that_would_never_be_called_is_refused():
    with pytest.raises(ValueError, match="SessionStart"):
        Claude(hooks={"SessionStart": print})
