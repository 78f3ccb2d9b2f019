"""What a turn moves into view, and the repositories that it makes."""

import gc
import os
from pathlib import Path

import pytest

from activecli import ConflictError
from activecli._workspace.arrivals import birth
from tests.support.checkouts import contents, shell
from tests.workspace.helpers import COMMIT, everything, git_apply, kinds

SETUP = f"""printf '.env\\nsecrets/\\n' > .gitignore; echo TOKEN=1 > .env; echo old > text; echo far > ../outside
mkdir -m 700 secrets; mkdir secrets/deep; echo k > secrets/key; echo d > secrets/deep/key; {COMMIT}"""


@pytest.fixture
def command(agent, project):
    shell(project, SETUP)
    return agent.open(checkpoints=True)


@pytest.mark.parametrize(
    "works",
    [
        ["mv .env settings"],
        ["mv .env text"],
        ["mv secrets shown; sed -i s/k/k/ shown/key"],
        ["mv .env a", "mv a b; echo more >> b"],
    ],
    ids=["renamed", "over another", "a folder", "and on"],
)
def test_an_ignored_file_that_was_moved_into_view_goes_back(agent, project, command, works):
    first, before = command.ask("Look"), everything(project)
    for work in works:
        agent.turn(command, work)
    undone = command.rewind(files=True, after=first)
    assert everything(project) == before
    assert not [change for change in undone if change.path.startswith((".env", "secrets"))]


@pytest.mark.parametrize(
    ("work", "name"),
    [
        ("mv secrets/key key", "key"),
        ("mv ../outside text", "text"),
        ("cp .env copy; rm .env", "copy"),
        ("mv .env prod.env; sed -i s/1/22/ prod.env", "prod.env"),
        ("mv .env x && sed -i s/1/22/ x", "x"),
        ("mv .env text; sed -i s/1/22/ text; echo fresh > .env", "text"),
        ("mv secrets/key .; sed -i s/k/kk/ key", "key"),
    ],
)
def test_an_undo_waits_until_what_may_be_the_only_copy_is_out_of_its_way(agent, project, command, work, name):
    agent.turn(command, f"echo brand new > made; {work}")
    present = everything(project)
    with pytest.raises(ConflictError, match="only copies") as caught:
        command.rewind(files=True)
    assert (caught.value.paths, everything(project)) == ((name,), present)
    (project / name).rename(project.parent / "safe")
    command.rewind(files=True)
    assert ((project / "text").read_text(), (project / "made").exists()) == ("old\n", False)


@pytest.mark.parametrize(
    "works", [["sed s/1/22/ .env > x; rm .env"], ["mv secrets/key y", "mv y x; sed -i s/k/kk/ x"]], ids=["one", "two"]
)
def test_a_rewritten_file_that_nothing_points_to_is_not_deleted_either(agent, project, command, works):
    first = command.ask("Look")
    for work in works:
        agent.turn(command, work)
    with pytest.raises(ConflictError, match="only copies") as caught:
        command.rewind(files=True, after=first)
    assert (caught.value.paths, (project / "x").exists()) == (("x",), True)


def test_a_moved_file_does_not_go_back_over_its_successor(agent, project, command):
    agent.turn(command, "mv .env backup; echo fresh > .env")
    present = everything(project)
    with pytest.raises(ConflictError) as caught:
        command.rewind(files=True)
    assert (caught.value.paths, everything(project)) == ((".env",), present)


def test_a_moved_file_is_on_the_disk_at_every_moment_of_an_undo(agent, project, command, monkeypatch):
    agent.turn(command, "mv .env settings")
    back, unlink = [], Path.unlink

    def noting(path, **options):
        if path.name == "settings":
            back.append((project / ".env").exists())
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", noting)
    command.rewind(files=True)
    assert back == [True]


def test_what_is_renamed_linked_or_unpacked_is_undone_as_ever(agent, project, command):
    before = everything(project)
    unpack = "cp -p ../outside dated" if birth(str(project)) else ":"
    agent.turn(command, f"mv text renamed; echo more >> renamed; ln ../outside linked; {unpack}")
    command.rewind(files=True)
    assert everything(project) == before


NEW = "git clone -q . clone; git init -q made/inner; echo 1 > made/inner/file"


def test_a_new_repository_is_among_the_changes_and_goes_with_the_undo(agent, project, command):
    before = everything(project)
    changes = agent.turn(command, NEW).changes
    assert kinds(changes) == dict.fromkeys(["clone/.gitignore", "clone/text", "made/inner/file"], "added")
    assert kinds(agent.turn(command, "echo 2 >> clone/text").changes) == {"clone/text": "modified"}
    patch = command.diff()
    command.rewind(files=True)
    command.rewind(files=True)
    assert everything(project) == before
    git_apply(project, patch)
    assert (project / "clone/text").read_text() == "old\n2\n"


def test_an_undo_keeps_the_users_commits_in_a_new_repository(agent, project, command, caplog):
    agent.turn(command, NEW)
    shell(project / "made/inner", COMMIT)
    command.rewind(files=True)
    assert (os.listdir(project / "made/inner"), (project / "clone").exists()) == ([".git"], False)
    assert "is kept" in caplog.text


def test_a_renamed_folder_goes_back_with_its_repository_and_ignored_files(agent, project, command):
    shell(project, f"mkdir mine app; touch app/code app/.env; cd mine; echo 1 > file; {COMMIT}")
    before = everything(project)
    agent.turn(command, "mv mine moved; mv app renamed")
    command.rewind(files=True)
    assert everything(project) == before


def test_a_worktree_applies_the_files_of_a_new_repository(agent, project):
    shell(project, COMMIT)
    command = agent.open(worktree=True)
    agent.turn(command, "git init -q inner; echo 1 > inner/file; git worktree add -q --detach linked")
    assert kinds(command.apply()) == {"inner/file": "added"}
    assert contents(project) == {"inner/file": ("file", b"1\n")}
    command.discard()


@pytest.mark.parametrize("way", ["fork", "load"])
def test_a_branchs_diff_applies_to_the_first_folder(agent, project, tmp_path, way):
    shell(project, f"mkdir sub; echo 0 | tee sub/a sub/b; {COMMIT}; cp -r . ../first")
    command = agent.open(checkpoints=True, working_dir=project / "sub")
    agent.turn(command, "echo 1 >> a")
    shell(project, "echo user >> sub/b")
    command.stop()
    with command.fork() if way == "fork" else agent.load(command.save()) as branch:
        agent.turn(branch, "echo 2 | tee -a a b")
    git_apply(tmp_path / "first/sub", branch.diff())
    assert contents(tmp_path / "first") == contents(project)


@pytest.mark.parametrize("has_room", [True, False])
def test_the_diff_after_a_load_elsewhere_applies_to_the_first_folder(agent, project, tmp_path, monkeypatch, has_room):
    shell(project, "echo 0 | tee a b c d e; cp -r . ../first")
    with agent.unclosed(checkpoints=True) as command:
        command.ask("Look")
        shell(project, "echo user | tee -a b d")
        agent.turn(command, "echo 1 | tee -a a b")
        saved = command.save()
    del command
    gc.collect()
    if not has_room:
        monkeypatch.setattr("activecli._workspace.beginnings.MAX_BYTES", 0)
        (other := agent.open(checkpoints=True)).ask("Look")
        other.save()
    shell(project, "echo user | tee -a c new; rm e")
    loaded = agent.load(saved)
    agent.turn(loaded, "echo 2 | tee -a c d e new")
    patch, present, start = loaded.diff(), contents(project), tmp_path / "first"
    if not has_room:  # It applies to the folder as an undo leaves it.
        loaded.rewind(files=True, after=loaded.history[0])
        start = project
    git_apply(start, patch)
    assert contents(start) == present
