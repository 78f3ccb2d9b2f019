"""`worktree=True` on a command: `diff()`, `apply()`, `discard()`, and when the copy goes."""

import gc
import json
import os
from pathlib import Path

import pytest

from activecli import Batch, ConflictError, WorktreeError
from tests.support.checkouts import contents, shell
from tests.workspace.helpers import COMMIT, everything, git_apply, kinds, program


@pytest.fixture(autouse=True)
def _repository(project):
    shell(project, f"printf '*.log\\n.env\\n__pycache__\\n' > .gitignore; echo 0 | tee a b; {COMMIT}")


def left(state, project):
    """All that copies have left, in the state folder and in the repository."""
    return [*state.glob("copies/*"), *project.glob(".git/worktrees")]


def test_a_copy_has_uncommitted_work_and_goes_if_nothing_was_done(agent, project, state):
    shell(project, "echo 1 >> a; git add a; echo 2 >> a; echo .env | tee new .env x.log .worktreeinclude")
    before = everything(project)
    with agent.open(worktree=True) as command:
        assert contents(command.working_dir) == {k: v for k, v in contents(project).items() if k != "x.log"}
        assert shell(command.working_dir, "git status -s") == shell(project, "git --no-optional-locks status -s")
        assert (state / "copies").stat().st_mode & 0o777 == 0o700
    assert (left(state, project), everything(project), command.diff(), command.apply()) == ([], before, "", ())


def test_apply_brings_over_only_what_is_new_beside_the_users_edits(agent, project, state):
    shell(project, "mkdir old; echo 0 > old/file; chmod 640 a")
    with agent.open(worktree=True) as command:
        agent.turn(command, "echo 1 >> a; rm -r old; mkdir -m 700 new; printf '\\0' > new/bin; ln -s a link")
        shell(project, "echo mine >> b; chmod 600 a")
        assert kinds(command.apply()) == {"a": "modified", "old/file": "deleted", "new/bin": "added", "link": "added"}
        assert contents(project) == {**contents(command.working_dir), "b": ("file", b"0\nmine\n")}
        assert [(project / name).stat().st_mode & 0o777 for name in ("a", "new")] == [0o600, 0o700]
        assert (command.apply(), (project / "old").exists()) == ((), False)
        shell(project, "echo mine > new/bin")
        agent.turn(command, "echo 0 > a; rm link")
        patch = command.diff()
    assert kinds(command.apply()) == {"a": "modified", "link": "deleted"}
    assert [(project / name).read_text() for name in ("a", "new/bin")] == ["0\n", "mine\n"]
    assert (left(state, project), command.diff(), command.apply()) == ([], patch, ())


@pytest.mark.parametrize(
    ("theirs", "mine", "path"),
    [("echo 1 >> a", "echo 2 >> a", "a"), ("rm a", "chmod +x a", "a"), ("echo 1 > c", "echo 2 > c", "c")],
)
def test_a_conflict_changes_nothing_and_keeps_the_copy_until_it_is_discarded(agent, project, state, theirs, mine, path):
    with agent.open(worktree=True) as command:
        shell(command.working_dir, f"{theirs}; echo 1 >> b")
    shell(project, mine)
    present = everything(project)
    with pytest.raises(ConflictError) as caught:
        command.apply()
    assert (caught.value.paths, everything(project)) == ((path,), present)
    assert "+1" in command.diff()
    command.discard()
    command.discard()
    assert left(state, project) == []
    with pytest.raises(WorktreeError, match="discarded"):
        command.apply()


def test_in_a_subfolder_paths_are_relative_and_git_takes_the_patch_there(agent, project):
    shell(project, "mkdir app; echo 0 > app/c")
    command = agent.open(worktree=True, working_dir=project / "app")
    shell(command.working_dir, "echo 1 >> c")
    git_apply(project / "app", command.diff())
    assert (project / "app/c").read_text() == "0\n1\n"
    shell(command.working_dir, "echo 1 >> ../a")
    assert kinds(command.apply()) == {"../a": "modified", "c": "modified"}
    assert (project / "a").read_text() == "0\n1\n"


def test_a_link_into_the_copy_leads_into_the_origin_once_applied(agent, project, state):
    shell(project, 'ln -s "$PWD/a" old')
    with agent.open(worktree=True) as command:
        shell(command.working_dir, 'echo 1 >> old; ln -s "$PWD/b" new')
    assert kinds(command.apply()) == {"a": "modified", "new": "added"}
    assert [os.readlink(project / name) for name in ("old", "new")] == [str(project / "a"), str(project / "b")]
    assert left(state, project) == []


def test_a_forced_file_that_was_applied_is_not_deleted_by_the_next_apply(agent, project):
    command = agent.open(worktree=True)
    shell(command.working_dir, "echo 1 > x.log; git add -f x.log")
    assert kinds(command.apply()) == {"x.log": "added"}
    shell(command.working_dir, "git rm -q --cached x.log")
    assert (command.apply(), (project / "x.log").read_text()) == ((), "1\n")


@pytest.mark.parametrize(
    ("work", "reason"),
    [
        ("echo result > run.log", "ignored files"),
        ("echo edited >> .env", "ignored files"),
        ("echo notes > ../beside", "beside"),
        ("git init -q inner; echo 1 > inner/file", "new repositories"),
        ("echo 1 >> a; git commit -qam work", "commits that no branch"),
        ("echo 1 >> a; git commit -qam work; git branch work", None),
        ("mkdir __pycache__ .venv; touch __pycache__/a.pyc .venv/pyvenv.cfg; echo '*' > .venv/.gitignore", None),
    ],
)
def test_an_applied_copy_stays_only_for_what_exists_nowhere_else(agent, project, state, caplog, work, reason):
    shell(project, "echo .env | tee .env > .worktreeinclude")
    with agent.open(worktree=True) as command:
        shell(command.working_dir, work)
        command.apply()
    if reason is not None:
        assert reason in caplog.text
        assert os.path.isdir(command.working_dir)
        command.discard()
    assert left(state, project) == []


def test_a_copy_outlasts_git_gc(agent, project):
    shell(project, "echo staged > c; git add c")
    command = agent.open(worktree=True)
    shell(command.working_dir, "echo 1 >> c; git rm -qf --cached c")
    shell(project, "git rm -q --cached c; git gc -q --prune=now")
    assert " staged\n+1\n" in command.diff()


def test_a_copy_of_a_copy_applies_to_the_first_which_waits_for_it(agent, project, state):
    with agent.open(worktree=True) as outer, outer.fork(worktree=True) as inner:
        agent.turn(inner, "echo 1 >> a")
    assert kinds(inner.apply()) == {"a": "modified"}
    assert ((project / "a").read_text(), os.path.exists(inner.working_dir)) == ("0\n", False)
    assert kinds(outer.apply()) == {"a": "modified"}
    assert ((project / "a").read_text(), left(state, project)) == ("0\n1\n", [])


def test_discarding_the_inner_copy_frees_the_outer(agent, project, state):
    with agent.open(worktree=True) as outer, outer.fork(worktree=True) as inner:
        shell(inner.working_dir, "echo 1 >> a")
    inner.discard()
    assert left(state, project) == []


def test_two_loads_share_a_copy_which_lasts_until_both_are_closed(agent, project, state):
    with agent.open(worktree=True) as command:
        agent.turn(command, "echo 1 >> a")
        saved = command.save()
    one, other = agent.load(saved), agent.load(saved)
    assert one.working_dir == other.working_dir == command.working_dir
    assert (kinds(one.apply()), other.apply()) == ({"a": "modified"}, ())
    one.discard()
    assert os.path.isdir(other.working_dir)
    other.close()
    assert left(state, project) == []
    assert contents(agent.load(saved).working_dir) == contents(project)


def test_another_program_does_not_remove_a_copy_that_this_one_has_open(agent):
    command = agent.open(worktree=True)
    code = "import sys, activecli\nwith activecli.Command.load(sys.argv[1]) as command: print(command.working_dir)"
    assert program(code, command.save()).stdout == f"{command.working_dir}\n"
    assert os.path.isdir(command.working_dir)


@pytest.mark.parametrize("forgery", ["name", "origin", "path"])
def test_a_saved_value_cannot_lead_to_a_folder_that_was_not_given(agent, project, tmp_path, forgery):
    with agent.open(worktree=True) as victim:
        shell(victim.working_dir, "echo 1 >> a")
    (given := tmp_path / "given").mkdir()
    shell(given, COMMIT)
    saved = json.loads(victim.save())
    if forgery == "origin":
        saved["working_dir"] = str(given)
    else:
        saved["worktree"] = {
            "name": "../copies/" * (forgery == "path") + saved["worktree"]["name"],
            "origin": str(given),
        }
    command = agent.load(json.dumps(saved), working_dir=given)
    shell(command.working_dir, "echo 2 > c")
    command.apply()
    command.discard()
    assert (sorted(contents(given)), sorted(contents(project))) == (["c"], [".gitignore", "a", "b"])
    assert "+1" in victim.diff()


def test_copies_that_were_never_closed_go_with_the_next_unless_they_hold_work(agent, project, state, caplog):
    code = """if True:
        import os, sys, activecli
        empty, used = (activecli.Command.open("claude", working_dir=sys.argv[1], worktree=True) for _ in "12")
        open(used.working_dir + "/work", "w").close()
        print(used.working_dir, end="", flush=True)
        os.kill(os.getpid(), 9)
    """
    agent.unclosed(worktree=True)
    gc.collect()
    used = Path(program(code, project).stdout)
    with Batch(agent.provider, working_dir=project, worktree=True) as batch:
        assert [outcome.error for outcome in batch.map(["Look"])] == [None]
    agent.open(worktree=True).close()
    assert sorted(path.name for path in state.glob("copies/*")) == [used.name, f"{used.name}.store"]
    assert (used / "work").exists()
    assert str(used) in caplog.text


def test_a_kept_copy_that_the_user_removes_is_forgotten(agent, project, state):
    with agent.open(worktree=True) as command:
        shell(command.working_dir, "echo 1 >> a")
    shell(project, f"git worktree remove --force {command.working_dir}")
    agent.open(worktree=True).close()
    assert left(state, project) == []
    with pytest.raises(WorktreeError, match="deleted"):
        command.diff()


def test_a_folder_that_no_copy_would_hold_is_refused_and_leaves_nothing(agent, project, state, tmp_path):
    shell(project, "mkdir x.log ../plain")
    for folder, message in (project / "x.log", "ignores"), (tmp_path / "plain", "needs a git repository"):
        with pytest.raises(WorktreeError, match=message):
            agent.open(worktree=True, working_dir=folder)
    assert left(state, project) == []
