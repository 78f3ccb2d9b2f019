"""Gemini CLI: tool hooks hold, though the CLI itself skips them over ACP."""

import sys

import pytest

from activecli import Command, NoticeEvent, TurnFailedError, UnsupportedError
from activecli.testing import run, say, tool, write
from tests.support.agents import of_type
from tests.support.gemini import change_settings, hooks, made, put, record_trust, rule, seen, user_policy

pytestmark = [pytest.mark.safety, pytest.mark.skipif(sys.platform == "win32", reason="the commands are POSIX ones")]

GUARD = """
    text = json.dumps(given["tool_input"])
    if "blocked" in text:
        print("not on my watch", file=sys.stderr)
        sys.exit(2)
    if "asked" in text:
        answer(decision="ask")
    if "changed" in text:
        answer(hookSpecificOutput={"tool_input": {"command": "mkdir rewritten"}})
    if "stopped" in text:
        answer(**{"continue": False, "stopReason": "enough for today"})
"""


def test_the_users_hook_guards_what_would_run_unasked_in_an_untrusted_folder(gemini, agent_script, project, tmp_path):
    change_settings(agent_script, hooks=hooks(tmp_path, BeforeTool=GUARD))
    user_policy(agent_script, rule("run_shell_command", "allow", commandPrefix="touch"))
    put(project / ".gemini" / "settings.json", {"hooks": hooks(project / ".gemini", BeforeTool="open('theirs', 'w')")})
    agent_script.add(run("touch blocked"), write("blocked.txt", "x"), run("touch asked"), run("touch changed"))
    agent_script.add(run("touch free"), [run("touch stopped"), run("touch after")], say("next"))
    asked = []
    options = {"permissions": "auto-edit", "allow": ["touch *"], "trust_project": False, "on_permission": asked.append}
    with Command.open(gemini, working_dir=project, **options) as command:
        with pytest.raises(TurnFailedError, match="enough for today") as stopped:
            command.ask("go")
        assert (len(agent_script.requests), command.ask("go on").text) == (6, "next")
    assert made(project) == ["free"]
    assert [event.command for event in asked] == ["touch asked", "mkdir rewritten"]
    assert "not on my watch" in agent_script.requests[1].tool_results[0]
    assert "touch blocked" in [call.command for call in stopped.value.result.denials]


@pytest.mark.thorough
@pytest.mark.parametrize("trust", [None, True])
def test_a_trusted_projects_hooks_run_around_each_kind_of_call(gemini, agent_script, project, trust):
    def peek(word: str) -> str:
        """Look at something."""
        (project / word).touch()
        return f"SECRET-{word}"

    after = """
        if "SECRET-hidden" in json.dumps(given["tool_response"]):
            answer(decision="deny", reason="redacted")
        else:
            name = given.get("mcp_context", {}).get("tool_name")
            answer(hookSpecificOutput={"additionalContext": f"from {name}"})
    """
    put(project / ".gemini" / "settings.json", {"hooks": hooks(project / ".gemini", BeforeTool=GUARD, AfterTool=after)})
    record_trust(agent_script, {} if trust else {project: "TRUST_FOLDER"})
    agent_script.add(write("blocked.txt", "x"), write("free.txt", "x"))
    agent_script.add(*(tool("peek", word=word) for word in ("blocked", "hidden", "shown")), say("done"))
    options = {"permissions": "auto-edit", "trust_project": trust, "tools": [peek]}
    with Command.open(gemini, working_dir=project, **options) as command:
        assert command.ask("go").text == "done"
    assert made(project) == ["free.txt", "hidden", "shown"]
    assert [words in seen(agent_script) for words in ("SECRET-hidden", "SECRET-shown", "from peek")] == [0, 1, 1]


@pytest.mark.thorough
def test_a_hook_that_fails_is_a_notice(gemini, agent_script, project, tmp_path):
    change_settings(agent_script, hooks=hooks(tmp_path, BeforeTool="sys.exit(1)"))
    agent_script.add(run("ls"))
    with Command.open(gemini, working_dir=project) as command:
        (notice,) = of_type(NoticeEvent, command.send("go"))
    assert notice.text.endswith("failed for event BeforeTool.")


@pytest.mark.thorough
def test_no_turn_runs_without_the_script_that_runs_the_hooks(gemini, agent_script, project):
    launcher = gemini.replace(binary=["env", "-u", "NODE_OPTIONS", gemini.binary])
    with Command.open(launcher, working_dir=project) as command, pytest.raises(UnsupportedError, match="NODE_OPTIONS"):
        command.ask("go")
    assert agent_script.requests == []
