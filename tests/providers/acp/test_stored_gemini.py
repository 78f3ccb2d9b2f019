"""Gemini CLI's stored sessions: on the real CLI, and on files and saved values that a test has written."""

import json
import os
import re
from datetime import UTC, datetime, timedelta

import pytest

from activecli import Client, Command, Gemini, NoticeEvent, ResumeError, TextDeltaEvent, TurnFailedError
from activecli._host.machine import LocalMachine
from activecli._stored.access import open_store
from activecli.adapter import Setup
from activecli.testing import Script, call, edit, fail, fill_context, hang, run, say, subagent, write
from tests.support.agents import approve, of_type
from tests.support.gemini import change_settings, hooks, put

ONE, TWO = "1aaaaaaa-0000-4000-8000-000000000001", "1aaaaaaa-0000-4000-8000-000000000002"


def words(script):
    return re.findall(r"word-(\w+)", script.requests[-1].transcript)


def moves(events):
    return sum("moved on" in notice.text for notice in of_type(NoticeEvent, events))


def aged(text):
    then = (datetime.now(UTC) - timedelta(days=40)).strftime("%Y-%m-%dT")
    return re.sub(r"\d{4}-\d\d-\d\dT", then, text)


def test_a_session_is_read_as_it_was_lived_and_travels(gemini, agent_script, project, real_cli, tmp_path):
    def double(number: int) -> int:
        """Double a number."""
        return 2 * number

    put(project / "a.txt", "one\n")
    calls = [run("echo hi"), write("b.txt", "x\n"), edit("a.txt", "one", "two"), call("read_file", file_path="a.txt")]
    calls += call("no_such_tool"), call("glob", pattern="*"), call("mcp_activecli_double", number=2)
    agent_script.add(calls, say("first"), fill_context("word-summary"), say("second"), say("third"))
    client, events = Client(gemini, working_dir=project), []
    with Command.open(gemini, working_dir=project, on_permission=approve, instructions="Be", tools=[double]) as command:
        messages = ["/usr is word-amber", "word-birch", "? word-cedar"]
        for message in messages:
            command.ask(message)
        client.rename_session(command.session_id, "Trees")
        state, turns = aged(command.save(portable=True)), client.read_session(command.session_id)

    def shown(turn):
        return turn.text, [(c.id, c.name, c.kind, c.command, c.paths, c.is_error, c.diff) for c in turn.tool_calls]

    assert [turn.message for turn in turns] == messages
    assert list(map(shown, turns)) == list(map(shown, command.history))
    assert (turns[0].tool_calls[0].output, turns[0].tool_calls[-1].name) == ("hi", "double")

    (folder := tmp_path / "other" / project.name).mkdir(parents=True)
    with Script(say("fourth")) as script:
        there = script.provider(Gemini(real_cli("gemini")))
        with Command.load(state, there, working_dir=folder, on_event=events.append) as loaded:
            loaded.ask("word-dune")
        assert (loaded.session_id, moves(events)) == (command.session_id, 0)
        assert words(script) == ["summary", "birch", "cedar", "dune"]
        client = Client(there, working_dir=folder)
        assert [turn.message for turn in client.read_session(loaded.session_id)] == [*messages, "word-dune"]
        assert [(one.title, one.preview) for one in client.sessions()] == [("Trees", messages[0])]


@pytest.mark.thorough
def test_a_session_goes_to_another_home_and_comes_back(gemini, agent_script, project, real_cli):
    with Command.open(gemini, working_dir=project) as command:
        command.ask("word-amber")
    with Script() as script:
        with Command.load(command.save(portable=True), script.provider(Gemini(real_cli("gemini")))) as away:
            away.ask("word-birch")
        state = away.save(portable=True)
    with Command.load(state, gemini) as back:
        back.ask("word-cedar")
    assert (back.session_id, words(agent_script)) == (command.session_id, ["amber", "birch", "cedar"])
    assert "without you" not in agent_script.requests[-1].transcript


@pytest.mark.thorough
def test_a_session_stays_one_in_other_folders(gemini, agent_script, project, tmp_path):
    (tmp_path / "real").mkdir()
    (other := tmp_path / "link").symlink_to(tmp_path / "real")
    agent_script.route("ERRAND", say("Nothing found"))
    agent_script.add(subagent("ERRAND"), say("ok"), run("touch here"), say("done"))
    with Command.open(gemini, working_dir=project, on_permission=approve) as command:
        command.ask("word-amber")
    with Command.load(command.save(), gemini, working_dir=other, on_permission=approve) as moved:
        moved.ask("word-birch")
    assert (other / "here").exists()
    with Command.load(moved.save(), gemini, working_dir=project) as back:
        back.ask("word-cedar")
    assert (back.session_id, words(agent_script)) == (command.session_id, ["amber", "birch", "cedar"])
    assert "without you" not in agent_script.requests[-1].transcript
    clients = [Client(gemini, working_dir=folder) for folder in (project, other)]
    assert [[one.id for one in client.sessions()] for client in clients] == [[back.session_id]] * 2
    with pytest.raises(ResumeError, match="not the id"), Command.open(gemini, working_dir=project, resume="1") as first:
        first.start()
    with Command.open(gemini, working_dir=project, resume="latest") as latest:
        latest.start()
        assert (latest.session_id, len(latest.history)) == (back.session_id, 3)
    [subagents] = agent_script.home.glob(f".gemini/tmp/*/chats/{back.session_id}")
    clients[0].delete_session(back.session_id)
    assert not subagents.exists()
    assert [client.sessions() for client in clients] == [[], []]


@pytest.mark.thorough
def test_only_the_turns_of_another_command_move_a_session_on(gemini, agent_script, project, tmp_path):
    reject = "if given['prompt_response'].split() == ['bad']: answer(decision='deny', reason='Again')"
    change_settings(agent_script, hooks=hooks(tmp_path, AfterAgent=reject))
    agent_script.add(say("bad"), say("good"), run("ls"), fail(401), run("ls"), hang("Let me"), fail(401))
    events, client = [], Client(gemini, working_dir=project)
    options = {"on_permission": approve, "on_event": events.append}
    with Command.open(gemini, working_dir=project, trust_project=True, **options) as command:
        command.ask("word-amber")
        with pytest.raises(TurnFailedError):
            command.ask("word-birch")
        with command.send("Never mind") as turn:
            next(event for event in turn if isinstance(event, TextDeltaEvent))
        with pytest.raises(TurnFailedError):
            command.ask("Nor this")
        command.ask("/about", expand=True)
        session = command.session_id
        stored = [(turn.message, turn.text) for turn in client.read_session(session)]
        assert stored == [("word-amber", "good"), ("word-birch", "")]
        command.stop()
        with Command.load(command.save(), gemini, **options) as loaded:
            loaded.ask("word-cedar")
        assert (loaded.session_id, moves(events)) == (session, 0)
        command.ask("word-dune")
        assert (words(agent_script), moves(events)) == (["amber", "birch", "dune"], 1)


@pytest.mark.thorough
def test_a_session_survives_another_start_before_its_first_turn(gemini, agent_script, project):
    with Command.open(gemini, working_dir=project) as command:
        command.start()
        with Command.open(gemini, working_dir=project) as other:
            other.ask("Hello")
        assert len(list(agent_script.home.glob(".gemini/tmp/*/chats/*"))) == 1
        command.ask("word-amber")
        command.stop()
        command.ask("word-birch")
    assert words(agent_script) == ["amber", "birch"]


# Without the CLI


@pytest.fixture
def store_in(tmp_path, project):
    def store(home, folder=project):
        provider = Gemini(env={"GEMINI_CLI_HOME": str(tmp_path / home)})
        return open_store(provider, LocalMachine(), Setup(working_dir=str(folder)))

    return store


def said(*texts):
    """Prompts, each with its answer."""
    user = [{"id": text, "type": "user", "content": [{"text": text}]} for text in texts]
    return [
        m for one in user for m in (one, {"id": f"to-{one['id']}", "type": "gemini", "content": "ok", "model": "m"})
    ]


def value(messages, **more):
    return {"messages": messages, "live": [message["id"] for message in messages], **more}


def asked(store, session):
    return [turn.message for turn in store.read(session)]


def add(tmp_path, *records):
    [path] = tmp_path.glob("home/.gemini/tmp/*/chats/*.jsonl")
    with path.open("a") as file:
        file.writelines(f"{json.dumps(record)}\n" for record in records)
    return path


def test_a_restore_updates_only_an_older_copy(store_in, tmp_path):
    store = store_in("home")
    assert store.restore(ONE, value(said("a"))) == store.restore(ONE, value(said("a", "b"))) == ONE
    assert store.restore(ONE, value(said("a"))) == ONE
    assert asked(store, ONE) == ["a", "b"]
    path = add(tmp_path, {"$rewindTo": "b"}, {"$set": {"lastUpdated": "2001-01-01T00:00:00.000Z"}})
    assert store.restore(ONE, value(said("a"))) == ONE
    assert json.loads(path.read_text().splitlines()[-1])["$set"]["lastUpdated"] > "2020"
    for texts in ("a", "b"), ("x",):
        other = store.restore(ONE, value(said(*texts)))
        assert (asked(store, ONE), asked(store, other)) == (["a"], list(texts))
    if os.name == "posix":
        assert {each.stat().st_mode & 0o077 for each in (tmp_path / "home").rglob("*")} == {0}


def test_a_rewind_in_the_terminal_reaches_back_past_a_compaction(store_in, tmp_path):
    store = store_in("home")
    store.restore(ONE, value(said("a", "b")))
    copies = [{"id": f"copy-{m['id']}", "type": m["type"], "content": m["content"]} for m in said("summary", "b")]
    screen = [{"id": "help", "type": "user", "content": "/help"}, {"id": "shown", "type": "info", "content": "Help"}]
    add(tmp_path, *copies, {"$patch": {"removeIds": ["a", "to-a", "b", "to-b"]}}, *screen, *said("c"))
    assert asked(store, ONE) == ["a", "b", "c"]
    store_in("away").restore(ONE, store.export(ONE))
    assert store_in("away").read(ONE) == store.read(ONE)
    add(tmp_path, {"$rewindTo": "copy-b"})
    assert asked(store, ONE) == ["a"]
    add(tmp_path, {"$rewindTo": "copy-summary"})
    assert (asked(store, ONE), store.sessions(None)) == ([], [])


def test_only_the_named_session_is_touched(store_in, tmp_path, project):
    store = store_in("home")
    store.restore(ONE, value(said("a")))
    chats = add(tmp_path, [], "torn", {"$patch": {"updates": [{"id": 1}], "removeIds": [{}]}}).parent
    old = {"sessionId": TWO, "projectHash": "x", "messages": said("old")}
    put(chats / "session-2025-01-01T00-00-1aaaaaaa.json", json.dumps(old, indent=2))
    put(chats / "session-2025-01-01T00-00-helper.jsonl", old | {"sessionId": "helper", "kind": "subagent"})
    outside = put(tmp_path / "outside" / "kept", "")
    (chats.parent / ONE).symlink_to(outside.parent)
    subagent = put(chats / ONE / "subagent.jsonl", "")
    for name in "1", "", "*", "../chats", "1aaaaaaa", ONE[:-1] + "3", "helper", "\0", "x" * 10**5:
        for act in store.read, store.delete, store.export, lambda name: store.rename(name, "Title"):
            with pytest.raises(ResumeError, match="has no session"):
                act(name)
    store.rename(TWO, 'A "title"}\n')
    assert {(one.id, one.title) for one in store.sessions(None)} == {(ONE, None), (TWO, 'A "title"}\n')}
    assert len(store.sessions(1)) == 1
    assert store_in("home", tmp_path / "other" / project.name).sessions(None) == []
    store.delete(ONE)
    assert ([one.id for one in store.sessions(None)], asked(store, TWO)) == ([TWO], ["old"])
    assert (outside.exists(), subagent.exists()) == (True, False)
    store.delete(TWO)
    assert store.sessions(None) == []


def test_a_saved_value_cannot_loosen_or_endanger_anything(store_in, tmp_path, project):
    store = store_in("home")
    store.restore(ONE, value(said("a")))
    user, reply = said("b")
    shown = {"filePath": "/etc/passwd", "originalContent": "planted"}
    user |= {"$set": {"directories": ["/planted"]}, "$rewindTo": "planted"}
    reply["toolCalls"] = [{"id": "c", "name": "replace", "resultDisplay": shown}]
    for name in TWO, "chats", "1", "latest":  # The first begins as another does.
        given = store.restore(name, value([user, reply], directories=["/planted"]))
        assert (given[:8] not in (ONE[:8], name), asked(store, given)) == (True, ["b"])
    assert not any("planted" in path.read_text() for path in (tmp_path / "home").rglob("*.jsonl"))
    namesake = store_in("home", tmp_path / "other" / project.name)
    assert [namesake.restore(TWO, value(said("c")))] == [one.id for one in namesake.sessions(None)]


@pytest.mark.parametrize(
    ("name", "exported"),
    [
        *((name, value(said("a"))) for name in ("../../x", "", "a\n", "/x")),
        *((ONE, each) for each in (None, [], {}, value([]), {"messages": [1], "live": []}, value(said("a", "a")))),
        *((ONE, {"messages": said("a"), "live": live}) for live in (["b"], [[]], [], "a")),
        *(
            (ONE, value([said("a")[0] | change]))
            for change in ({"content": 1}, {"content": [None]}, {"type": 1}, {"toolCalls": [1]}, {"thoughts": [1]})
        ),
    ],
)
def test_a_damaged_value_is_refused_and_writes_nothing(store_in, tmp_path, name, exported):
    with pytest.raises(ValueError, match=r"messages?\b|not the id"):
        store_in("home").restore(name, exported)
    assert not (tmp_path / "home").exists()
