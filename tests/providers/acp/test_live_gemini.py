"""What the real Gemini CLI shows while it works."""

import pytest

from activecli import (
    Command,
    CompactionEvent,
    ContextEvent,
    PermissionRequestEvent,
    SubagentEvent,
    ThinkingEvent,
    Todo,
    TodoEvent,
    ToolCallEvent,
    ToolResultEvent,
    UnknownEvent,
    UnsupportedError,
)
from activecli.testing import call, edit, fill_context, hang, say, subagent, todos, write
from tests.support.agents import approve, of_type
from tests.support.gemini import rule, user_policy
from tests.support.opencode import lay_out, texts
from tests.support.patches import applied

FILES = {"crlf.txt": "one\r\ntwo\r\nthree\n", "replaced.txt": "old\r\ntext", "empty.txt": "", "open.txt": "a\nb"}
EDITS = [
    edit("crlf.txt", "two\n", "2\n2b\n"),
    write("replaced.txt", "new\ntext"),
    write("empty.txt", "filled\n"),
    write("folder/a new é.txt", "x"),
    edit("open.txt", "b", "c"),
    edit("open.txt", "a", "z"),
]


@pytest.mark.parametrize("asked", [pytest.param(True, marks=pytest.mark.thorough), False])
def test_diffs_todos_context_and_a_subagent_in_one_turn(gemini, agent_script, project, asked):
    lay_out(project, FILES)
    if not asked:
        user_policy(agent_script, rule("write_file", "allow"), rule("replace", "allow"))
    listed = [{"description": word, "status": word} for word in ("cancelled", "completed")]
    agent_script.route("ERRAND", say("Nothing found"))
    agent_script.add(EDITS, todos({"Read": "in-progress"}), call("write_todos", todos=listed), subagent("ERRAND"))
    agent_script.add(say("done"))
    provider = gemini.replace(env={**gemini.env, "GEMINI_MODEL": "gemini-2.5-pro"})
    with Command.open(provider, working_dir=project, on_permission=approve, timeout=90) as command:
        assert {"help", "init"} <= {each.name for each in command.slash_commands()}
        events = list(command.send("go"))
        for refused in command.compact, command.mcp_status:
            with pytest.raises(UnsupportedError):
                refused()

    diffs = [event.diff for event in of_type(ToolCallEvent, events) if event.kind == "edit"]
    assert applied("".join(diffs), FILES) == texts(project)
    assert [event.diff for event in of_type(PermissionRequestEvent, events) if event.kind == "edit"] == diffs * asked
    lists = [event.items for event in of_type(TodoEvent, events)]
    assert lists == [(Todo(text="Read", status="in-progress"),), (Todo(text="completed", status="done"),)]
    assert [(event.used, event.window) for event in of_type(ContextEvent, events)] == [(110, 1_048_576)]
    task, started, ended, result = of_type((ToolCallEvent, SubagentEvent, ToolResultEvent), events)[-4:]
    assert (started.stage, ended.stage, started.subagent_id, ended.subagent_id) == (
        "started",
        "ended",
        task.id,
        task.id,
    )
    assert "Nothing found" in agent_script.requests[-1].tool_results[0]
    assert (result.is_error, events[-1].result.text, of_type(UnknownEvent, events)) == (False, "done", [])


@pytest.mark.thorough
def test_a_compaction_is_one_pair_of_events_and_an_interrupt_ends_what_runs(gemini, agent_script, project):
    def interrupted_at(kind):
        events = []
        for event in (turn := command.send("go")):
            events.append(event)
            if isinstance(event, kind) and event.stage == "started":
                turn.interrupt()
        return [event.stage for event in of_type(kind, events)], events[-1].result.status

    with Command.open(gemini, working_dir=project, on_permission=approve, timeout=90) as command:
        command.ask("An earlier turn " * 500)
        agent_script.add(fill_context("SUMMARY"), say("done"))
        events = list(command.send("go"))
        told = of_type((CompactionEvent, ThinkingEvent), events)
        assert [getattr(event, "stage", None) or event.text for event in told] == ["started", "SUMMARY", "ended"]
        assert [event.used for event in of_type(ContextEvent, events)] == [900_010, 110]

        agent_script.add(subagent("ERRAND"), hang())
        assert interrupted_at(SubagentEvent) == (["started", "ended"], "interrupted")
