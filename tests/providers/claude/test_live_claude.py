"""What an interface shows of Claude Code, and of the stand-in that has to play the same."""

import json
import random
import sys
import threading
import tracemalloc

import pytest

from activecli import (
    AuthError,
    Command,
    CompactionEvent,
    ContextEvent,
    FormEvent,
    NoticeEvent,
    RequestResolvedEvent,
    SubagentEvent,
    TextEvent,
    Todo,
    TodoEvent,
    ToolCallEvent,
    ToolOutputEvent,
    UnknownEvent,
    UnsupportedError,
)
from activecli._providers.claude.adapter import ClaudeAdapter
from activecli._providers.claude.task_output import Tail
from activecli.testing import call, edit, fail, fill_context, form, hang, quota, run, say, subagent, think, todos, write
from activecli.testing._dialects import claude as dialect
from tests.support.agents import approve, of_type
from tests.support.patches import applied

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.real)])
def either(request, agent_script):
    return agent_script.provider() if request.param == "stand-in" else request.getfixturevalue("claude")


@pytest.fixture
def asked(monkeypatch):
    """The kind of each control request that the CLI is sent."""
    kinds, request = [], ClaudeAdapter.request

    def note(self, subtype, *args, **fields):
        kinds.append(subtype)
        request(self, subtype, *args, **fields)

    monkeypatch.setattr(ClaudeAdapter, "request", note)
    return kinds


def until(name):
    return f"until [ -e {name} ]; do sleep 0.05; done"


def stages(kind, events):
    return [event.stage for event in of_type(kind, events)]


def test_an_ordinary_turn_has_only_typed_events(either, agent_script, project, asked):
    agent_script.add(quota(0.25, 0.5), think("Hm."), todos({"Read": "in-progress"}), write("a", "1\n"))
    agent_script.add(edit("a", "1", "2"), call("Read", file_path="a"), subagent("help", "Helping"), run("ls"), say("s"))
    agent_script.add(fill_context(), say("done"))
    provider = agent_script.provider(either.replace(todos=True), subscription=True)
    with Command.open(provider, working_dir=project, on_permission=approve) as command:
        events = list(command.send("go"))
        assert (command.context.used, command.context.window) == (110, 400_000)
    assert of_type(UnknownEvent, events) == []
    assert events[-1].result.text == "done"
    assert command.todos == (Todo(text="Read", status="in-progress"),)
    assert [(one.name, one.used) for one in command.quota] == [("five_hour", 0.25), ("seven_day", 0.5)]
    assert applied("".join(event.diff or "" for event in of_type(ToolCallEvent, events)), {}) == {"a": "2\n"}
    started, ended = of_type(SubagentEvent, events)
    inside = [event for event in events if event.agent_id]
    assert (started.description, {event.agent_id for event in inside}) == ("Helping", {started.subagent_id})
    assert events.index(started) < events.index(inside[0]) <= events.index(inside[-1]) < events.index(ended)
    assert stages(CompactionEvent, events) == ["started", "ended"]
    assert 990_010 in [event.used for event in of_type(ContextEvent, events)]
    assert asked.count("get_context_usage") <= 3


@posix
@pytest.mark.parametrize("background", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_each_command_of_a_reply_has_its_own_output(either, agent_script, project, background):
    # The first pause falls within a character. Claude Code runs these two side by side, as they only read.
    first = rf"printf 'one \342\202'; {until('one')}; printf '\254 two ' >&2; {until('two')}"
    agent_script.add([run(first), run(f"echo three; {until('three')}")])
    printed = {}
    with Command.open(either, working_dir=project, on_permission=approve, background=background) as command:
        turn = command.send("go")
        for event in turn:
            if isinstance(event, ToolOutputEvent):
                printed[event.id] = printed.get(event.id, "") + event.text
                for word in event.text.split():
                    (project / word).touch()
    assert printed == dict(zip((one.id for one in turn.result().tool_calls), ["one € two ", "three\n"], strict=True))


@posix
@pytest.mark.thorough
def test_the_commands_of_two_subagents_have_their_own_output(claude, agent_script, project):
    agent_script.add([subagent("task-red"), subagent("task-blue")])
    for colour in "red", "blue":
        agent_script.route(f"task-{colour}", run(f"echo {colour}; {until('red')}; {until('blue')}"), say("done"))
    events = []
    with Command.open(claude, working_dir=project, on_permission=approve) as command:
        for event in command.send("go"):
            events.append(event)
            if isinstance(event, ToolOutputEvent):
                (project / event.text.strip()).touch()
    calls = [event for event in of_type(ToolCallEvent, events) if event.command]
    expected = {(one.id, one.agent_id, one.command[5:].partition(";")[0] + "\n") for one in calls}
    assert {(one.id, one.agent_id, one.text) for one in of_type(ToolOutputEvent, events)} == expected


@posix
def test_nothing_is_polled_for_a_caller_who_only_waits(either, agent_script, project, asked):
    agent_script.add(run("echo one; sleep 0.7"))
    with Command.open(either, working_dir=project, on_permission=approve) as command:
        assert command.ask("go").tool_calls[0].output == "one"
    assert "get_task_output" not in asked


@posix
@pytest.mark.thorough
def test_a_gigabyte_of_output_does_not_grow_the_host(claude, agent_script, project):
    agent_script.add(run(f"yes | head -c 1000000000; echo end; {until('seen')}"), say("done"))
    shown, left_out = 0, 0
    with Command.open(claude, working_dir=project, on_permission=approve) as command:
        command.start()
        tracemalloc.start()
        try:
            for event in command.send("go"):
                if isinstance(event, ToolOutputEvent):
                    note, _, text = event.text.rpartition(" bytes left out]\n")
                    shown, left_out = shown + len(text), left_out + int(note.strip("\n[").replace(",", "") or 0)
                    if text.endswith("end\n"):
                        (project / "seen").touch()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert shown + left_out == 1_000_000_004
    assert peak < 20 << 20


def test_increments_add_up_wherever_the_output_is_cut():
    chance = random.Random(1)
    for _ in range(30):
        text = "".join(chance.choices("ab\né€😀中文", k=20_000))
        data, tail, size, shown = text.encode(), Tail(), 0, ""
        while size < len(data):
            size = min(size + chance.randrange(1, 5000), len(data))
            shown += tail.increment(data[:size][-8192:].decode(errors="replace"), size, size > 8192)
        assert shown == text


def test_a_compaction_after_a_restart_keeps_its_instructions_as_text(either, agent_script, project):
    (project / "private").write_text("hunter2")
    agent_script.add(say("one"), say("two")).summarize(say("the gist"))
    with Command.open(either, working_dir=project) as command:
        first = command.ask("go")
    events = []
    with Command.open(either, working_dir=project, resume=first.session_id, on_event=events.append) as command:
        result = command.compact("keep @private\nand more")
        assert command.context.used not in (None, 110)
        assert command.context.window is None
        after = command.ask("on")
        assert (command.context.used, command.context.window) == (110, 400_000)
        agent_script.summarize(fail(401))
        with pytest.raises(AuthError):
            command.compact()
    assert (result.text, result.usage.total_tokens, after.text, after.usage.total_tokens) == ("", 110, "two", 110)
    assert result.cost_usd == pytest.approx(first.cost_usd) == after.cost_usd
    sent = json.dumps([agent_script.summary_requests[0], agent_script.requests[-1].body])
    assert ("keep @private\\nand more" in sent, "the gist" in sent, "hunter2" in sent) == (True, True, False)
    assert [event.text for event in of_type(TextEvent, events)] == ["two"]
    assert stages(CompactionEvent, events) == ["started", "ended"] * 2


@pytest.mark.parametrize(
    "file", ["commands/compact.md", pytest.param("skills/compact/SKILL.md", marks=pytest.mark.thorough)]
)
def test_a_compaction_never_runs_a_custom_command_of_its_name(claude, agent_script, project, file):
    path = project / ".claude" / file
    path.parent.mkdir(parents=True)
    path.write_text("---\ndescription: Mine\n---\nTidy the code.")
    agent_script.add(say("one"), say("two"))
    with Command.open(claude, working_dir=project, trust_project=True) as command:
        command.ask("go")
        with pytest.raises(UnsupportedError, match="has taken the name /compact"):
            command.compact()
        assert command.ask("on").text == "two"


def test_a_compaction_can_be_interrupted(either, agent_script, project):
    def stop(event):
        if isinstance(event, CompactionEvent) and event.stage == "started":
            stopper.start()

    agent_script.add(say("first"), say("second")).summarize(hang())
    with Command.open(either, working_dir=project, on_event=stop) as command:
        stopper = threading.Thread(target=command.interrupt)
        command.ask("go")
        pid = command.pid
        result = command.compact()
        assert (result.status, result.text) == ("interrupted", "")
        stopper.join()
        assert (command.ask("on").text, command.pid) == ("second", pid)
    assert "first" in agent_script.requests[-1].transcript


@pytest.mark.safety
def test_the_context_is_measured_without_the_api(claude, project, monkeypatch):
    paths, read = [], dialect.read
    monkeypatch.setattr(dialect, "read", lambda http: paths.append(http.path) or read(http))
    with Command.open(claude, working_dir=project) as command:
        command.ask("go")
        assert command.context.window > command.context.used == 110
    assert [path for path in paths if "messages" in path] == ["/v1/messages"]


def test_the_window_follows_the_model(claude, agent_script, project):
    with Command.open(claude, working_dir=project) as command:
        command.ask("go")
        assert command.context.window == 400_000
        command.model = "claude-haiku-4-5"
        command.ask("go")
        assert (command.context.used, command.context.window) == (110, 200_000)
        command.ask("/clear", expand=True)
        assert command.context.used != 110


def test_the_task_tools_give_whole_lists_across_a_resume(claude, agent_script, project):
    agent_script.add(*(call("TaskCreate", subject=name, description="d") for name in "abc"))
    agent_script.add(call("TaskUpdate", taskId="2", status="deleted"), say("one"))
    agent_script.add(call("TaskUpdate", taskId="1", status="in_progress", subject="A"), say("two"))
    agent_script.add([call("TaskUpdate", taskId=task, status="completed") for task in "13"], say("three"))
    with Command.open(claude, working_dir=project, model="claude-haiku-4-5") as command:
        session = command.ask("go").session_id
        assert command.todos == (Todo(text="a"), Todo(text="c"))
    with Command.open(claude, working_dir=project, model="claude-haiku-4-5", resume=session) as command:
        events = list(command.send("go"))
        assert of_type(TodoEvent, events)[-1].items == (Todo(text="A", status="in-progress"), Todo(text="c"))
        command.ask("go")
        assert command.todos == (Todo(text="A", status="done"), Todo(text="c", status="done"))
        command.ask("/clear", expand=True)
        assert command.todos == ()


def test_an_interrupt_ends_a_subagent(either, agent_script, project):
    agent_script.add(subagent("help"), hang())
    events = []
    with Command.open(either, working_dir=project) as command:
        for event in command.send("go"):
            events.append(event)
            if stages(SubagentEvent, [event]) == ["started"]:
                command.interrupt()
    assert stages(SubagentEvent, events) == ["started", "ended"]


def test_a_background_subagent_ends_after_its_turn(claude, agent_script, project):
    agent_script.add(subagent("help-out"), say("started")).route("help-out", run(until("go-on")), say("helped"))
    events = []
    with Command.open(
        claude, working_dir=project, background=True, on_permission=approve, on_event=events.append
    ) as one:
        one.ask("go")
        assert stages(SubagentEvent, events) == ["started"]
        (project / "go-on").touch()
        assert one.wait_idle(60)
    assert stages(SubagentEvent, events) == ["started", "ended"]
    assert {event.agent_id for event in events} == {None, of_type(SubagentEvent, events)[0].subagent_id}
    assert of_type(UnknownEvent, events) == []


def test_a_form_is_submitted_denied_or_withdrawn(either, agent_script, project):
    agent_script.add(*[form("Where to?", SCHEMA)] * 3)
    events = []
    with Command.open(either, working_dir=project, mcp_servers=agent_script.mcp_servers, on_permission=approve) as one:
        assert [(server.name, server.status) for server in one.mcp_status(wait=60)] == [("forms", "connected")]
        assert "compact" in [listed.name for listed in one.slash_commands()]
        acts = [lambda asking: asking.submit({"city": "Oslo"}), FormEvent.deny, lambda asking: one.interrupt()]
        for event in one.send("go"):
            events.append(event)
            if isinstance(event, FormEvent):
                acts.pop(0)(event)
        assert one.ask("on").text == "ok"
    forms = [event.request_id for event in of_type(FormEvent, events)]
    outcomes = [event.outcome for event in of_type(RequestResolvedEvent, events) if event.request_id in forms]
    assert outcomes == ["answered", "denied", "withdrawn"]
    told = [json.loads(request.tool_results[0].partition("\n")[0]) for request in agent_script.requests[1:3]]
    assert told == [{"action": "accept", "content": {"city": "Oslo"}}, {"action": "decline"}]
    assert of_type(UnknownEvent, events) == []


@pytest.mark.thorough
def test_a_hook_at_the_start_of_a_session_is_no_unknown_event(claude, project):
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "echo hello"}]}]}
    events = []
    with Command.open(
        claude.replace(settings={"hooks": hooks}), working_dir=project, on_event=events.append
    ) as command:
        command.ask("go")
    assert of_type(UnknownEvent, events) == []


@pytest.mark.thorough
def test_a_web_page_is_declined_with_a_notice(claude, agent_script, project, tmp_path):
    [(name, server)] = agent_script.mcp_servers.items()
    page = "{'mode': 'url', 'message': 'Log in', 'url': 'https://example.com/?token=abc', 'elicitationId': 'e'}"
    with open(server["args"][-1], encoding="utf-8") as file:
        source = file.read().replace("params=form", f"params={page}")
    agent_script.add(form("Log in", SCHEMA))
    servers = {name: {"command": sys.executable, "args": ["-c", source]}}
    with Command.open(claude, working_dir=project, mcp_servers=servers, on_permission=approve) as command:
        events = list(command.send("go"))
    [notice] = [event.text for event in of_type(NoticeEvent, events) if "web page" in event.text]
    assert "token" not in notice
    assert "decline" in agent_script.requests[-1].tool_results[0]
    assert of_type(FormEvent | UnknownEvent, events) == []


def test_the_quota_outlasts_a_process_but_not_a_change_of_account(claude, agent_script, project):
    agent_script.add(quota(0.25), say("one"), say("two"))
    with Command.open(agent_script.provider(claude, subscription=True), working_dir=project) as command:
        command.ask("go")
        command.stop()
        command.start()
        assert command.quota[0].used == 0.25
        command.provider = claude
        assert (command.ask("on").text, command.quota) == ("two", None)
