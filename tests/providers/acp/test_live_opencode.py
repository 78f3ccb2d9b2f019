"""What the real OpenCode shows while it works: diffs, output, to-do lists, subagents, and compactions on request."""

import shlex
import sys
import tracemalloc

import psutil
import pytest

from activecli import (
    AuthError,
    CliExitedError,
    Command,
    CompactionEvent,
    ContextEvent,
    PermissionRequestEvent,
    SubagentEvent,
    TextDeltaEvent,
    TextEvent,
    ThinkingDeltaEvent,
    ThinkingEvent,
    Todo,
    TodoEvent,
    ToolCallEvent,
    ToolOutputEvent,
    ToolResultEvent,
    TurnFailedError,
    UnknownEvent,
)
from activecli.testing import call, edit, fail, fill_context, hang, run, say, subagent, todos, write
from tests.support.agents import SLEEPER, approve, of_type, vault
from tests.support.opencode import change_config, is_second, lay_out, on_both, read, texts
from tests.support.patches import applied

INDENTED = "class A:\n" + "".join(f"        line{number} = {number}\n" for number in range(20))
FILES = {
    "indented.py": INDENTED,
    "loose.py": INDENTED,
    "crlf.txt": "one\r\ntwo\r\nthree\r\n",
    "marked.txt": "\ufeffone\ntwo",
    "replaced.txt": "old\r\ntext",
    "empty.txt": "",
    "many.txt": "a\nb\na\n",
}
EDITS = [
    edit("indented.py", "        line10 = 10\n", "        ten = 10\n\n\t\tx\n"),
    edit("loose.py", "line10 = 10\nline11 = 11", "        both = 21\n\n    \n          more = 1"),
    edit("crlf.txt", "two\n", "2\n2b\n"),
    edit("marked.txt", "one", "1"),
    write("replaced.txt", "  new\n  text"),
    write("empty.txt", "filled\n"),
    write("folder/a new é.txt", "    indented\n"),
    call("edit", filePath="many.txt", oldString="a", newString="$$", replaceAll=True),
]
PATCH = """*** Begin Patch
*** Add File: added.txt
+    first
+
+      second
*** Update File: indented.py
@@
         line9 = 9
-        line10 = 10
+        ten = 10
*** Update File: loose.py
*** Move to: moved.py
@@
-        line3 = 3
+        three = 3
*** Delete File: crlf.txt
*** End Patch"""


@pytest.fixture(autouse=True)
def _may_bypass(monkeypatch):
    monkeypatch.setenv("ACTIVECLI_ALLOW_DANGEROUS", "1")


def check_diffs(events, project, *, asked):
    calls = [event for event in of_type(ToolCallEvent, events) if event.kind == "edit"]
    assert [event.text for event in of_type(ToolResultEvent, events) if event.is_error] == []
    assert applied("".join(event.diff for event in calls), FILES) == texts(project)
    requests = {event.id: event.diff for event in of_type(PermissionRequestEvent, events) if event.kind == "edit"}
    assert requests == ({event.id: event.diff for event in calls} if asked else {})
    assert of_type(UnknownEvent, events) == []
    return calls


@pytest.mark.parametrize("mode", [pytest.param("ask-before-edit", marks=pytest.mark.thorough), "bypass"])
def test_each_edit_has_a_diff_that_gives_what_was_written(opencode, agent_script, project, mode):
    lay_out(project, FILES)
    agent_script.route("ERRAND", write("below.txt", "x\n"), say("written"))
    agent_script.add([*EDITS, read(".")], edit("crlf.txt", "2b", "2c"), subagent("ERRAND"), say("done"))
    events = []
    with Command.open(opencode, working_dir=project, permissions=mode, on_permission=approve, timeout=90) as command:
        events += command.send("go")
        agent_script.add(edit("many.txt", "absent", "x"), say("done"))
        [failed] = of_type(ToolCallEvent, command.send("again"))
    calls = check_diffs(events, project, asked=mode != "bypass")
    assert (len(calls), calls[-1].agent_id, failed.diff) == (10, of_type(SubagentEvent, events)[0].subagent_id, None)


@pytest.mark.thorough
@pytest.mark.parametrize("mode", ["ask-before-edit", "bypass"])
def test_a_patch_has_one_diff_of_all_its_files(opencode, agent_script, project, mode):
    lay_out(project, FILES)
    provider = opencode.replace(config={"provider": {"scripted": {"models": {"gpt-5": {"tool_call": True}}}}})
    agent_script.add(call("apply_patch", patchText=PATCH), say("done"))
    options = {"model": "scripted/gpt-5", "permissions": mode, "on_permission": approve}
    with Command.open(provider, working_dir=project, timeout=90, **options) as command:
        events = list(command.send("go"))
    check_diffs(events, project, asked=mode != "bypass")
    assert "moved.py" in texts(project)


@pytest.mark.thorough
@on_both
def test_edits_of_one_file_in_one_reply_and_one_outside_a_linked_project(opencode, agent_script, project, tmp_path):
    lay_out(project, FILES)
    (link := tmp_path / "link").symlink_to(project)
    (outside := tmp_path / "outside.txt").write_text("old\n")
    agent_script.add([edit("indented.py", f"line{n} =", f"other{n} =") for n in (3, 4, 5)], say("done"))
    with Command.open(opencode, working_dir=link, on_permission=approve, timeout=90) as command:
        check_diffs(list(command.send("go")), project, asked=True)
        agent_script.add(write(outside, "new\n"), say("done"))
        shown = of_type((ToolCallEvent, PermissionRequestEvent), command.send("go"))
    assert [event.diff for event in shown] == [f"--- {outside}\n+++ {outside}\n@@ -1 +1 @@\n-old\n+new\n"] * 2


def test_output_todos_context_and_a_subagent_in_one_turn(opencode, agent_script, project):
    waits = "until [ -e seen ]; do sleep 0.05; done"
    repeats = f"echo first; {waits}; yes é | head -n 60000; echo last >&2; until [ -e all ]; do sleep 0.05; done"
    listed = [{"content": word, "status": word, "priority": "low"} for word in ("cancelled", "completed")]
    agent_script.route("ERRAND", run("echo below; until [ -e below ]; do sleep 0.05; done"), say("done below"))
    agent_script.add(
        todos({"Read": "in-progress"}), call("todowrite", todos="no list"), call("todowrite", todos=listed)
    )
    agent_script.add(run(repeats), subagent("ERRAND", "An errand"), say("done"))
    events, printed = [], {}
    with Command.open(opencode, working_dir=project, on_permission=approve, timeout=90) as command:
        for event in command.send("go"):
            events.append(event)
            if isinstance(event, ToolOutputEvent):
                text = printed[event.agent_id] = printed.get(event.agent_id, "") + event.text
                (project / ("below" if event.agent_id else "all" if len(text) == 120_011 else "seen")).touch()
        assert (command.context.used, command.context.window) == (110, 1_000_000)
    started, ended = of_type(SubagentEvent, events)
    assert (started.stage, ended.stage, started.description) == ("started", "ended", "An errand")
    assert printed.pop(started.subagent_id) == "below\n"
    assert printed[None].replace("last\n", "") == "first\n" + "é\n" * 60_000
    below = [event.seq for event in events if event.agent_id == started.subagent_id]
    task, result = [event.seq for event in of_type((ToolCallEvent, ToolResultEvent), events) if not event.agent_id][-2:]
    assert task < started.seq < min(below) < max(below) < ended.seq < result
    lists = [event.items for event in of_type(TodoEvent, events)]
    assert lists == [(Todo(text="Read", status="in-progress"),), (Todo(text="completed", status="done"),)]
    assert of_type(UnknownEvent, events) == []


@pytest.mark.thorough
@on_both
def test_a_flood_of_output_neither_stalls_opencode_nor_grows_the_host(opencode, agent_script, project):
    flood = "import sys\nfor _ in range(2000): sys.stdout.write('0123456789\\n' * 10_000)"
    agent_script.add(run(shlex.join([sys.executable, "-c", flood])), say("done"))
    ends = []

    def note(event):
        if isinstance(event, ToolOutputEvent):
            ends.append(event.text[-11:])

    with Command.open(opencode, working_dir=project, permissions="bypass", on_event=note, timeout=200) as command:
        command.start()
        tracemalloc.start()
        try:
            result, peak = command.ask("go"), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert (result.text, result.tool_calls[0].is_error, peak < 100e6) == ("done", False, True)
    assert ends[-1] == "0123456789\n"


@pytest.mark.thorough
@on_both
def test_an_interrupt_ends_a_subagent_and_shows_an_edit_that_waits(opencode, agent_script, project):
    agent_script.route("ERRAND", run(SLEEPER))
    agent_script.add(subagent("ERRAND"))
    # OpenCode stops the subagent first. Its parent can then finish, and the interrupt must not reach the next turn.
    with Command.open(opencode, working_dir=project, timeout=90) as command:
        for steps in (), [edit("many.txt", "b", "1"), edit("many.txt", "b", "2")]:
            lay_out(project, FILES)
            agent_script.add(*[steps] * bool(steps))
            events = []
            for event in (turn := command.send("go")):
                events.append(event)
                if isinstance(event, PermissionRequestEvent):
                    turn.interrupt()
            assert events[-1].result.status == "interrupted"
            assert [event.stage for event in of_type(SubagentEvent, events)] == ([] if steps else ["started", "ended"])
            assert len(of_type(ToolCallEvent, events)) == 2


def test_compact_is_no_command_of_the_users_and_the_next_turn_is_sound(opencode, agent_script, project):
    change_config(agent_script, command={"compact": {"template": "THE-USERS-OWN", "description": "Mine"}})
    agent_script.add(say("first"), say("second"), say("third"), say("fourth"))
    with Command.open(opencode, working_dir=project, timeout=90) as command:
        assert [each.description for each in command.slash_commands() if each.name == "compact"] == ["Mine"]
        command.ask("go")

        agent_script.summarize(fail(401))
        with pytest.raises(AuthError):
            command.compact()
        agent_script.summarize(say("UNASKED"))
        after_failure = list(command.send("go on"))
        assert (after_failure[-1].result.text, of_type(CompactionEvent, after_failure)) == ("second", [])
        assert "first" in agent_script.requests[-1].transcript

        agent_script.summarize(say("the short summary"))
        watching = command.events()
        result = command.compact()
        assert (command.context.used, command.context.window) == (None, 1_000_000)
        after = list(command.send("and now"))
        events = []
        while not events or events[-1].type != "result":
            events.append(next(watching))
    assert (result.text, result.usage.total_tokens, result.cost_usd) == ("", 110, pytest.approx(0.0002))
    assert [event.stage for event in of_type(CompactionEvent, events)] == ["started", "ended"]
    assert [event.text for event in of_type((ThinkingEvent, TextEvent), events)] == ["the short summary"]
    assert of_type((ThinkingEvent, UnknownEvent), after) == of_type((TextDeltaEvent, UnknownEvent), events) == []
    assert (after[-1].result.text, after[-1].result.usage.total_tokens) == ("third", 110)
    assert [event.used for event in of_type(ContextEvent, after)] == [110]
    assert "the short summary" in agent_script.requests[-1].transcript
    assert not any("THE-USERS-OWN" in request.transcript for request in agent_script.requests)


@pytest.mark.thorough
def test_an_interrupted_compaction_leaves_the_history(opencode, agent_script, project):
    agent_script.add(say("first"), say("second"))
    agent_script.summarize(hang("Half"))
    events = []

    def watch(event):
        events.append(event)
        if isinstance(event, ThinkingDeltaEvent) and event.text == "Half":
            command.interrupt()

    with Command.open(opencode, working_dir=project, on_event=watch, timeout=90) as command:
        command.ask("go")
        assert command.compact().status == "interrupted"
        assert command.context.used == 110
        agent_script.summarize(say("UNASKED"))
        assert command.ask("go on").text == "second"
        assert "first" in agent_script.requests[-1].transcript
        agent_script.add(fill_context("SUMMARY"), say("third"))
        automatic = list(command.send("fill it"))
    assert [event.stage for event in of_type(CompactionEvent, events)] == ["started", "ended"] * 2
    assert [event.used for event in of_type(ContextEvent, automatic)] == [995_010, None, 110]


@pytest.mark.thorough
@on_both
def test_a_resumed_session_lists_and_compacts_before_any_prompt(opencode, agent_script, project):
    with Command.open(opencode, working_dir=project, timeout=90) as command:
        session = command.ask("go").session_id
    servers = {**vault(), "broken": {"command": str(project / "missing")}}
    with Command.open(opencode, working_dir=project, resume=session, mcp_servers=servers, timeout=90) as command:
        assert {"init", "compact"} <= {each.name for each in command.slash_commands()}
        listed = {server.name: (server.status, bool(server.detail)) for server in command.mcp_status()}
        assert listed == {"vault": ("connected", False), "broken": ("failed", True)}
        assert command.compact().usage.total_tokens == 110


@pytest.mark.thorough
@on_both
def test_a_prompt_is_answered_after_a_process_was_lost_while_it_compacted(opencode, agent_script, project):
    def kill(event):  # OpenCode 2 does not stream its summary.
        if isinstance(event, CompactionEvent if is_second(opencode) else ThinkingDeltaEvent) and not killed:
            killed.append(event)
            psutil.Process(command.pid).kill()

    killed = []
    agent_script.add(say("first"), say("second"), say("third"))
    with Command.open(opencode, working_dir=project, on_event=kill, timeout=90) as command:
        command.ask("go")
        agent_script.summarize(hang("Half"))
        with pytest.raises(CliExitedError):
            command.compact()
        agent_script.summarize(fail(400))
        assert command.ask("go on").text == "second"
        with pytest.raises(TurnFailedError):
            command.ask("/compact", expand=True)
        assert command.ask("and on").text == "third"


@pytest.mark.thorough
def test_a_slow_formatter_is_no_silence_and_no_part_of_the_diff(opencode, agent_script, project):
    formatter = {"command": ["sh", "-c", 'sleep 12; echo formatted >> "$0"', "$FILE"], "extensions": [".txt"]}
    agent_script.add(say("warm"), [write("a.txt", "x\n"), say("Meanwhile")], say("done"))
    options = {"permissions": "bypass", "trust_project": True, "idle_timeout": 8, "timeout": 90}
    with Command.open(
        opencode.replace(config={"formatter": {"slow": formatter}}), working_dir=project, **options
    ) as one:
        one.ask("go")
        events = list(one.send("go"))
    [written] = of_type(ToolCallEvent, events)
    assert (applied(written.diff, {}), texts(project)) == ({"a.txt": "x\n"}, {"a.txt": "x\nformatted\n"})
    assert of_type(UnknownEvent, events) == []


@pytest.mark.safety
@on_both
def test_a_file_outside_that_the_agent_is_kept_from_is_in_no_diff(opencode, agent_script, project):
    outside = project.parent
    lay_out(outside, dict.fromkeys(("unread", "unedited", "open"), "hunter2\n"))
    change_config(agent_script, permission={"read": {"*unread": "deny"}, "edit": {"*unedited": "deny"}})
    agent_script.add(*(write(outside / name, "x\n") for name in ("unread", "unedited", "open")), say("one"))
    agent_script.add(write(outside / "open", "x\n"), say("two"))
    with Command.open(opencode, working_dir=project, permissions="ask-before-edit", timeout=90) as command:
        calls = command.ask("go").tool_calls + command.set_permissions("dont-ask").ask("go").tool_calls
    assert [one.diff and "hunter2" in one.diff for one in calls] == [None, None, True, None]
