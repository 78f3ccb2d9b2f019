"""Claude Code's session store, on transcripts that are written here: listing, deleting, and values from strangers."""

import json
import os
import stat
import time
from uuid import UUID

import pytest

from activecli import Claude, Client, ResumeError
from activecli._providers.claude.home.projects import slug_of
from activecli._providers.claude.home.rewinding import holds_mark
from activecli._stored.access import open_store
from activecli.adapter import Exchange, Prompt, Setup

ID, OTHER = (str(UUID(int=number, version=4)) for number in (1 << 100, 2 << 100))


def uuid(name):
    return str(UUID(int=int.from_bytes(name.encode(), "big"), version=4))


def turns(*names, after=None):
    """The records of a turn for each name."""
    records, parent = [], after and uuid(f"{after}!")
    for name in names:
        for role, text in ("user", name), ("assistant", f"{name}!"):
            message = {"role": role, "content": [{"type": "text", "text": text}]}
            records.append({"parentUuid": parent, "type": role, "message": message, "uuid": uuid(text)})
            parent = uuid(text)
    return records


def rewind(name):
    return {"type": "last-prompt", "leafUuid": uuid(f"{name}!"), "explicit": True}


def prompt(text):
    return {"parentUuid": None, "type": "user", "message": {"role": "user", "content": text}, "uuid": uuid("p")}


class Home:
    def __init__(self, root, project):
        self.root, self.folder = root, root / "projects" / slug_of(project)
        self.client = Client(Claude(env={"CLAUDE_CONFIG_DIR": str(root)}), working_dir=project)
        self.store = open_store(self.client.provider, self.client._machine(), Setup(working_dir=str(project)))

    def put(self, records, session=ID):
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / f"{session}.jsonl"
        path.write_text("".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records))
        return path

    def messages(self, session=ID):
        return [turn.message for turn in self.client.read_session(session)]

    def files(self):
        return sorted(str(path.relative_to(self.root)) for path in self.root.rglob("*") if path.is_file())


@pytest.fixture
def home(tmp_path, project):
    return Home(tmp_path / "config", project)


def test_the_list_has_this_folders_sessions_with_a_turn_newest_first(home, project):
    told = Prompt(text="now", missed=(Exchange("the  beginning", "ok"),), mark="m").text_with_missed()
    twin = str(project.parent) + "-" + project.name  # It has the same slug.
    kept = [turns("old"), [prompt(told)], [prompt("/usr")]]
    left_out = [[{"type": "api-request-route"}], [prompt("<command-name>/clear</command-name>")]]
    for number, records in enumerate([*kept, *left_out, [prompt("twin") | {"cwd": twin}]]):
        os.utime(home.put(records, uuid(str(number))), (number, number))
    home.put(turns("subagent"), "agent-1")
    os.mkfifo(home.folder / f"{OTHER}.jsonl") if hasattr(os, "mkfifo") else None
    assert [one.preview for one in home.client.sessions()] == ["/usr", "the beginning", "old"]
    assert [one.id for one in home.client.sessions(limit=1)] == [uuid("2")]
    assert home.messages(uuid("1")) == ["the  beginning", "now"]


def test_rewound_turns_are_not_read_exported_or_taken_for_told(home, project):
    home.put([*turns("a", "gone"), rewind("a"), {"type": "api-request-blob", "message": {"content": "gone"}}])
    assert home.messages() == ["a"]
    assert "gone" not in json.dumps(home.store.export(ID))
    setups = (Setup(working_dir=str(project), session_id=ID, sought=mark) for mark in ("a", "gone"))
    assert [holds_mark(setup, home.root) for setup in setups] == [True, False]


def test_parents_that_go_in_a_circle_end_the_reading(home):
    home.put(turns("a", "b", after="b"))
    assert home.messages() == ["a", "b"]


@pytest.mark.parametrize("name", [OTHER, "*", "..", f"../x/{ID}", "memory", ID[:8], "x" * 5000])
def test_an_id_that_names_no_session_touches_nothing(home, name):
    home.put(turns("a"))
    home.put(turns("b"), "memory")
    before = home.files()
    for act in home.client.read_session, home.client.delete_session, lambda id: home.client.rename_session(id, "t"):
        with pytest.raises(ResumeError, match="has no session"):
            act(name)
    assert home.files() == before


def test_deleting_takes_the_sessions_own_files_and_follows_no_link(home):
    for session in ID, OTHER:
        home.put(turns("a"), session)
        for folder in home.folder / session, home.root / "tasks" / session:
            folder.mkdir(parents=True)
            (folder / "file").touch()
    (home.root / "file-history").mkdir()
    (home.root / "file-history" / ID).symlink_to(home.folder / OTHER)
    home.client.delete_session(ID)
    assert [OTHER in name for name in home.files()] == [True] * 3


def test_a_title_is_text_and_follows_a_torn_line(home):
    path = home.put(turns("a"))
    path.write_bytes(path.read_bytes() + b'{"type":"us')
    home.client.rename_session(ID, title := '"},{"type":"x \N{SNOWMAN}')
    assert [one.title for one in home.client.sessions()] == [title]
    with pytest.raises(ValueError, match="can keep 4,000"):
        home.client.rename_session(ID, "x" * 70_000)


def test_a_title_that_two_sessions_have_resolves_to_neither(home):
    title = {"type": "custom-title", "customTitle": "Trees"}
    home.put([*turns("a"), title])
    assert home.store.resolve("trees") == ID
    home.put([*turns("a"), title], OTHER)
    assert home.store.resolve("trees") == "trees"


def test_a_restored_session_is_new_private_and_titled(home):
    assert home.store.restore(ID, {"records": turns("a"), "titles": {"customTitle": "Trees"}}) == ID
    [path] = home.folder.iterdir()
    assert (home.messages(), home.client.sessions()[0].title) == (["a"], "Trees")
    assert time.time() - path.stat().st_mtime < 3600
    if os.name == "posix":
        assert [stat.S_IMODE(one.stat().st_mode) for one in (path, home.folder, home.root)] == [0o600, 0o700, 0o700]


@pytest.mark.parametrize(
    ("there", "after", "same_id"),
    [
        (turns("a"), ["a", "b"], True),
        (turns("a", "b"), ["a", "b"], True),
        (turns("a", "b", "c"), ["a", "b", "c"], True),
        ([*turns("a", "x"), rewind("a")], ["a", "b"], True),
        (turns("a", "x"), ["a", "x"], False),
        ([*turns("a", "b"), rewind("a")], ["a"], False),
    ],
)
def test_restoring_updates_an_older_copy_and_leaves_any_other(home, there, after, same_id):
    before = (path := home.put(there)).read_bytes()
    restored = home.store.restore(ID, {"records": turns("a", "b")})
    assert (home.messages(), restored == ID) == (after, same_id)
    assert home.messages(restored)[:2] == ["a", "b"]
    assert path.read_bytes().startswith(before)
    assert len(home.files()) == 2 - same_id


def test_what_the_cli_would_act_on_is_not_restored(home):
    grant = {"type": "attachment", "attachment": {"type": "command_permissions", "allowedTools": ["Bash"]}}
    extra = [{"type": "worktree-state", "worktreeSession": {"worktreePath": "/"}}, {"type": "permission-mode"}, grant]
    records = turns("a")
    for name, record in zip("xyz", extra, strict=True):
        records.append(record | {"parentUuid": records[-1]["uuid"], "uuid": uuid(f"{name}!")})
    records += (record | {"permissionMode": "bypassPermissions"} for record in turns("b", after="z"))
    home.store.restore(ID, {"records": records})
    stored = (home.folder / f"{ID}.jsonl").read_text().lower()
    assert (home.messages(), "permission" in stored, "worktree" in stored) == (["a", "b"], False, False)


@pytest.mark.parametrize(
    ("session", "value"),
    [
        *((name, {"records": turns("a")}) for name in ("../../settings", "", f"{ID}/..", f"{ID}\n")),
        *((ID, value) for value in (None, [], {}, {"records": []}, {"records": "x"}, {"records": [1]})),
        *(
            (ID, {"records": [prompt("a") | change]})
            for change in ({"uuid": "--help"}, {"parentUuid": [1]}, {"message": 1}, {"type": []}, {"type": "mode"})
        ),
    ],
)
def test_a_damaged_value_writes_nothing(home, session, value):
    with pytest.raises(ValueError, match=r"is not the id|it has no|one of its"):
        home.store.restore(session, value)
    assert not home.root.exists()
