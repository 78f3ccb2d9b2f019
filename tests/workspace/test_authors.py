"""Whose a change is, and what an undo keeps."""

import logging
import os
import shutil
import time

import pytest

from activecli import Command, ConflictError
from activecli._command import authorship
from activecli._workspace import undone
from activecli.events import NoticeEvent, PermissionRequestEvent, ToolCallEvent, ToolResultEvent
from activecli.testing import run, say, write
from tests.support.checkouts import contents, shell
from tests.workspace.helpers import COMMIT, FORMATS, after_tools, as_user, everything, kinds, wait_for, with_checkpoint


@pytest.fixture(autouse=True)
def _files(project):
    shell(project, "mkdir dir; echo 0 | tee a b mine dir/gone")


def test_what_the_user_did_after_a_command_is_not_the_agents(agent, project):
    command = agent.open(checkpoints=True)
    work = f"echo user | tee -a mine new; mkdir empty clone; cd clone; echo 1 > file; {COMMIT}"
    events = after_tools(agent.script, command, [run("echo 1 >> a; rm b")], lambda: as_user(project, work))
    present = everything(project)
    assert kinds(events[-1].result.changes) == {"a": "modified", "b": "deleted"}
    assert ["'clone/file', 'mine', 'new'" in x.text for x in events if isinstance(x, NoticeEvent)] == [True]
    assert "user" not in command.diff()
    command.rewind(files=True)
    assert everything(project) == present | dict.fromkeys("ab", (present["a"][0], b"0\n"))


@pytest.mark.parametrize("approved", [True, False])
def test_nor_is_what_the_user_did_while_an_approval_waited(agent, project, approved):
    def answer(event):
        as_user(project, "echo user >> mine; rm dir/gone" if not approved else "echo user >> mine")
        event.approve() if approved else event.deny()

    agent.script.add(run("echo 1 >> a") if approved else write("mine", "1\n"), say("Done."))
    with Command.open(agent.provider, working_dir=project, checkpoints=True, on_permission=answer) as command:
        assert kinds(command.ask("Work").changes) == ({"a": "modified"} if approved else {})
        command.rewind(files=True)
    assert [(project / name).read_text() for name in ("a", "mine")] == ["0\n", "0\nuser\n"]
    assert (project / "dir/gone").exists() == approved


def test_a_turn_without_tools_changes_nothing(agent, project):
    command = agent.open(checkpoints=True)
    agent.script.add(lambda request: as_user(project, "rm a; mv dir moved; chmod +x b") or say("Done."))
    assert command.ask("Think").changes == ()
    present = everything(project)
    command.rewind(files=True)
    assert everything(project) == present


@pytest.mark.parametrize("step", [write("a", "1\n"), run("echo 1 >> a")], ids=["edit", "command"])
def test_a_file_that_both_changed_is_a_conflict(agent, project, step):
    command = agent.open(checkpoints=True)

    def edit():
        wait_for(lambda: "a" in command._state.workspace.checkpoints._begun.sightings.writes)
        as_user(project, "echo user >> a")

    after_tools(agent.script, command, [lambda request: as_user(project, ":") or step], edit)
    present = everything(project)
    with pytest.raises(ConflictError, match="both the agent and somebody else") as caught:
        agent.load(command.save()).rewind(files=True)
    assert (caught.value.paths, everything(project)) == (("a",), present)
    shell(project, "echo 0 > a")
    command.rewind(files=True)


def test_an_edit_through_a_link_is_the_agents(agent, project):
    shell(project, "ln -s dir link")
    agent.script.add(write("link/gone", "1\n"), say("Done."))
    assert kinds(agent.open(checkpoints=True).ask("Work").changes) == {"dir/gone": "modified"}


def test_what_a_command_in_the_background_writes_later_is_the_agents(agent, project, tmp_path):
    def let_it_write():
        as_user(tmp_path, "touch go")
        wait_for((tmp_path / "done").exists)

    late = f"(until [ -e {tmp_path}/go ]; do sleep 0.02; done; echo 1 >> a; touch {tmp_path}/done) >/dev/null 2>&1 &"
    events = after_tools(agent.script, agent.open(checkpoints=True), [run(late)], let_it_write)
    assert kinds(events[-1].result.changes) == {"a": "modified"}


def test_only_the_time_in_which_a_tool_can_write_counts(monkeypatch):
    now, record = [0], authorship.Authorship()
    monkeypatch.setattr(authorship, "_earliest_date", lambda: now[0])
    monkeypatch.setattr(authorship, "time", type("Clock", (), {"time_ns": lambda: now[0]}))
    monkeypatch.setattr(authorship, "_REPORTED_LATE", 1)

    def at(moment, *events):
        now[0] = moment
        for event in events:
            record.note(event, halting=False)

    for moment in 5, 8:
        at(moment)
        record.tick()
    inner = {"kind": "execute", "name": "sh", "agent_id": "task"}
    asks = {name: PermissionRequestEvent(id=name, request_id=name, **inner) for name in ("one", "two")}
    at(10, ToolCallEvent(id="task", name="Task"), ToolCallEvent(id="look", name="Read", kind="read"))
    at(20, ToolCallEvent(id="one", **inner), ToolCallEvent(id="two", **inner), asks["one"])
    at(30)
    record.note_answer(asks["one"], denied=False)
    at(40, ToolResultEvent(id="one"), asks["two"])
    at(50)
    record.note_answer(asks["two"], denied=True)
    assert [span[:2] for span in record.work().spans] == [(20, 20), (30, 40)]
    at(60, ToolCallEvent(id="late", name="unknown"), ToolResultEvent(id="late"))
    assert record.work().spans[-1][:2] == (4, 60)  # The program was held up since its last ticks.


def test_an_undo_keeps_what_it_overwrites_and_deletes(agent, project, state, caplog):
    command = agent.open(checkpoints=True)
    agent.turn(command, "echo 1 | tee -a a dir/new; ln -s a link; rm b; git init -q inner")
    after = contents(project)
    with caplog.at_level(logging.INFO, "activecli"):
        command.rewind(files=True)
    (kept,) = state.glob("checkpoints/undone/*")
    assert (str(kept) in caplog.text, kept.stat().st_mode & 0o777) == (True, 0o700)
    assert (kept / "inner/.git/HEAD").exists()
    shutil.rmtree(kept / "inner")
    assert contents(kept) == {name: after[name] for name in ("a", "dir/new", "link")}


def test_what_undos_keep_is_bounded_in_age_and_size(agent, state, monkeypatch):
    monkeypatch.setattr("activecli._workspace.undone.MAX_BYTES", 5)
    command = agent.open(checkpoints=True)
    agent.turn(command, "echo more than the limit > a")
    shell(state / "checkpoints", "mkdir undone; cd undone; mkdir 1 2 3; echo 123 | tee 1/x > 2/x")
    os.utime(state / "checkpoints/undone/3", (time.time() - 31 * 86400,) * 2)
    command.rewind(files=True)
    assert sorted(path.name for path in state.glob("checkpoints/undone/*/*")) == ["a", "x"]
    assert [(state / "checkpoints/undone" / name).exists() for name in "123"] == [False, True, False]
    undone.sweep()
    assert [path.name for path in state.glob("checkpoints/undone/*/*")] == ["a"]


def test_a_stored_checkpoint_with_a_contested_file_and_a_beginning_opens(agent, project, state):
    command = agent.open(checkpoints=True)
    command.ask("Look")
    saved = with_checkpoint(command.save(), "1" * 32)
    for suffix in "zip", "beginning", "contents":
        shutil.copy(FORMATS / f"checkpoint-1-contested.{suffix}", state / f"checkpoints/saved/{'1' * 32}.{suffix}")
    loaded = agent.load(saved)
    assert "-first\n+both\n" in loaded.diff()
    with pytest.raises(ConflictError, match="both the agent and somebody else"):
        loaded.rewind(files=True)
