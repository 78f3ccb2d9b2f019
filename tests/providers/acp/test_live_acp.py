"""What a bare `Acp` passes on while its agent works, on a stand-in. Also OpenCode's adapter, with no process."""

import difflib
import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from activecli import (
    Acp,
    Command,
    CompactionEvent,
    SlashCommand,
    ThinkingDeltaEvent,
    Todo,
    ToolCallEvent,
    ToolOutputEvent,
    UnknownEvent,
    UnsupportedError,
)
from activecli._fetch import Fetched
from activecli._providers.acp.opencode import edits
from activecli._providers.acp.profile import AcpProfile
from activecli.adapter import Alarm, Prompt, Setup
from activecli.testing import edit, say
from tests.providers.acp.test_results_acp import PLAYER, said
from tests.providers.acp.test_results_opencode_channels import Channels, Turn
from tests.support.agents import approve, of_type
from tests.support.gemini import rule, user_policy
from tests.support.opencode import change_config
from tests.support.patches import applied


def about(call_id, kind, status, *content, begins=False):
    name = "tool_call" if begins else "tool_call_update"
    return {"sessionUpdate": name, "toolCallId": call_id, "kind": kind, "status": status, "content": list(content)}


def shown(text):
    return {"type": "content", "content": {"type": "text", "text": text}}


def change(path, old, new):
    return {"type": "diff", "path": str(path), "oldText": old, "newText": new}


def test_all_that_the_protocol_tells_is_passed_on(project):
    entries = [{"content": "Read", "status": "completed"}, {"content": "Fix", "status": "in_progress"}]
    offered = [{"name": "web", "description": "Search", "input": {"hint": "query"}}]
    updates = [
        {"sessionUpdate": "plan", "entries": entries},
        {"sessionUpdate": "available_commands_update", "availableCommands": offered},
        about("late", "edit", "in_progress", begins=True),
        about("late", "edit", "completed", change(project / "a", "x\r\n", "y"), change(project / "b", None, "new\n")),
        about("gone", "delete", "completed", change(project / "c", "old\n", ""), begins=True),
        about("never", "edit", "in_progress", begins=True),
        about("run", "execute", "in_progress", shown("Run the tests"), begins=True),
        *(about("run", "execute", "in_progress", shown(text)) for text in ("a\n", "a\na\n", "a\na\n", "…a\n", "…a\nb")),
        about("run", "execute", "completed", shown("a\na\nb")),
        {"sessionUpdate": "usage_update", "used": 5, "size": 10},
        said("done"),
    ]
    (project / "turn.json").write_text(json.dumps([*updates, {"result": {"stopReason": "end_turn"}}]))
    with Command.open(PLAYER, working_dir=project, timeout=20) as command:
        events = list(command.send("go"))
        assert command.slash_commands() == [SlashCommand(name="web", description="Search", argument_hint="query")]
        with pytest.raises(UnsupportedError):
            command.compact()
    calls = of_type(ToolCallEvent, events)
    assert [(each.id, bool(each.diff)) for each in calls] == [("late", 1), ("gone", 1), ("never", 0), ("run", 0)]
    assert applied(calls[0].diff + calls[1].diff, {"a": "x\r\n", "c": "old\n"}) == {"a": "y", "b": "new\n"}
    assert [event.text for event in of_type(ToolOutputEvent, events)] == ["a\n", "a\n", "b"]
    assert command.todos == (Todo(text="Read", status="done"), Todo(text="Fix", status="in-progress"))
    assert (command.context.used, command.context.window, of_type(UnknownEvent, events)) == (5, 10, [])


def test_an_agent_that_lists_no_commands_has_none(project, monkeypatch):
    monkeypatch.setattr(AcpProfile, "commands_patience", 0.01)
    with Command.open(PLAYER, working_dir=project) as command:
        assert command.slash_commands() == []


@pytest.mark.parametrize("then", ["a request", "time", "the end"])
def test_an_edit_is_not_held_for_ever_and_a_piece_is_placed_in_its_file(project, then):
    def send(**frame):
        adapter.receive([json.dumps(frame).encode()])

    (project / "a").write_text(text := "one\ntwo words\nthree\n")
    adapter = Acp([sys.executable]).adapter(Setup(working_dir=str(project)), {})
    adapter.prompt(Prompt(text="go"))
    send(method="session/update", params={"update": about("c", "edit", "in_progress", begins=True)})
    _, alarm = adapter.take_output()
    assert isinstance(alarm, Alarm)
    if then == "a request":
        asked = about("c", "edit", "pending", change(project / "a", "two", "2"))
        send(id="r", method="session/request_permission", params={"toolCall": asked})
        first, second = adapter.take_output()
        assert (first.diff, applied(first.diff, {"a": text})) == (second.diff, {"a": "one\n2 words\nthree\n"})
    else:
        alarm.action() if then == "time" else adapter.hang_up()
        assert [(event.id, event.diff) for event in adapter.take_output()] == [("c", None)]


def as_opencode_has_it(before, after):
    """A unified diff without the indentation that its lines share."""
    lines = [*difflib.unified_diff(before, after, n=4, lineterm="")][2:]
    texts = [line[1:] for line in lines if line[0] != "@" and not line.startswith(("---", "+++"))]
    cut = min((len(text) - len(text.lstrip()) for text in texts if text.strip()), default=0)

    def trimmed(line):
        if line[0] == "@":
            return "@@ {} {} @@".format(*(span if "," in span else f"{span},1" for span in line.split()[1:3]))
        return line if line.startswith(("---", "+++")) else line[0] + line[1 + cut :]

    return "".join(f"{line}\n" for line in ("Index: a", "===", "--- a", "+++ a", *map(trimmed, lines)))


LINES = st.lists(st.tuples(st.sampled_from(["  ", "    ", "\t\t", "\t\t\t"]), st.booleans()), max_size=8)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(LINES, LINES, st.integers(0, 8), st.integers(0, 3), st.sampled_from(["\n", "\r\n"]))
def test_the_indentation_that_opencode_trims_is_put_back(old, new, start, removed, ending):
    before = [f"{indent}old{n}" if filled else "" for n, (indent, filled) in enumerate(old)]
    added = [f"{indent}new{n}" if filled else indent for n, (indent, filled) in enumerate(new)]
    after = before[:start] + added + before[start + removed :]
    if before != after:
        text, wanted = ("".join(line + ending for line in lines) for lines in (before, after))
        assert edits._patched(text, as_opencode_has_it(before, after), added, ending) == wanted


@pytest.mark.parametrize("requested", [False, True])
def test_a_compaction_is_announced_even_if_its_first_event_shows_its_end(requested):
    turn, channels = Turn().message("1", summary=True, finish="stop").say("S").finish("stop").status("idle"), Channels()
    if requested:
        channels.adapter.compact(None)
        [post] = channels.adapter.output[1:]
        post.then(Fetched(status=200))
    for frame in turn.frames:
        channels.frame(frame)
    for event in turn.events:
        channels.event(event)
    if requested:
        channels.adapter.output[-1].then(Fetched(status=200, body=[]))
    told = channels.take((CompactionEvent, ThinkingDeltaEvent))
    assert [getattr(each, "stage", None) or each.text for each in told] == ["started", "S", "ended"]


@pytest.mark.thorough
@pytest.mark.parametrize("provider", ["gemini", "opencode"], indirect=True)
@pytest.mark.parametrize("asked", [True, False])
def test_an_edit_that_spoils_bytes_which_are_no_text_has_no_diff(provider, agent_script, project, asked):
    (project / "latin").write_bytes(b"caf\xe9\n" + b"\n" * 9 + b"old\n")
    agent_script.add(edit("latin", "old\n", "new\n"), say("done"))
    if not asked and provider.name == "gemini":
        user_policy(agent_script, rule("replace", "allow"))
    elif not asked:
        change_config(agent_script, permission={"edit": "allow"})
    with Command.open(provider, working_dir=project, on_permission=approve if asked else None, timeout=90) as command:
        [made] = command.ask("go").tool_calls
    assert (project / "latin").read_bytes() == "caf\ufffd\n".encode() + b"\n" * 9 + b"new\n"
    assert made.diff is None
