"""Forks and rewinds on the real Codex: what they know, and what they do not inherit."""

import re

import pytest

from activecli import Client, Command, ContextEvent, TextDeltaEvent, ToolCallEvent, TurnFailedError
from activecli.testing import fail, hang, run, say, tool, write
from tests.support import codex
from tests.support.agents import of_type

user = codex.user
thorough = pytest.mark.thorough


def words(user):
    return re.findall(r"word-(\w+)", user.script.requests[-1].transcript)


def was_retold(user):
    return "took place without you" in user.script.requests[-1].transcript


@pytest.mark.parametrize("mode", [None, pytest.param("dont-ask", marks=thorough), pytest.param("plan", marks=thorough)])
def test_a_fork_does_not_inherit_full_access(user, project, mode):
    events = []
    user.script.add(run("true"), say("ok"), run("touch made"), say("done"))
    with user.open(permissions="bypass") as parent:
        parent.ask("word-amber")
        with Command.load(parent.fork().save(), user.provider, permissions=mode, on_event=events.append) as fork:
            fork.ask("go")
    assert (words(user), was_retold(user)) == (["amber"], False)
    assert not (project / "made").exists()
    assert "true" not in [event.command for event in of_type(ToolCallEvent, events)]


@pytest.mark.parametrize("mode", [None, pytest.param("auto", marks=thorough)])
def test_a_fork_elsewhere_writes_only_there_and_trusts_nothing(user, project, tmp_path, mode):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    user.configure('sandbox_mode = "workspace-write"\nsandbox_workspace_write.exclude_slash_tmp = true')
    before = user.config.read_bytes()
    user.script.add(say("ok"), run(f"touch here {project}/there"), say("done"))
    with user.open(permissions=mode) as parent:
        parent.ask("word-amber")
        with parent.fork(working_dir=elsewhere) as fork:
            fork.ask("go")
    assert ((elsewhere / "here").exists(), (project / "there").exists(), was_retold(user)) == (True, False, False)
    assert user.config.read_bytes() == before


@thorough
def test_a_fork_has_its_own_instructions_and_tools(user):
    def old() -> str:
        """An old tool."""
        return "from old"

    def new() -> str:
        """A new tool."""
        return "from new"

    user.script.add(say("ok"), tool("old"), say("done"), tool("new"), tool("old"), say("done"))
    with user.open(tools=[old], instructions="Be terse.", permissions="plan") as parent:
        parent.ask("word-amber")
        with parent.fork() as same:
            assert [call.output for call in same.ask("go").tool_calls] == ["from old"]
            assert user.sent().count("Be terse.") == 1
        with parent.fork(tools=[new], instructions="Be kind.", permissions="dont-ask") as other:
            assert [call.is_error or call.output for call in other.ask("go").tool_calls] == ["from new", True]
            assert re.search(r"Be terse\..*no longer apply.*Be kind\.", user.sent())
            with other.fork() as again:
                again.ask("go")
            assert (user.sent().count("Be kind."), user.sent().count("no longer apply:")) == (1, 1)
        with Command.load(parent.fork().save(), user.provider) as bare:
            bare.ask("go")
            assert re.search(r"Be terse\..*no longer apply", user.sent())


@pytest.mark.parametrize("with_servers", [False, pytest.param(True, marks=thorough)])
def test_a_rewind_keeps_the_commands_settings(user, with_servers):
    def ping() -> str:
        """Answers."""
        return "pong"

    events, asked = [], []
    user.script.add(say("ok"), say("ok"), tool("ping"), run("touch inside ../outside"), say("done"))
    servers = user.script.mcp_servers if with_servers else {}
    options = {"permissions": "ask-before-edit", "tools": [ping], "mcp_servers": servers}
    decide = lambda event: (asked.append(event), event.approve())  # noqa: E731
    with user.open(codex.WORKSPACE, on_permission=decide, on_event=events.append, **options) as command:
        first = command.ask("word-amber")
        command.ask("word-birch")
        command.rewind(files=False)
        result = command.ask("go")
        assert [server.status for server in command.mcp_status(wait=60)] == ["connected"] * len(servers)
    assert (result.session_id, words(user), result.tool_calls[0].output) == (first.session_id, ["amber"], "pong")
    assert result.usage.total_tokens == 3 * first.usage.total_tokens
    assert (user.made(), [codex.stays(event) for event in asked]) == ({"inside"}, [True])
    assert of_type(ContextEvent, events)


@thorough
def test_forks_at_an_interrupted_and_a_failed_turn_are_codexs_own(user):
    user.script.add(hang("Let me"), write("a.txt", "a"), fail(400))
    with user.open(permissions="auto-edit") as command:
        with command.send("word-amber") as turn:
            next(event for event in turn if isinstance(event, TextDeltaEvent))
        with command.fork() as early:
            with pytest.raises(TurnFailedError):
                command.ask("word-birch")
            with command.fork() as late:
                late.ask("go")
            assert (words(user), was_retold(user)) == (["amber", "birch"], False)
            early.ask("go")
            assert (words(user), was_retold(user)) == (["amber"], False)


@thorough
def test_a_fork_during_a_turn_lacks_it_and_one_after_it_has_its_steer(user, project):
    user.script.add(say("ok"), hang("Let me"), say("forked"), say("steered"))
    with user.open() as command:
        command.ask("word-amber")
        with command.send("word-birch") as turn:
            next(event for event in turn if isinstance(event, TextDeltaEvent))
            with command.fork() as fork:
                fork.ask("go")
            assert (words(user), was_retold(user)) == (["amber"], False)
            turn.steer("word-cedar")
            turn.result()
        with command.fork() as fork:
            fork.ask("go")
    assert (words(user), was_retold(user)) == (["amber", "birch", "cedar"], False)
    stored = Client(user.provider, working_dir=project).read_session(command.session_id)
    assert [(turn.message, turn.text) for turn in stored] == [("word-amber", "ok"), ("word-birch", "steered")]


@thorough
def test_turns_that_were_told_are_read_and_rewound(user, project, claude):
    with user.open() as command:
        first = command.ask("word-amber")
        command.set_provider(claude).ask("word-birch")
        command.set_provider(user.provider).ask("word-cedar")
        stored = Client(user.provider, working_dir=project).read_session(first.session_id)
        assert [(turn.message, turn.text) for turn in stored] == [
            (f"word-{word}", result.text) for word, result in zip(words(user), command.history, strict=True)
        ]
        with command.fork(after=first) as fork:
            fork.ask("go")
        assert (words(user), was_retold(user)) == (["amber"], False)
        command.rewind(files=False, after=first)
        command.ask("go")
        assert (words(user), was_retold(user)) == (["amber"], False)
