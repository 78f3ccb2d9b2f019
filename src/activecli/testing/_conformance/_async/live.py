"""What an interface shows while the agent works means the same on every CLI."""

import sys
from datetime import UTC, datetime, timedelta

import pytest

from activecli import (
    AsyncCommand,
    AuthError,
    CompactionEvent,
    ContextEvent,
    FormEvent,
    NoticeEvent,
    PermissionRequestEvent,
    QuotaEvent,
    SubagentEvent,
    TextEvent,
    Todo,
    TodoEvent,
    ToolCallEvent,
    ToolOutputEvent,
    UnknownEvent,
    UnsupportedError,
)
from activecli.testing import edit, fail, form, quota, run, say, subagent, think, todos, write
from activecli.testing._conformance.helpers import applied, approve, of_type
from activecli.testing._conformance.needs import needs

OLD = "".join(f"line {number}\n" for number in range(20))
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


async def refuses(action):
    with pytest.raises(UnsupportedError):
        await action()


@pytest.mark.parametrize("mode", ["ask-before-edit", "auto-edit"])
async def test_edits_have_diffs_that_git_takes_and_nothing_is_unknown(open_command, agent_script, project, mode):
    (project / "old.txt").write_text(OLD)
    agent_script.add(think("First an edit."), edit(project / "old.txt", "line 10\n", "ten\n"))
    agent_script.add(write(project / "new.txt", "fresh\n"), run("echo hello"), say("done"))
    events = []
    async with open_command(permissions=mode, on_permission=approve, on_event=events.append) as command:
        await command.ask("go")
        if command.provider.capabilities.context:
            assert command.context == of_type(ContextEvent, events)[-1]
            assert 100 <= command.context.used < command.context.window

    calls = of_type(ToolCallEvent, events)
    changed, created = (event.diff for event in calls if event.kind == "edit")
    assert applied(changed + created, {"old.txt": OLD}) == {
        "old.txt": OLD.replace("line 10", "ten"),
        "new.txt": "fresh\n",
    }
    assert {event.diff for event in calls if event.kind != "edit"} == {None}
    asked = [event.diff for event in of_type(PermissionRequestEvent, events) if event.kind == "edit"]
    assert asked == ([changed, created] if mode == "ask-before-edit" else [])
    assert of_type(UnknownEvent, events) == []


@needs("tool_output")
async def test_output_comes_in_increments_while_the_command_runs(open_command, provider, agent_script, project):
    wait = "until [ -e {0} ]; do sleep 0.1; done"
    agent_script.add(run(f"sleep 1; echo one; {wait.format('one')}; echo two; {wait.format('two')}"), say("done"))
    printed = ""
    async with open_command(on_permission=approve) as command:
        async for event in await command.send("go"):
            if isinstance(event, ToolOutputEvent):
                printed += event.text
                for word in printed.split():
                    (project / word).touch()
    assert printed.split() == ["one", "two"]


@needs("todos")
async def test_the_todo_list_is_whole(provider, subject, agent_script, project, place):
    provider = subject.with_todos(provider) if subject.with_todos else provider
    agent_script.add(todos({"Read": "in-progress", "Fix": "pending"}), todos({"Read": "done", "Fix": "in-progress"}))
    async with AsyncCommand.open(provider, working_dir=project, on_permission=approve, place=place) as command:
        events = [event async for event in await command.send("go")]
    assert command.todos == (Todo(text="Read", status="done"), Todo(text="Fix", status="in-progress"))
    assert [event.items[0].status for event in of_type(TodoEvent, events)] == ["in-progress", "done"]
    assert of_type(UnknownEvent, events) == []


async def test_quota_is_in_fractions_with_aware_times(provider, agent_script, project, place):
    agent_script.add(quota(0.25, 0.5, resets_in=3600), say("one"), say("two"))
    async with AsyncCommand.open(
        agent_script.provider(provider, subscription=True), working_dir=project, place=place
    ) as command:
        events = [event async for event in await command.send("go")]
        await command.ask("This reply has no quota")
    if not provider.capabilities.quota:
        assert command.quota is None
        return
    assert command.quota == of_type(QuotaEvent, events)[-1].windows
    assert {window.name: window.used for window in command.quota} == {"five_hour": 0.25, "seven_day": 0.5}
    soonest = min(window.resets_at for window in command.quota)
    assert timedelta(minutes=50) < soonest - datetime.now(UTC) < timedelta(minutes=61)


@needs("subagents")
async def test_a_subagent_starts_and_ends(open_command, provider, agent_script):
    agent_script.add(subagent("count-the-files"))
    events = []
    async with open_command(on_permission=approve, on_event=events.append) as command:
        await command.ask("go")
    started, ended = of_type(SubagentEvent, events)
    assert (started.stage, ended.stage, ended.subagent_id) == ("started", "ended", started.subagent_id)
    assert {event.agent_id for event in events} <= {None, started.subagent_id}
    assert of_type(UnknownEvent, events) == []


async def test_a_compaction_replaces_the_history_or_raises(open_command, provider, subject, agent_script):
    agent_script.add(say("first-answer"), say("second-answer"))
    events = []
    async with open_command(on_event=events.append) as command:
        if not provider.capabilities.compact:
            return await refuses(command.compact)
        before = await command.ask("go")
        agent_script.summarize(fail(401))
        with pytest.raises(AuthError):
            await command.compact()
        agent_script.summarize(say("the-summary"))
        events.clear()
        result = await command.compact()
        assert [event.stage for event in of_type(CompactionEvent, events)] == ["started", "ended"]
        assert of_type(TextEvent | UnknownEvent, events) == []
        after = await command.ask("and now")
    assert (result.text, result.usage.total_tokens) == ("", subject.summary_tokens)
    assert (after.text, after.usage.total_tokens) == ("second-answer", before.usage.total_tokens)
    assert "the-summary" in agent_script.requests[-1].transcript
    assert command.history == [before, after]
    if provider.capabilities.cost:
        assert result.cost_usd > 0
        assert command.total_cost_usd == pytest.approx(before.cost_usd + result.cost_usd + after.cost_usd)


@needs("slash_commands", "mcp_servers", "tools")
async def test_commands_and_servers_are_listed_with_no_model_call(open_command, provider, agent_script):
    def helper() -> str:
        """A Python tool, whose server is not listed."""
        return ""

    servers = {**agent_script.mcp_servers, "broken": {"command": sys.executable, "args": ["-c", "pass"]}}
    async with open_command(mcp_servers=servers, tools=[helper]) as command:
        commands = await command.slash_commands()
        if provider.capabilities.mcp_status:
            listed = await command.mcp_status(wait=60)
            assert {server.name: server.status for server in listed} == {"forms": "connected", "broken": "failed"}
        else:
            await refuses(command.mcp_status)
    assert commands
    assert not any(one.name.startswith(one.prefix) for one in commands)
    assert agent_script.requests == []


@needs("forms")
async def test_a_form_is_submitted_in_the_loop_or_declined_with_a_notice(open_command, provider, agent_script):
    agent_script.add(form("Where to?", SCHEMA), say("done"), form("Where to?", SCHEMA), say("done"))
    events = []
    async with open_command(mcp_servers=agent_script.mcp_servers, on_permission=approve, on_event=events.append) as one:
        await one.mcp_status(wait=60)
        async for event in await one.send("go"):
            if isinstance(event, FormEvent):
                assert (event.server, event.message, event.schema["required"]) == ("forms", "Where to?", ["city"])
                event.submit({"city": "Oslo"})
        assert not any("declined" in notice.text for notice in of_type(NoticeEvent, events))
        await one.ask("again")
    _, submitted, _, declined = ("".join(request.tool_results) for request in agent_script.requests)
    assert ("accept" in submitted, "Oslo" in submitted, "decline" in declined) == (True, True, True)
    assert any("declined" in notice.text for notice in of_type(NoticeEvent, events))
