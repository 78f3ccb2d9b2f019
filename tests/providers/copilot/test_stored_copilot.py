"""Copilot CLI's stored sessions. No test here runs the CLI."""

import json
from types import SimpleNamespace

import pytest

from activecli import Copilot, ResumeError
from activecli._files import DISK
from tests.support.gemini import put

ID = "11111111-2222-4333-8444-555555555555"


def event(key, kind, agent=None, **data):
    return {"id": key, "type": kind, "data": data, **({"agentId": agent} if agent else {})}


EVENTS = [
    event("a", "session.start", sessionId=ID, version=1, remoteSteerable=True),
    event("b", "user.message", content="first", interactionId="1"),
    event("c", "session.permissions_changed", mode="allow-all"),
    event("d", "user.message", agent="sub", content="a subagent's", interactionId="9"),
    event("e", "assistant.message", content="one"),
    event("f", "user.message", content="second", interactionId="2"),
    event("g", "assistant.message", content="two"),
]


@pytest.fixture
def store_in(tmp_path, project):
    def open_store(home, events=(), name="first", named="false"):
        folder = tmp_path / home / ".copilot" / "session-state" / ID
        if events:
            put(folder / "events.jsonl", "".join(json.dumps(one) + "\r\n" for one in events) + '{"id": "torn')
            put(folder / "workspace.yaml", f"id: {ID}\ncwd: {project}\nname: {name}\nuser_named: {named}\n")
        access = {"files": DISK, "environ": {"HOME": str(tmp_path / home)}, "working_dir": str(project)}
        return Copilot().session_store(SimpleNamespace(**access, give_up=lambda: False))

    return open_store


def messages(store, session_id=ID):
    return [turn.message for turn in store.read(session_id)]


@pytest.mark.parametrize(
    ("written", "title"),
    [("plain: no", "plain: no"), ("'it''s'", "it's"), ('"a\\tb"', "a\tb"), ("|-\n  two\n\n  lines", "two\n\nlines")],
)
def test_a_title_is_read_in_each_of_yamls_forms(store_in, written, title):
    store = store_in("home", EVENTS, written, "true")
    assert [(one.id, one.title, one.preview) for one in store.sessions(None)] == [(ID, title, "first")]
    store.rename(ID, "New")
    assert [one.title for one in store.sessions(None)] == ["New"]


def test_a_session_travels_without_its_approvals_and_overwrites_nothing(store_in):
    source, target = store_in("source", EVENTS), store_in("target")
    exported = source.export(ID)
    forged = {**exported, "events": EVENTS}
    assert target.restore(ID, source.cut(exported, "1")) == ID
    assert messages(target) == ["first"]
    assert (target.restore(ID, forged), messages(target)) == (ID, ["first", "second"])
    stored = "".join(path.read_text() for path in target.own_files())
    assert ["allow-all" in text or "remoteSteerable" in text for text in (stored, json.dumps(exported))] == [False] * 2

    other = target.restore(ID, {"events": [*EVENTS[:5], event("x", "user.message", content="another way")]})
    assert (messages(target, other), messages(target)) == (["first", "another way"], ["first", "second"])
    assert source.cut(exported, "9") is None


@pytest.mark.parametrize("exported", [{}, {"events": "text"}, {"events": EVENTS[1:]}, {"events": [{"type": []}]}])
def test_what_is_no_session_is_not_restored(store_in, exported):
    with pytest.raises(ValueError, match="events"):
        store_in("home").restore(ID, exported)


@pytest.mark.parametrize("name", ["", "..", f"../session-state/{ID}", ID.replace("1", "9")])
def test_an_id_that_names_no_session_removes_nothing(store_in, name):
    store = store_in("home", EVENTS)
    with pytest.raises(ResumeError):
        store.delete(name)
    assert messages(store) == ["first", "second"]
