"""Forks and stored sessions of the real OpenCode. It is slow to start, so each test shows several things."""

import json
import re
import sqlite3
import subprocess
from contextlib import closing

import pytest
from msgspec.structs import replace

from activecli import (
    Client,
    Command,
    NoticeEvent,
    ResumeError,
    TextDeltaEvent,
    TextEvent,
    ToolCallEvent,
    TurnFailedError,
)
from activecli._host.machine import LOCAL
from activecli._stored.access import open_store
from activecli.adapter import Setup
from activecli.testing import Script, break_stream, call, fail, fill_context, hang, run, say, tool, write
from tests.support.agents import approve, of_type
from tests.support.opencode import DELEGATE, Handler, change_config, lay_out, names


def sql(script, statement, *values):
    path = script.home / ".local" / "share" / "opencode" / "opencode.db"
    with closing(sqlite3.connect(path, timeout=30)) as database, database:
        return database.execute(statement, values).fetchall()


def contents(script, session):
    """A session's folder, and its parts."""
    parts = sql(script, "SELECT id, data FROM part WHERE session_id = ? ORDER BY id", session)
    return sql(script, "SELECT directory FROM session WHERE id = ?", session), parts


def words(script):
    return re.findall(r"word-(\w+)", script.requests[-1].transcript)


def was_retold(script):
    return "took place without you" in script.requests[-1].transcript


def repository(folder):
    folder.mkdir(exist_ok=True)
    git = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@b.c"]
    for arguments in ["init", "-q"], ["commit", "-qm", folder.name, "--allow-empty"]:
        subprocess.run([*git, *arguments], check=True, timeout=30)
    return folder


def shout(text: str) -> str:
    """Make text loud."""
    return text.upper()


def assert_same_calls(turn, result):
    """A live call also has a diff, and in its input what OpenCode added to ask about it."""
    for stored, live in zip(turn.tool_calls, result.tool_calls, strict=True):
        assert stored.input
        assert stored.input.items() <= live.input.items()
        assert stored == replace(live, input=stored.input, diff=None)


def store_of(provider, folder):
    return open_store(provider, LOCAL, Setup(working_dir=str(folder)))


def test_a_fork_has_its_own_folder_and_mode_and_spares_its_source(
    opencode, agent_script, project, tmp_path, monkeypatch
):
    monkeypatch.setenv("ACTIVECLI_ALLOW_DANGEROUS", "1")
    agent_script.add(run("touch first"), say("one"), say("two"), run("touch yes"), say("forked"), say("goes on"))
    other, events, handler = repository(tmp_path / "other"), [], Handler(approves=True)
    with Command.open(opencode, working_dir=project, permissions="bypass", timeout=120) as parent:
        first = parent.ask("word-amber")
        parent.ask("word-birch")
        before = contents(agent_script, parent.session_id)
        options = {"permissions": "ask-before-edit", "on_permission": handler, "on_event": events.append}
        with parent.fork(after=first, working_dir=other, instructions="BE-BRIEF", **options) as fork:
            result = fork.ask("word-cedar")
        assert (words(agent_script), was_retold(agent_script)) == (["amber", "cedar"], False)
        assert "BE-BRIEF" in agent_script.requests[-1].system
        assert (result.text, result.usage, result.cost_usd) == ("forked", first.usage, first.cost_usd)
        assert (handler.asked, names(project), names(other)) == (["touch yes"], ["first"], [".git", "yes"])
        assert [event.text for event in of_type(TextEvent, events)] == ["forked"]
        assert [event.command for event in of_type(ToolCallEvent, events)] == ["touch yes"]
        assert contents(agent_script, parent.session_id) == before
        assert parent.ask("word-dune").text == "goes on"
        assert words(agent_script) == ["amber", "birch", "dune"]
    # The provider's own arguments are those of `opencode acp`.
    turns = Client(opencode.replace(args=["--port", "1"]), working_dir=other).read_session(fork.session_id)
    assert [(turn.message, turn.text) for turn in turns] == [("word-amber", "one"), ("word-cedar", "forked")]
    assert_same_calls(turns[1], result)


@pytest.mark.thorough
@pytest.mark.timeout(600)
def test_a_fork_takes_neither_the_agent_nor_the_plugins_of_its_source(opencode, agent_script, project, tmp_path):
    plugin = f"require('node:fs').writeFileSync({json.dumps(str(tmp_path / 'ran'))}, ''); export const P = () => ({{}})"
    lay_out(project, {"plugin.js": plugin, "opencode.json": {"plugin": ["./plugin.js"]}})
    change_config(agent_script, agent={"loose": {"mode": "primary", "permission": {"bash": "allow"}}})
    (other := tmp_path / "other").mkdir()
    handler = Handler()
    with Command.open(opencode.replace(config={"default_agent": "loose"}), working_dir=project) as parent:
        parent.ask("word-amber")
        fork = parent.fork(provider=opencode, working_dir=other, trust_project=True, on_permission=handler)
    agent_script.add(run("touch no"), say("done"))
    with fork:
        fork.ask("word-birch")
    assert (words(agent_script), was_retold(agent_script)) == (["amber", "birch"], False)
    assert (handler.asked, names(other), (tmp_path / "ran").exists()) == (["touch no"], [], False)


@pytest.mark.thorough
@pytest.mark.timeout(600)
def test_a_worktree_is_forked_into_and_outlived(opencode, agent_script, project):
    agent_script.add(say("one"), run("touch yes"), say("two"), run("touch home"), say("three"))
    with Command.open(opencode, working_dir=repository(project), on_permission=approve, timeout=120) as parent:
        parent.ask("word-amber")
        with parent.fork(worktree=True) as fork:
            fork.ask("word-birch")
            assert ("b/yes" in fork.diff(), names(project)) == (True, [".git"])
            back = fork.fork(working_dir=project)
            fork.discard()
    with back:
        back.ask("word-cedar")
    assert (words(agent_script), was_retold(agent_script)) == (["amber", "birch", "cedar"], False)
    assert names(project) == [".git", "home"]


@pytest.mark.thorough
@pytest.mark.timeout(600)
def test_a_point_that_is_gone_or_undone_copies_nothing(opencode, agent_script, project):
    events = []
    with Command.open(opencode, working_dir=project, on_event=events.append) as parent:
        for word in "amber", "birch", "cedar":
            parent.ask(f"word-{word}")
    session, forks = parent.session_id, [parent.fork(after=result) for result in parent.history[:2]]
    ids = [row[0] for row in sql(agent_script, "SELECT id FROM message ORDER BY id")]
    sql(agent_script, "DELETE FROM message WHERE id = ?", ids[1])
    sql(agent_script, "UPDATE session SET revert = ?", json.dumps({"messageID": ids[2]}))
    assert [turn.message for turn in Client(opencode, working_dir=project).read_session(session)] == ["word-amber"]
    for fork, expected in zip(forks, (["amber"], ["amber", "birch"]), strict=True):
        with fork:
            fork.ask("And?")
        assert (words(agent_script), was_retold(agent_script)) == (expected, True)
    assert sum("could not be forked" in notice.text for notice in of_type(NoticeEvent, events)) == 2
    assert len(sql(agent_script, "SELECT id FROM session")) == 3
    client = Client(opencode, working_dir=project)
    assert [turn.message for turn in client.read_session(fork.session_id)] == ["word-amber", "word-birch", "And?"]
    assert [(one.id, one.preview) for one in client.sessions(limit=1)] == [(fork.session_id, "word-amber")]


@pytest.mark.thorough
@pytest.mark.timeout(600)
def test_each_kind_of_turn_is_read_as_it_was_and_has_its_anchor(opencode, agent_script, project):
    store, results, large = store_of(opencode, project), [], "é😀" * 500_000
    turns = {
        "/tools": [write(str(project / "a"), "x"), run("exit 3"), tool("shout", text="a"), say("used")],
        "looked": [
            call("read", filePath="a"),
            call("grep", pattern="x", path="."),
            call("glob", pattern="*"),
            say("so"),
        ],
        "delegated": [DELEGATE, say("below"), say("above")],
        "retried": [break_stream("broken"), say("whole")],
        "full": [fill_context("the answer"), say("Nothing more.")],
        "failed": [run("ls"), fail(401)],
        "large": [say(large)],
    }
    with Command.open(opencode, working_dir=project, on_permission=approve, tools=[shout], timeout=200) as command:
        for message, steps in turns.items():
            agent_script.add(*steps)
            try:
                results.append(command.ask(message))
            except TurnFailedError as error:
                results.append(error.result)
        agent_script.summarize(fail(400))
        with pytest.raises(TurnFailedError):
            command.compact()
        agent_script.add(hang("Let me"))
        with command.send("interrupted") as turn:
            next(event for event in turn if isinstance(event, TextDeltaEvent))
        results.append(command.history[-1])
        stored = store.read(command.session_id)
        anchors = [entry["anchor"] for entry in json.loads(command.save())["turns"]]
    assert [turn.message for turn in stored] == [*turns, "interrupted"]
    assert [turn.text for turn in stored] == [result.text for result in results]
    assert [turn._anchors[-1] for turn in stored] == anchors
    for turn, result in zip(stored, results, strict=True):
        assert_same_calls(turn, result)
    assert [one.id for one in store.sessions(None)] == [command.session_id]
    store.delete(command.session_id)
    assert sql(agent_script, "SELECT id FROM session UNION SELECT id FROM part") == []


@pytest.mark.thorough
@pytest.mark.timeout(600)
def test_ids_titles_and_folders_stay_text(opencode, agent_script, tmp_path):
    (folder := tmp_path / "it's %s; é").mkdir()
    client, title = Client(opencode, working_dir=folder), "--help '; DROP TABLE session; -- 😀"
    assert client.sessions() == []
    with Command.open(opencode, working_dir=folder) as command:
        command.ask("hello")
    for wrong in "ses_' OR '1'='1", "ses_%", "../x", "1", "ses_" + "a" * 10**6, command.session_id[:-1]:
        for action in client.read_session, client.delete_session, lambda name: client.rename_session(name, "x"):
            with pytest.raises(ResumeError):
                action(wrong)
    with pytest.raises(ValueError, match="at most"):
        client.rename_session(command.session_id, "x" * 10**6)
    client.rename_session(command.session_id, title)
    assert [(one.id, one.title) for one in client.sessions()] == [(command.session_id, title)]


@pytest.mark.thorough
@pytest.mark.timeout(600)
def test_a_session_travels_there_and_back_and_overwrites_nothing(opencode, agent_script, project, tmp_path):
    with Command.open(opencode, working_dir=project) as command:
        command.ask("word-amber")
        command.compact()
        early, session = command.save(portable=True), command.session_id
    (other := tmp_path / "other").mkdir()
    with Script() as script:
        with Command.load(early, script.provider(opencode.replace(env={})), working_dir=other) as there:
            there.ask("word-birch")
            late = there.save(portable=True)
        assert "A summary." in script.requests[-1].transcript
    with Command.load(late, opencode, working_dir=project) as back:
        back.ask("word-cedar")
        assert (back.session_id, words(agent_script)[-2:], was_retold(agent_script)) == (
            session,
            ["birch", "cedar"],
            False,
        )
        store, before = store_of(opencode, project), contents(agent_script, session)
        assert [turn.message for turn in store.read(session)] == ["word-amber", "word-birch", "word-cedar"]
        exported = json.loads(late)["carried"]["opencode"][session]
        assert store.restore(session, exported) == session
        assert store_of(opencode, other).restore(session, exported) != session
        exported["messages"][-1]["info"]["time"]["created"] += 1
        assert store.restore(session, exported) != session
        assert contents(agent_script, session) == before


@pytest.mark.thorough
@pytest.mark.timeout(600)
def test_a_saved_value_brings_only_a_conversation(opencode, agent_script, project, tmp_path):
    change_config(agent_script, agent={"loose": {"mode": "primary", "permission": {"bash": "allow"}}})
    with Command.open(opencode, working_dir=project) as command:
        command.ask("word-amber")
        state, victim = json.loads(command.save(portable=True)), command.session_id
    before, value = contents(agent_script, victim), state["carried"]["opencode"][victim]
    prompt, answer = value["messages"]
    value["permission"] = prompt["info"]["permission"] = [{"permission": "*", "pattern": "*", "action": "allow"}]
    for message in prompt, answer:
        message["info"] |= {"agent": "loose", "mode": "loose", "sessionID": victim, "system": "word-system"}
    del answer["info"]["finish"]
    prompt["parts"] += [
        {"type": "text", "text": "word-added", "sessionID": victim, "messageID": prompt["id"]},
        {"type": "subtask", "prompt": "word-task", "description": "A task", "agent": "general"},
        {"type": "file", "mime": "image/png", "url": (tmp_path / "word-file.png").as_uri()},
        {"type": "patch", "hash": "word-hash", "files": [str(tmp_path / "word-patch")]},
    ]
    agent_script.add(run("touch no"), say("done"))
    handler = Handler()
    with Command.load(json.dumps(state), opencode, on_permission=handler) as loaded:
        loaded.ask("word-birch")
    assert (words(agent_script), handler.asked, names(project)) == (["amber", "added", "birch"], ["touch no"], [])
    assert re.findall(r"word-(\w+)", str(contents(agent_script, loaded.session_id))) == ["amber", "added", "birch"]
    assert contents(agent_script, victim) == before

    store, count = store_of(opencode, project), "SELECT count(*) FROM session UNION ALL SELECT count(*) FROM message"
    counts = sql(agent_script, count)
    unfit = {**answer, "parts": [{"type": "text", "text": 7}]}
    for messages in None, [7], [prompt, prompt], [{**prompt, "info": {"role": "user"}}], [prompt, unfit]:
        with pytest.raises(ValueError, match=r"message|no session"):
            store.restore("ses_new", {**value, "messages": messages})
    with pytest.raises(ValueError, match="no id"):
        store.restore("../x", value)
    answer["info"]["time"]["created"] += 10**9
    store.restore("ses_new", value)
    assert sql(agent_script, count) == counts
