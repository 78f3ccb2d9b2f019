"""`Acp`, on an agent that has none of the optional parts of the protocol and on one that has most."""

import json
import pickle
import re
import sys

import pytest

from activecli import (
    Acp,
    Attachment,
    Client,
    Command,
    Gemini,
    NoticeEvent,
    OpenCode,
    ResumeError,
    TextEvent,
    UnsupportedError,
    Usage,
)
from activecli.testing import run, say
from tests.support import FIXTURES
from tests.support.agents import PNG, approve, of_type

MINIMAL, HASTY, STARTER = (
    Acp([sys.executable, "-I", FIXTURES / "acp" / name], clear_env=True)
    for name in ("agent.py", "hasty.py", "starter.py")
)


def test_a_minimal_agent_takes_turns_and_has_every_request_answered(project):
    with Command.open(MINIMAL, working_dir=project, instructions="Be brief.", on_permission=approve) as command:
        first = command.ask("hello")
        with pytest.raises(UnsupportedError, match="images"):
            command.ask("look", attachments=[Attachment(PNG, "image/png")])
        second = command.ask(" /again", attachments=[])
    assert first.text.startswith("-32601 allow_once ")
    assert first.text.endswith("Be brief.\n</instructions>\n\nhello")
    assert second.text == "-32601 allow_once \u2060 /again"
    assert (second.session_id, second.usage, second.cost_usd) == ("s1", Usage(), None)


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"permissions": "plan"}, UnsupportedError, "the mode plan"),
        ({"trust_project": False}, UnsupportedError, "trust_project"),
        ({"model": "big"}, UnsupportedError, "refused the model big"),
        ({"mcp_servers": {"a": {"type": "http", "url": "http://127.0.0.1:1"}}}, UnsupportedError, "type http"),
        ({"mcp_servers": {"a": {"command": "a", "cwd": "/"}}}, UnsupportedError, "cannot carry cwd"),
        ({"resume": "s1"}, ResumeError, "cannot load sessions"),
    ],
)
def test_what_an_agent_lacks_raises_before_the_turn(project, options, kind, words):
    with pytest.raises(kind, match=words), Command.open(MINIMAL, working_dir=project, **options) as command:
        command.send("hello")


def test_updates_that_a_reply_overtook_go_where_they_belong(project):
    with Command.open(HASTY, working_dir=project, resume="s1", timeout=20) as command, command.events() as events:
        assert command.ask("one").text == "head tail"
        (project / "speak").touch()
        texts = (event.text for event in events if isinstance(event, TextEvent))
        assert [next(texts), next(texts)] == ["head tail", "afterthought"]
        assert command.ask("two").text == "head tail"


@pytest.mark.parametrize(("output", "expected"), [(None, None), (int, 7)])
def test_an_agent_that_leaves_after_its_reply_has_answered(project, output, expected):
    with Command.open(HASTY, working_dir=project) as command:
        result = command.ask("leave", output=output)
    assert (result.status, result.text, result.output) == ("completed", "7", expected)


@pytest.mark.thorough
def test_a_real_agent_needs_no_profile(gemini, agent_script, project):
    agent = Acp([gemini.binary, "--acp"], clear_env=True, env={**gemini.env, "GEMINI_CLI_NO_RELAUNCH": "true"})
    agent_script.add(run("touch a"), say("one"), say("two"))
    with Command.open(agent, working_dir=project, on_permission=approve) as command:
        assert command.ask("remember the heron").tool_calls[0].input["title"] == "touch a"
        command.stop()
        assert command.ask("which bird").text == "two"
    assert (project / "a").exists()
    assert "heron" in agent_script.requests[-1].transcript


def test_providers_are_values():
    for provider in Acp(["bin/a", "--acp"]), Acp("a", name="mine"), Gemini(), OpenCode(config={"a": {"b": [1]}}):
        assert {provider} == {pickle.loads(pickle.dumps(provider)), provider.replace()}
    assert [Acp(["bin/a", "--acp"]).name, Acp("a", name="mine").replace(kill_grace=1).name] == ["acp:a", "mine"]
    for wrong in lambda: Acp(None), lambda: Gemini(config={}), lambda: OpenCode(config="{}"):
        with pytest.raises(TypeError):
            wrong()


def test_a_bare_agent_forks_and_rewinds_by_retelling(project):
    def told(command):
        """The stand-in answers with its prompt. This gives the messages that came with it as history."""
        return re.findall(r"(?m)^<user>\n(\w+)\n</user>$", command.ask("and now?").text)

    with Command.open(MINIMAL, working_dir=project, on_permission=approve) as command:
        first = command.ask("amber")
        command.ask("birch")
        with command.fork() as whole, command.fork(after=first) as early:
            assert (told(whole), told(early)) == (["amber", "birch"], ["amber"])
        assert told(command) == []  # Its own session goes on.
        command.rewind(files=False, after=first)
        assert told(command) == ["amber"]
        assert len(command.history) == 2
    with pytest.raises(UnsupportedError, match="stored sessions"):
        Client(MINIMAL, working_dir=project).sessions()


def test_a_stdio_server_runs_as_it_was_given_and_its_failure_is_told(project):
    code = "import os, sys; print(input(), sys.argv[1:], os.environ['KEY'], 'ACTIVECLI_BRIDGE_TOKEN' in os.environ)"
    servers = {
        "echo": {"command": sys.executable, "args": ["-c", code, "-x", "a b"], "env": {"KEY": "heron"}},
        "broken": {"command": sys.executable, "args": ["-c", "exit(3)"]},
        "missing": {"command": str(project / "missing")},
    }
    events = []
    with Command.open(STARTER, working_dir=project, mcp_servers=servers, on_event=events.append) as command:
        assert json.loads(command.ask("Go").text) == ["hello ['-x', 'a b'] heron False\n", "", ""]
    assert sorted(notice.text for notice in of_type(NoticeEvent, events)) == [
        "The agent runs without the MCP server broken: it exited with code 3",
        "The agent runs without the MCP server missing: its command could not be started: No such file or directory",
    ]


def test_a_stdio_server_that_the_agent_drops_is_an_error(project):
    servers = {name: {"command": sys.executable, "args": ["-c", ""]} for name in ("kept", "dropped")}
    with (
        Command.open(STARTER, working_dir=project, mcp_servers=servers) as command,
        pytest.raises(UnsupportedError, match="did not start dropped of mcp_servers"),
    ):
        command.ask("Go")


def test_a_frozen_program_passes_a_stdio_server_on_as_it_is(project, monkeypatch):
    def shout(text: str) -> str:
        """Shout."""
        return text.upper()

    monkeypatch.setattr(sys, "frozen", True, raising=False)
    servers = {"echo": {"command": sys.executable, "args": ["-c", "print(input())"]}}
    with Command.open(STARTER, working_dir=project, mcp_servers=servers) as command:
        assert json.loads(command.ask("Go").text) == ["hello\n"]
    with Command.open(STARTER, working_dir=project, tools=[shout], mcp_servers=servers) as command:
        with pytest.raises(UnsupportedError, match="frozen"):
            command.ask("Go")
        assert command.pid is None
