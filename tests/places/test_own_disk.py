"""What reads or writes the CLI's files, in a place whose disk is not this machine's."""

import os
import re
from pathlib import Path

import pytest

from activecli import AttachmentError, Client, Command, NoticeEvent, ResumeError, SessionBusyError, UnsupportedError
from activecli._places import changes
from activecli._places.sites import machine_for
from activecli.claude import QueryCommand, Session
from activecli.testing import Script, run, say

PNG = b"\x89PNG\r\n\x1a\n" + b"\0" * 16


def home_of(provider):
    return Path(provider.env["HOME"])


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def known(command, script):
    command.ask("What do you know?")
    transcript = script.requests[-1].transcript
    assert "took place without you" not in transcript
    return re.findall(r"(?<=word-)\w+", transcript)


@pytest.fixture
def private(tmp_path, apart):
    """A folder of this machine's that is empty in the place."""
    (folder := tmp_path / "private").mkdir()
    apart.hide(folder)
    return folder


@pytest.mark.timeout(600)
@pytest.mark.thorough("codex", "gemini", "opencode")
def test_sessions_are_forked_rewound_read_and_deleted_there(provider, agent_script, project, apart):
    apart.hide(home := home_of(provider), copied=True)
    here, options = files_in(home), {"working_dir": project, "place": apart.place}
    client, events = Client(provider, **options), []
    with Command.open(provider, **options) as command:
        first, _ = [command.ask(f"Remember word-{word}") for word in ("amber", "birch")]
        with pytest.raises(SessionBusyError):
            client.delete_session(command.session_id)
        with command.fork(after=first) as fork:
            assert known(fork, agent_script) == ["amber"]
        command.rewind(files=False)
        command.ask("Remember word-cedar")
        state, session = command.save(), command.session_id
    with Command.open(provider, resume=session, **options) as resumed:
        resumed.ask("Remember word-dune")
        assert len(resumed.history) == 3
    with Command.load(state, provider, on_event=events.append, **options) as loaded:
        assert known(loaded, agent_script) == ["amber", "cedar"]
    assert any("has moved on" in event.text for event in events if isinstance(event, NoticeEvent))

    client.rename_session(session, "Trees")
    assert {one.id: one.title for one in client.sessions()}[session] == "Trees"
    assert [turn.message[14:] for turn in client.read_session(session)] == ["amber", "cedar", "dune"]
    with Command.open(provider, **options) as spare:
        spare.ask("Nothing")
    client.delete_session(spare.session_id)
    assert spare.session_id not in [one.id for one in client.sessions()]
    assert files_in(home) == here


@pytest.mark.timeout(600)
@pytest.mark.thorough("gemini", "opencode")
def test_a_portable_save_goes_from_one_place_to_another(provider, agent_script, project, apart):
    apart.hide(home_of(provider), copied=True)
    with Command.open(provider, working_dir=project, place=apart.place) as command:
        command.ask("Remember word-amber")
    state = command.save(portable=True)
    with Script() as script:
        other = script.provider(type(provider)(provider.binary))
        apart.hide(home := home_of(other), copied=True)
        here = files_in(home)
        with Command.load(state, other, place=apart.place) as loaded:
            assert known(loaded, script) == ["amber"]
        assert files_in(home) == here


def test_a_link_in_the_store_leads_nowhere_on_this_machine(claude, project, apart, private):
    there = apart.hide(home_of(claude), copied=True)
    client = Client(claude, working_dir=project, place=apart.place)
    session = Session(client)
    session.ask("Remember word-amber")
    assert session.ask("Again").session_id == session.id
    [stored] = there.rglob(f"{session.id}.jsonl")
    (ours := private / stored.name).write_bytes(content := stored.read_bytes())
    stored.unlink()
    stored.symlink_to(ours)
    assert client.sessions() == []
    for call in client.read_session, client.delete_session, lambda name: client.rename_session(name, "Mine"):
        with pytest.raises(ResumeError, match="has no session"):
            call(session.id)
    assert ours.read_bytes() == content


def test_files_are_changed_and_locked_there(agent_script, project, apart, private, monkeypatch):
    machine, other = (machine_for(apart.place, agent_script.provider(), str(project)) for _ in range(2))
    path, content = private / "a" / "b", os.urandom(3 << 20)
    try:
        assert machine.put(path, [content], replace=False)
        assert not machine.put(path, [b"other"], replace=False)
        machine.hard_link(path, private / "c" / "d")
        machine.append(private / "c" / "d", b"end")
        with machine.open(path) as file:
            assert file.read() == content + b"end"
        monkeypatch.setattr(changes, "_MOST_READ", 1 << 20)
        with machine.open(path) as file, pytest.raises(OSError, match="more than 1 MiB"):
            file.read()
        with machine.lock(private / "lock") as first, other.lock(private / "lock") as second:
            assert (first, second) == (True, False)
        with other.lock(private / "lock") as later:
            assert later
        machine.remove(private / "a")
        assert set(machine.entries(private)) == {"c", "lock"}
        assert list(private.iterdir()) == []
    finally:
        machine.close()
        other.close()


def test_attachments_that_are_not_there_are_copied(claude, agent_script, project, apart, private):
    (private / "notes.txt").write_text("word-amber")
    (private / "data" / "inner").mkdir(parents=True)
    (private / "data" / "inner" / "rows.csv").write_text("word-birch")
    (project / "own.txt").write_text("word-cedar")

    def read_them(request):
        notes, data, own = re.findall(r"/\S+(?:notes\.txt|/data|own\.txt)", request.transcript)[-3:]
        assert own == str(project / "own.txt")
        return run(f"cat {notes} {data}/inner/rows.csv {own}")

    agent_script.add(read_them, say("Read"))
    with Command.open(
        claude, working_dir=project, place=apart.place, on_permission=lambda one: one.approve()
    ) as command:
        result = command.ask("Read these", attachments=[private / "notes.txt", private / "data", project / "own.txt"])
    assert result.tool_calls[0].output == "word-amberword-birchword-cedar"


@pytest.mark.parametrize(("name", "content"), [("report.txt", b"text"), ("plot.png", PNG)], ids=["text", "image"])
def test_an_attached_link_fetches_nothing_from_outside(agent_script, project, apart, private, name, content):
    (private / name).write_bytes(content)
    (project / name).symlink_to(private / name)
    with Command.open(agent_script.provider(), working_dir=project, place=apart.place) as command:
        with pytest.raises(AttachmentError, match="through a link"):
            command.ask("Look", attachments=[project / name])
        assert not agent_script.requests
        assert command.ask("Look", attachments=[private / name]).status == "completed"


def test_a_folder_that_cannot_be_copied_whole_is_refused(agent_script, project, apart, private):
    (private / "data").mkdir()
    with Command.open(agent_script.provider(), working_dir=project, place=apart.place) as command:
        with pytest.raises(AttachmentError, match="holds no file"):
            command.ask("Look", attachments=[private / "data"])
        (private / "data" / "link").symlink_to(project)
        with pytest.raises(AttachmentError, match="links and special files"):
            command.ask("Look", attachments=[private / "data"])


@pytest.mark.parametrize("what", ["settings", "plugin_dirs", "args", "CLAUDE_SOME_FILE", "program", "script"])
def test_a_setting_that_names_a_file_of_this_machine_is_refused(agent_script, project, apart, private, what):
    (path := private / "file").write_text("{}")
    path.chmod(0o700)
    provider, name = agent_script.provider(), str(path)
    settings = {"settings": name, "plugin_dirs": [name], "args": [f"--settings={name}"]}
    servers = {"program": {"command": name}, "script": {"command": "/bin/sh", "args": [name]}}
    if what in settings:
        provider = provider.replace(**{what: settings[what]})
    elif what not in servers:
        provider = provider.replace(env={**provider.env, what: name})
    options = {"mcp_servers": {"docs": servers[what]}} if what in servers else {}
    command = Command.open(provider, working_dir=project, place=apart.place, **options)
    with command, pytest.raises(UnsupportedError, match=re.escape(name)):
        command.ask("Hello")
    assert not agent_script.requests


def test_a_query_runs_there(claude, agent_script, project, apart):
    there = apart.hide(project)
    agent_script.add(run("touch made"), say("Done"))
    Client(claude, working_dir=project, place=apart.place).execute(QueryCommand("Go", allow=["touch *"]))
    assert (os.listdir(there), os.listdir(project)) == (["made"], [])


def test_a_login_runs_there(claude, project, apart):
    apart.hide(home := home_of(claude), copied=True)
    here = files_in(home)
    client = Client(claude.replace(env={**claude.env, "BROWSER": "/bin/true"}), working_dir=project, place=apart.place)
    with client.login() as login:
        assert "/oauth/authorize" in login.url
    assert login.done
    assert files_in(home) == here
