"""Codex's stored sessions: reading, deleting, and carrying them to another home."""

import json
import re

import pytest

from activecli import Client, Codex, Command, ResumeError, SessionBusyError, UnsupportedError
from activecli._host.machine import LOCAL
from activecli._providers.codex.adapter import CodexAdapter
from activecli._stored.access import open_store
from activecli.adapter import Setup
from activecli.testing import Script, commentary, edit, form, run, say, tool, write
from tests.support import codex

user = codex.user
thorough = pytest.mark.thorough

ID = "01a2cc09-aa82-7042-be3c-8384d84a22c0"


def words(script):
    assert "took place without you" not in script.requests[-1].transcript
    return re.findall(r"word-(\w+)", script.requests[-1].transcript)


def test_turns_are_read_as_they_were_live(user, project):
    def ping(times: int) -> str:
        """Answers."""
        return "pong"

    steps = run("echo 'a b'; false"), write("a.txt", "one\n"), edit("a.txt", "one", "two"), tool("ping", times=1)
    user.script.add(
        [commentary("Looking."), run("ls")], *steps, form("Where?", {"type": "object", "properties": {}}), say("Done.")
    )
    client = Client(user.provider, working_dir=project)
    with user.open(permissions="bypass", tools=[ping], mcp_servers=user.script.mcp_servers) as command:
        live = command.ask("Use $skill-creator")
        command.compact()
        [stored] = client.read_session(live.session_id)
    assert (stored.message, stored.text, len(stored._anchors)) == ("Use $skill-creator", "Done.", 2)
    assert stored.tool_calls == live.tool_calls
    assert [one.preview for one in client.sessions()] == ["Use $skill-creator"]


@thorough
def test_a_plan_and_its_work_are_one_turn(user, project):
    user.script.add(say("<proposed_plan>\nTouch it.\n</proposed_plan>"), run("ls"), say("Done."))
    with user.open(permissions="plan", on_plan=lambda event: event.approve()) as command:
        live = command.ask("Plan it")
    [stored] = Client(user.provider, working_dir=project).read_session(live.session_id)
    assert (stored.message, stored.text, stored.tool_calls, len(stored._anchors)) == (
        "Plan it",
        "Done.",
        live.tool_calls,
        2,
    )


@thorough
def test_a_thread_in_the_older_form_is_read_rewound_and_moved(user, project, real_cli, monkeypatch):
    request = CodexAdapter.request

    def older(self, method, params, then=None):
        return request(self, method, {**params, "historyMode": "legacy"} if method == "thread/start" else params, then)

    monkeypatch.setattr(CodexAdapter, "request", older)
    with user.open() as command:
        first = command.ask("word-amber")
        command.ask("word-birch")
        stored = Client(user.provider, working_dir=project).read_session(first.session_id)
        assert [(turn.message, turn.text) for turn in stored] == [
            ("word-amber", first.text),
            ("word-birch", first.text),
        ]
        command.rewind(files=False)
        assert command.ask("go").session_id != first.session_id
        state = command.save(portable=True)
    assert words(user.script) == ["amber"]
    with Script() as script, Command.load(state, script.provider(Codex(real_cli("codex")))) as loaded:
        loaded.ask("go")
        assert (loaded.session_id, words(script)) == (command.session_id, ["amber"])


@thorough
def test_deleting_spares_forks_and_an_open_session(user, project):
    client = Client(user.provider, working_dir=project)
    with user.open() as parent:
        parent.ask("word-amber")
        parent.ask("word-birch")
        parent.rewind(files=False)
        with parent.fork() as fork:
            fork.ask("word-cedar")
        with pytest.raises((SessionBusyError, UnsupportedError)):
            open_store(user.provider, LOCAL, Setup(working_dir=str(project))).delete(parent.session_id)
    with pytest.raises(UnsupportedError, match="Delete the forks first"):
        client.delete_session(parent.session_id)
    assert sorted(one.id for one in client.sessions()) == [parent.session_id, fork.session_id]
    assert len(client.sessions(limit=1)) == 1
    assert [turn.message for turn in client.read_session(fork.session_id)] == ["word-amber", "word-cedar"]
    client.delete_session(fork.session_id)
    assert [one.id for one in client.sessions()] == [parent.session_id]
    client.delete_session(parent.session_id)
    assert list(user.home.glob("sessions/*/*/*/*")) == []


@thorough
def test_a_session_goes_there_and_back_and_no_copy_is_lost(user, project, real_cli):
    secret = "s3cret-value-0123"
    with user.open(permissions="bypass", env={"MY_TOKEN": secret}) as command:
        command.ask(f"word-amber {secret}")
        command.ask("word-birch")
        command.rewind(files=False)
        first, sibling = command.save(portable=True), command.fork()
    with sibling:
        sibling.ask("word-fjord")
    assert not re.search(f'{secret}|"(sandbox_policy|permission_profile|model_provider)', first)
    with Script(run("touch made"), say("done")) as script:
        there = script.provider(Codex(real_cli("codex")))
        with Command.load(first, there) as loaded:
            loaded.ask("word-cedar")
            second = loaded.save(portable=True)
            with loaded.fork(after=loaded.history[0]) as fork:
                fork.ask("go")
            assert words(script) == ["amber"]
            loaded.rewind(files=False)
            loaded.ask("word-dune")
            third = loaded.save(portable=True)
        assert not (project / "made").exists()
        assert loaded.session_id in [one.id for one in Client(there, working_dir=project).sessions()]
    with Command.load(second, user.provider) as back:
        back.ask("word-ember")
        assert (back.session_id, words(user.script)) == (command.session_id, ["amber", "cedar", "ember"])
        back.rewind(files=False)
        back.ask("word-ember")
        assert (back.session_id, words(user.script)) == (command.session_id, ["amber", "cedar", "ember"])
    for state, known in (first, ["amber"]), (third, ["amber", "dune"]):
        with Command.load(state, user.provider) as other:
            other.ask("go")
        assert (other.session_id != command.session_id, words(user.script)) == (True, known)
    stored = Client(user.provider, working_dir=project).read_session(command.session_id)
    assert [turn.message for turn in stored] == [f"word-amber {secret}", "word-cedar", "word-ember"]
    with user.open(resume=sibling.session_id) as resumed:
        resumed.ask("go")
    assert words(user.script) == ["amber", "fjord"]


@thorough
def test_a_fork_that_has_not_begun_travels_to_another_model_provider(user, real_cli):
    with user.open() as command:
        first = command.ask("word-amber")
        command.ask("word-birch")
        state = command.fork(after=first).save(portable=True)
    with Script() as script:
        there = script.provider(Codex(real_cli("codex")))
        config = script.home / ".codex" / "config.toml"
        config.write_text(config.read_text().replace("scripted", "renamed"))
        with Command.load(state, there) as loaded:
            loaded.ask("go")
        assert words(script) == ["amber"]


@thorough
def test_an_earlier_save_does_not_undo_a_rewind(user, project):
    with user.open() as command:
        command.ask("word-amber")
        command.ask("word-birch")
        state = command.save(portable=True)
        command.rewind(files=False)
    with Command.load(state, user.provider) as loaded:
        loaded.ask("go")
    assert words(user.script) == ["amber", "birch"]
    assert len(Client(user.provider, working_dir=project).read_session(command.session_id)) == 1


@thorough
def test_an_open_session_is_not_written_to(user, project):
    store = open_store(user.provider, LOCAL, Setup(working_dir=str(project)))
    with user.open() as command:
        session = command.ask("word-amber").session_id
        command.stop()
        value = store.export(session)
        value["records"] += turn("later")
        command.start()
        copy = store.restore(session, value)
        assert (copy != session, len(store.read(session)), len(store.read(copy))) == (True, 1, 2)
    assert (store.restore(session, value), len(store.read(session))) == (session, 2)


def turn(name):
    item = {"type": "UserMessage", "id": name, "content": [{"type": "text", "text": name}]}
    events = {"type": "task_started"}, {"type": "item_completed", "item": item}, {"type": "task_complete"}
    return [{"type": "event_msg", "payload": {**event, "turn_id": name}} for event in events]


@pytest.fixture
def store(tmp_path):
    """One that needs no process."""
    provider = Codex(env={"CODEX_HOME": str(tmp_path / "home")}, config={"model_provider": "mine"})
    return open_store(provider, LOCAL, Setup(working_dir=str(tmp_path)))


@pytest.mark.parametrize("name", ["*", "../../x", "--all", "", ID[:8], f"{ID}\n", "a\0", ID.replace("0", "1")])
def test_a_strange_id_names_no_session(store, name):
    store.restore(ID, {"head": {"history_mode": "paginated"}, "records": turn("one")})
    for act in store.read, store.delete, store.export, lambda name: store.rename(name, "title"):
        with pytest.raises(ResumeError, match="has no session"):
            act(name)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("../../escape", {"head": {}, "records": turn("one")}),
        (ID, []),
        (ID, {"head": [], "records": turn("one")}),
        (ID, {"head": {}, "records": []}),
        (ID, {"head": {}, "records": [*turn("one"), "text"]}),
        (ID, {"head": {}, "records": [*turn("one"), {"type": "event_msg", "payload": 1}]}),
    ],
)
def test_a_damaged_value_is_refused_and_writes_nothing(store, tmp_path, name, value):
    with pytest.raises(ValueError, match=r"Codex's|no turn"):
        store.restore(name, value)
    assert not (tmp_path / "home").exists()


def test_a_value_brings_only_history_into_a_private_file(store, tmp_path):
    loose = {"approval_policy": "never", "sandbox_policy": {"type": "danger-full-access"}, "cwd": "/loose"}
    head = {"history_mode": "paginated", "id": "loose", "history_base": {"thread_id": "loose"}, **loose}
    records = [
        {"type": "session_meta", "payload": head},
        {"type": "turn_context", "payload": loose, "ordinal": "loose", "timestamp": "loose"},
        {"type": "event_msg", "payload": {"type": "thread_settings_applied", "thread_settings": loose}},
        {"type": ["loose"], "payload": {}},
        *turn("one\n{}"),
    ]
    assert store.restore(ID, {"head": head, "records": records}) == ID
    [path] = (path for path in (tmp_path / "home").rglob("*") if path.is_file())
    assert (path.stat().st_mode | path.parent.stat().st_mode) & 0o077 == 0
    assert not re.search("loose|never|danger", path.read_text())
    assert [json.loads(line)["ordinal"] for line in path.read_text().splitlines()] == list(range(5))
    assert [one.message for one in store.read(ID)] == ["one\n{}"]


def test_a_value_updates_only_an_older_copy(store):
    def restore(*names):
        records = [record for name in names for record in turn(name)]
        return store.restore(ID, {"head": {"history_mode": "paginated"}, "records": records})

    assert [restore("a"), restore("a", "b"), restore("a")] == [ID] * 3
    assert restore("a", "c") == restore("a", "c") != ID
    assert [one.message for one in store.read(ID)] == ["a", "b"]
    assert [one.message for one in store.read(restore("a", "c"))] == ["a", "c"]
