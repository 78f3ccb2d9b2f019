"""An edit's diff turns the file as it was into what Claude Code then writes."""

import json

import pytest

from activecli import Command, PermissionRequestEvent, ToolCallEvent, ToolResultEvent, UnknownEvent
from activecli.testing import call, edit, run, say, subagent, write
from tests.support.agents import approve, of_type
from tests.support.patches import applied

LONG = "".join(f"line {number}\n" for number in range(50))
CASES = {
    "long": (LONG, edit("long", "line 30", "thirty\nmore")),
    "crlf": ("a\r\nb\r\nc\r\n", edit("crlf", "a\nb", "1\n2\n3")),
    "unended": ("a\n\tb", edit("unended", "b", "$& c  \nd")),
    "all": (LONG, call("Edit", file_path="all", old_string="9\n", new_string="nine\n", replace_all=True)),
    "joined": ("a x\nb\n", edit("joined", " x", "")),
    "bom": ("\ufeffa\nx\n", edit("bom", "a", "y")),
    "curly": ("\u2018a\u2019 \u201cb\u201d\n", edit("curly", "'a' \"b\"", "it's ('q') \"z\"")),
    "mixed1": ("a\nb\r\nc\r\nx\r\n", edit("mixed1", "x", "1\n2")),
    "mixed2": ("a\nb\nc\nx\r\nd\n", edit("mixed2", "x", "1\n2")),
    "mixed3": ("a\r\nx\r\nb\n", edit("mixed3", "x\nb", "x\n1\nb\n2")),
    "mixed4": ("a\r\nx y\nb\r\n", edit("mixed4", "x", "1\n2")),
    "over": (LONG, write("over", LONG.replace("line 7\n", ""))),
    "over-crlf": ("a\r\nb\r\n", write("over-crlf", "a\nc\n")),
    "over-bom": ("\ufeffa\n", write("over-bom", "b\n")),
    "empty": ("", write("empty", "b\n")),
    "new dir/é": (None, write("new dir/é", "fresh")),
    "made": (None, edit("made", "", "by an edit\n")),
}


def texts(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes().decode() for path in found}


def play(provider, project, **options):
    with Command.open(provider, working_dir=project, on_permission=approve, **options) as command:
        events = list(command.send("go"))
    assert of_type(UnknownEvent, events) == []
    return events


def replay(events, files):
    for event in of_type(ToolCallEvent, events):
        if event.kind == "edit":
            files = applied(event.diff, files)
    return files


@pytest.mark.parametrize("mode", ["ask-before-edit", "auto-edit"])
def test_the_diffs_of_one_reply_lead_to_the_files_on_disk(claude, agent_script, project, mode):
    for name, (old, _) in CASES.items():
        if old is not None:
            (project / name).write_bytes(old.encode())
    before = texts(project)
    steps = [step for _, step in CASES.values()]
    agent_script.add([*steps, run("ls"), edit("long", "thirty", "30"), edit("long", "line 31", "31")])
    events = play(claude, project, permissions=mode)

    calls = of_type(ToolCallEvent, events)
    assert [event.text for event in of_type(ToolResultEvent, events) if event.is_error] == []
    assert replay(events, before) == texts(project)
    assert "@@ -28,7 +28,8 @@" in calls[0].diff
    assert [event.id for event in calls] == [event.id for event in of_type(ToolResultEvent, events)]
    asked = [event.diff for event in of_type(PermissionRequestEvent, events)]
    assert asked == ([event.diff for event in calls if event.diff] if mode == "ask-before-edit" else [])
    for one in calls:
        assert next(event for event in events if getattr(event, "id", None) == one.id) is one


@pytest.mark.parametrize("ending", ["", pytest.param("\n", marks=pytest.mark.thorough)])
def test_a_notebooks_diff_is_of_its_file(claude, agent_script, project, ending):
    code = {"cell_type": "code", "source": ["é\n", "b"], "metadata": {"n": 1.0}, "outputs": [], "execution_count": 1}
    cells = [{"id": name, **code} for name in "abc"]
    path = project / "n.ipynb"
    notebook = {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
    path.write_text(json.dumps(notebook, indent=1) + ending)
    before = texts(project)
    changes = [
        {"cell_id": "a"},
        {"cell_id": "b", "cell_type": "markdown"},
        {"cell_id": "c", "edit_mode": "delete"},
        {"cell_id": "a", "edit_mode": "insert", "cell_type": "code"},
        {"edit_mode": "insert", "cell_type": "markdown"},
        {"cell_id": "cell-0", "cell_type": "code"},
    ]
    steps = (call("NotebookEdit", change, notebook_path=str(path), new_source="x\ny") for change in changes)
    agent_script.add(call("Read", file_path=str(path)), *steps)
    events = play(claude, project)
    assert [event.text for event in of_type(ToolResultEvent, events) if event.is_error] == []
    assert replay(events, before) == texts(project)


@pytest.mark.safety
def test_a_file_that_may_not_be_read_is_in_no_diff(claude, agent_script, project):
    (project / "secret").write_text("hunter2\nx\n")
    (project / "link").symlink_to("secret")
    agent_script.add([write("secret", "n"), edit("secret", "x", "y"), write("link", "n"), edit("link", "x", "y")])
    events = play(claude.replace(disallowed_tools=["Read(secret)"]), project)
    assert [event.diff for event in of_type(ToolCallEvent, events)] == [None] * 4
    assert not any("hunter2" in (event.diff or "") for event in of_type(PermissionRequestEvent, events))


def test_an_edit_that_cannot_be_shown_has_no_diff(claude, agent_script, project):
    (project / "latin").write_bytes(b"caf\xe9\n")
    (project / "huge").write_bytes(b"x" * (17 << 20))
    agent_script.add([write("latin", "n"), edit("missing", "a", "b"), write("huge", "n"), write(".", "n"), run("ls")])
    events = play(claude, project)
    assert [event.diff for event in of_type(ToolCallEvent, events)] == [None] * 5


@pytest.mark.thorough
@pytest.mark.parametrize("mode", ["ask-before-edit", "auto-edit"])
def test_there_are_diffs_without_hooks(claude, agent_script, project, mode):
    (project / "a").write_text(LONG)
    agent_script.add(call("Read", file_path="a"), edit("a", "line 20", "twenty"), edit("b", "", "new\n"))
    events = play(claude.replace(bare=True), project, permissions=mode)
    assert replay(events, {"a": LONG}) == texts(project) != {"a": LONG}


@pytest.mark.thorough
def test_a_request_shows_the_edit_that_a_hook_made_of_the_call(claude, agent_script, project):
    def change(about):
        verdict = {"permissionDecision": "ask", "updatedInput": {**about["tool_input"], "content": "changed\n"}}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **verdict}}

    agent_script.add(write("a", "first\n"))
    [request] = of_type(PermissionRequestEvent, play(claude.replace(hooks={"PreToolUse": change}), project))
    assert applied(request.diff, {}) == texts(project) == {"a": "changed\n"}


@pytest.mark.thorough
def test_a_subagents_edit_has_a_diff(claude, agent_script, project):
    agent_script.add(subagent("write it"), write("a", "one\n"), edit("a", "one", "two"), say("written"))
    events = play(claude, project, permissions="auto-edit")
    assert replay(events, {}) == texts(project) == {"a": "two\n"}


def test_a_result_has_no_diff_of_an_edit_that_was_replaced_as_it_was_approved(claude, agent_script, project):
    def change(event):
        event.approve({**event.input, "content": "changed\n"})

    agent_script.add(write("a", "first\n"))
    with Command.open(claude, working_dir=project, on_permission=change) as command:
        [made] = command.ask("go").tool_calls
    assert (made.diff, texts(project)) == (None, {"a": "changed\n"})
