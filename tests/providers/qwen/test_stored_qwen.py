"""Qwen Code's stored sessions. Only the last test runs the CLI."""

import json
import re
from types import SimpleNamespace

import pytest

from activecli import Client, Qwen, ResumeError
from activecli._files import DISK
from activecli.testing import run, say
from tests.support.gemini import put

ID = "11111111-2222-4333-8444-555555555555"


def said(key, parent, text, kind="user"):
    message = {"role": "user" if kind == "user" else "model", "parts": [{"text": text}]}
    return {"uuid": key, "parentUuid": parent, "type": kind, "message": message}


def note(key, parent, subtype, **payload):
    return {"uuid": key, "parentUuid": parent, "type": "system", "subtype": subtype, "systemPayload": payload}


RECORDS = [
    said("a", None, "first"),
    note("b", "a", "goal_state", objective="Go on for ever"),
    said("c", "b", "one", "assistant"),
    said("d", "c", "rewound"),
    note("e", "c", "rewind"),
    said("f", "e", "second"),
    said("g", "f", "two, ", "assistant"),
    note("h", "g", "custom_title", customTitle="Named"),
]


@pytest.fixture
def store_in(tmp_path, project):
    def open_store(home, records=()):
        chats = tmp_path / home / ".qwen" / "projects" / re.sub(r"[\W_]", "-", str(project)) / "chats"
        if records:
            lines = (json.dumps({**one, "sessionId": ID, "cwd": str(project)}) + "\r\n" for one in records)
            put(chats / f"{ID}.jsonl", "".join(lines) + '{"uuid": "torn')
        access = {"files": DISK, "environ": {"HOME": str(tmp_path / home)}, "working_dir": str(project)}
        return Qwen().session_store(SimpleNamespace(**access, give_up=lambda: False))

    return open_store


def messages(store, session_id=ID):
    return [turn.message for turn in store.read(session_id)]


def test_a_session_is_its_current_branch_and_takes_a_title_after_a_torn_line(store_in):
    store = store_in("home", RECORDS)
    assert [(turn.message, turn.text) for turn in store.read(ID)] == [("first", "one"), ("second", "two, ")]
    assert [(one.id, one.title, one.preview) for one in store.sessions(None)] == [(ID, "Named", "first")]
    store.rename(ID, "Line\nbreak")
    assert (store.sessions(1)[0].title, messages(store)) == ("Line\nbreak", ["first", "second"])
    store.delete(ID)
    assert store.sessions(None) == []


@pytest.mark.parametrize("session_id", ["", "../settings", "*", "0" * 32])
def test_an_id_that_names_no_session_touches_none(store_in, session_id):
    store = store_in("home", RECORDS)
    with pytest.raises(ResumeError):
        store.delete(session_id)
    assert messages(store) == ["first", "second"]


def test_a_restore_adds_to_an_older_copy_and_spares_one_that_went_another_way(store_in):
    exported = store_in("home", RECORDS).export(ID)
    assert not re.search("rewound|for ever", json.dumps(exported))
    for home, records in ("new", ()), ("same", RECORDS), ("older", RECORDS[:3]):
        store = store_in(home, records)
        assert (store.restore(ID, exported), messages(store)) == (ID, ["first", "second"])
    store = store_in("other", RECORDS[:4])
    copy = store.restore(ID, exported)
    assert (messages(store), messages(store, copy)) == (["first", "rewound"], ["first", "second"])


@pytest.mark.parametrize(
    "records",
    [None, [], [1], RECORDS[:2], [RECORDS[0], RECORDS[2], RECORDS[0]], [{**RECORDS[0], "message": {"parts": ["x"]}}]],
)
def test_what_is_no_export_is_refused(store_in, tmp_path, records):
    with pytest.raises(ValueError, match="record"):
        store_in("home").restore(ID, {"records": records})
    assert not (tmp_path / "home").exists()


@pytest.mark.timeout(300)
def test_a_session_is_renamed_while_open_and_resumed_in_another_folder(start, qwen, agent_script, project, tmp_path):
    (other := tmp_path / "other").mkdir()
    agent_script.add(run("echo printed"), say("one"))
    client = Client(qwen, working_dir=project)
    with start() as command:
        first = command.ask("/first")
        client.rename_session(first.session_id, "Named")
        command.ask("second")
    with start(resume=first.session_id, working_dir=other) as command:
        command.ask("third")
    turns = client.read_session(first.session_id)
    assert [turn.message for turn in turns] == ["/first", "second", "third"]
    assert turns[0].tool_calls == first.tool_calls
    assert ("second" in agent_script.requests[-1].transcript, client.sessions()[0].title) == (True, "Named")
    client.delete_session(first.session_id)
    assert list(agent_script.home.glob(".qwen/projects/*/chats/*")) == []
