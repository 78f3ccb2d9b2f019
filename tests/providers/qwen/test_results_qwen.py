"""Qwen Code: what it reports is so, and its work ends with the turn."""

import json

import pytest

from activecli import (
    AuthError,
    Client,
    PermissionRequestEvent,
    QuestionEvent,
    RateLimitError,
    RetryEvent,
    ToolCallEvent,
    TurnFailedError,
    UnsupportedError,
    VersionMismatchError,
)
from activecli.testing import call, edit, fail, run, say, subagent, write
from activecli.testing._conformance.helpers import applied, approve
from tests.support.agents import of_type
from tests.support.gemini import put

pytestmark = pytest.mark.timeout(300)


def test_retries_are_told_and_come_to_an_end(start, agent_script, events):
    agent_script.add(fail(429), fail(503), fail(404, "The model `x` does not exist"), say("Back."))
    with start() as command:
        with pytest.raises(RateLimitError) as limited:
            command.ask("one")
        assert [retry.attempt for retry in of_type(RetryEvent, events)] == [1, 2, 3, 4]
        with pytest.raises(TurnFailedError) as down:
            command.ask("two")
        with pytest.raises(TurnFailedError, match="does not exist") as unknown:
            command.ask("three")
        assert command.ask("four").text == "Back."
    found = [(caught.value.status, caught.value.retryable) for caught in (limited, down, unknown)]
    assert found == [(429, True), (503, True), (404, False)]


def test_no_model_is_called_outside_a_turn(start, settings, agent_script):
    memory = dict.fromkeys(("enableManagedAutoMemory", "enableManagedAutoDream", "enableAutoSkill"), True)
    settings(fastModel="two", memory=memory, ui={"enableFollowupSuggestions": True})
    agent_script.add(subagent("Look"), say("Found."), call("run_shell_command", command="true", is_background=True))
    with start(on_permission=approve) as command:
        used = [command.ask(f"Remember that I like number {number}").usage.total_tokens for number in range(4)]
    assert (used, len(agent_script.requests)) == ([440, 110, 110, 110], 7)
    (chat,) = agent_script.home.glob(".qwen/projects/*/chats/*.jsonl")
    assert "custom_title" not in chat.read_text()


def test_choosing_a_model_leaves_the_users_settings_alone(start, settings, agent_script):
    path = settings()
    before = path.read_bytes()
    with start(model="two") as command:
        assert [model.id for model in command.models()] == ["one", "two"]
        first = command.ask("go")
        command.model = "default"
        second = command.ask("again")
        for text in "/model two", "/clear", "/nonesuch":
            with pytest.raises(UnsupportedError, match="has no command"):
                command.ask(text, expand=True)
        assert command.ask("/status", expand=True).text
    assert [first.model, second.model] == [request.model for request in agent_script.requests] == ["two", "one"]
    assert path.read_bytes() == before


def test_questions_are_answered_or_declined(start, agent_script):
    options = [{"label": label, "description": label} for label in ("Red", "Blue")]
    ask = call("ask_user_question", questions=[{"question": "Which?", "header": "Colour", "options": options}])
    agent_script.add(ask, ask, say("Done."), ask)
    with start() as command:
        for event in command.send("go"):
            if isinstance(event, QuestionEvent):
                assert event.questions[0].options == ("Red", "Blue")
                event.answer(["Blue"]) if len(agent_script.requests) == 1 else event.deny("Decide alone.")
        for event in (turn := command.send("again")):
            if isinstance(event, QuestionEvent):
                event.defer()
                command.interrupt()
        assert (turn.result().status, len(agent_script.requests)) == ("interrupted", 4)
    assert "Blue" in agent_script.requests[1].tool_results[0]
    assert agent_script.requests[2].tool_results == ["Decide alone."]


@pytest.mark.parametrize("rules", [[], ["Edit"]], ids=["asked", "unasked"])
def test_a_diff_has_the_files_line_endings_and_mark(start, settings, agent_script, project, events, rules):
    settings(permissions={"allow": rules})
    before = {"dos": "\ufeffone\r\ntwo\r\n", "whole": "old\r\n", "empty": ""}
    for name, text in before.items():
        (project / name).write_bytes(text.encode())
    agent_script.add(edit("dos", "two", "2\n3"), write("whole", "new\n"), write("empty", "full\n"))
    agent_script.add(subagent("Work"), write(project / "theirs", "x\n"), say("Did it."), run("echo out; exit 3"))
    with start(on_permission=approve) as command:
        result = command.ask("go")
    patch = "".join(event.diff for event in of_type(ToolCallEvent, events) if event.kind == "edit")
    assert applied(patch, before) == {path.name: path.read_bytes().decode() for path in project.iterdir()}
    assert "".join(event.diff or "" for event in of_type(PermissionRequestEvent, events)) == ("" if rules else patch)
    assert (result.tool_calls[-1].is_error, "out" in result.tool_calls[-1].output) == (True, True)


def test_a_quick_commands_output_is_never_lost(start, agent_script):
    steps = [run(f"echo out-{number}; exit 1") for number in range(60)]
    with start(on_permission=approve) as command:
        for part in steps[:20], steps[20:40], steps[40:]:
            agent_script.add(*part)
            command.ask("go")
    outputs = [one.output for result in command.history for one in result.tool_calls]
    assert outputs == [f"out-{number}" for number in range(60)]


def test_the_client_tells_version_login_and_servers(qwen, settings, start, agent_script, project):
    settings(mcpServers=agent_script.mcp_servers)
    client = Client(qwen, working_dir=project, timeout=120)
    assert client.version_status() == "tested"
    assert (client.auth_status().logged_in, client.sessions()) == (True, [])
    assert [(server.name, server.status) for server in client.mcp_servers()] == [("forms", "connected")]
    keyless = qwen.replace(env={**qwen.env, "OPENAI_API_KEY": None})
    assert not Client(keyless, working_dir=project, timeout=120).auth_status().logged_in
    with pytest.raises(AuthError, match="/auth"), start(keyless) as command:
        command.ask("go")
    assert agent_script.requests == []


def test_an_old_node_is_refused_with_the_cure(start, qwen, agent_script, tmp_path):
    older = put(tmp_path / "older.cjs", "delete require('node:module').registerHooks;")
    provider = qwen.replace(env={**qwen.env, "NODE_OPTIONS": f"--require {json.dumps(str(older))}"})
    with pytest.raises(VersionMismatchError, match=r"Node 22\.15.*npm install"), start(provider) as command:
        command.ask("go")
    assert agent_script.requests == []
