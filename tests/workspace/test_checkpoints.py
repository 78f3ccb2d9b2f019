"""`Result.changes`, `rewind(files=True)` and `diff()`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from activecli import CheckpointError, ConflictError, TurnFailedError
from activecli.testing import fail, run, say
from tests.support.checkouts import contents, shell
from tests.workspace.helpers import COMMIT, everything, git_apply, kinds, wait_for

SETUP = """echo one > text; printf '\\0\\1' > binary; echo x > tool; echo key > key; ln -s text link; echo f > swap
mkdir empty stays; mkdir -m 700 private; echo s > private/secret"""
WORK = """echo two >> text; printf '\\0\\2' > binary; chmod +x tool; chmod 600 key; ln -sf binary link; rm swap
mkdir -p swap new/deep new/empty; echo n | tee swap/inner new/deep/file stays/file; rm -r private empty"""


@pytest.mark.parametrize(
    ("repository", "inside"),
    [(":", "."), (COMMIT, "."), (COMMIT, "sub dir"), ("git init -q --object-format=sha256", ".")],
    ids=["no repository", "repository", "subfolder", "sha256"],
)
def test_all_that_a_shell_did_is_reported_undone_and_redone_by_the_patch(agent, project, repository, inside):
    (folder := project / inside).mkdir(exist_ok=True)
    shell(folder, SETUP)
    shell(project, repository)
    before, command = everything(project), agent.open(checkpoints=True, working_dir=folder)
    changes = agent.turn(command, WORK).changes
    assert kinds(changes) == {
        **dict.fromkeys(["text", "binary", "tool", "key", "link"], "modified"),
        **dict.fromkeys(["swap/inner", "new/deep/file", "stays/file"], "added"),
        **dict.fromkeys(["swap", "private/secret"], "deleted"),
    }
    after, patch = contents(folder), command.diff()
    assert patch == "".join(change.diff for change in changes)
    assert command.rewind(files=True) == changes
    assert everything(project) == before  # All of `.git`, too.
    assert command.diff() == ""
    git_apply(folder, patch)
    assert contents(folder) == after


def test_a_patch_fits_a_checkout_whose_line_ends_git_converts(agent, project):
    shell(project, f"echo '* text eol=crlf' > .gitattributes; printf 'a\\r\\nb\\n' > mixed; {COMMIT}")
    command = agent.open(checkpoints=True)
    (change,) = agent.turn(command, "printf 'a\\r\\nc\\r\\n' > mixed").changes
    command.rewind(files=True)
    assert (project / "mixed").read_bytes() == b"a\r\nb\n"
    git_apply(project, change.diff)
    assert (project / "mixed").read_bytes() == b"a\r\nc\r\n"


def test_each_turn_goes_by_what_was_ignored_before_it(agent, project):
    shell(project, f"echo '*.log' > .gitignore; echo mine | tee a.log b.log > c.txt; {COMMIT}")
    command = agent.open(checkpoints=True)

    def changed(work):
        return kinds(agent.turn(command, work).changes)

    assert changed("echo 1 >> a.log; echo 1 > new.log") == {}
    shell(project, "git add -f b.log")
    assert changed("echo 2 | tee -a a.log b.log") == {"b.log": "modified"}
    assert changed("rm b.log") == {"b.log": "deleted"}
    command.rewind(files=True)
    assert changed("echo 3 >> b.log") == {"b.log": "modified"}
    assert changed("echo '*.tmp' > .gitignore; echo 4 | tee -a a.log x.tmp") == {
        ".gitignore": "modified",
        "x.tmp": "added",
    }
    assert changed("echo 5 | tee -a a.log x.tmp") == {"a.log": "modified"}
    shell(project, "echo a.log >> .git/info/exclude; mkdir d; echo y > d/.gitignore")
    assert changed("echo 6 | tee -a a.log d/y; mkdir .venv; echo '*' > .venv/.gitignore") == {}


def test_what_a_cli_installs_in_its_own_folder_is_no_change(agent, project):
    shell(project, "mkdir .opencode; echo 0 > .opencode/mine")
    install = "mkdir node_modules; touch node_modules/x package.json; printf 'node_modules\\npackage.json\\n.gitignore'"
    result = agent.turn(agent.open(checkpoints=True), f"cd .opencode; {install} > .gitignore; echo 1 | tee mine new")
    assert kinds(result.changes) == {".opencode/mine": "modified", ".opencode/new": "added"}


def test_a_file_that_is_not_in_the_encoding_of_its_attributes_does_not_fail_the_turn(agent, project):
    shell(project, f"{COMMIT}; echo 'a working-tree-encoding=UTF-16' > .gitattributes; echo 00 > a")
    assert "+1" in agent.turn(agent.open(checkpoints=True), "echo 1 >> a").changes[0].diff


def test_several_turns_are_undone_together_around_the_users_edits(agent, project):
    shell(project, "echo 0 | tee a b mine")
    command = agent.open(checkpoints=True)
    first = agent.turn(command, "echo kept > first")
    agent.turn(command, "echo 1 >> a; echo 1 > brief")
    shell(project, "echo between | tee -a mine b")
    agent.turn(command, "echo 2 | tee -a a b; rm brief")
    shell(project, "echo after > later")
    assert kinds(command.rewind(files=True, after=first)) == {"a": "modified", "b": "modified"}
    texts = {path.name: path.read_text() for path in project.iterdir()}
    assert texts == {"a": "0\n", "b": "0\nbetween\n", "mine": "0\nbetween\n", "first": "kept\n", "later": "after\n"}


@pytest.mark.parametrize("when", ["between", "after"])
def test_an_undo_over_the_users_edit_changes_nothing(agent, project, when):
    command = agent.open(checkpoints=True)
    first = agent.turn(command, "echo 0 > a")
    agent.turn(command, "echo 1 | tee -a a b")
    shell(project, "echo mine >> a" * (when == "between"))
    agent.turn(command, "echo 2 | tee -a a c")
    shell(project, "echo mine >> a" * (when == "after"))
    present = everything(project)
    with pytest.raises(ConflictError, match="'a'") as caught:
        command.rewind(files=True, after=first)
    assert (caught.value.paths, everything(project), len(command.history)) == (("a",), present, 3)


def test_the_diff_applies_to_the_first_folder_although_the_user_edited_between_turns(agent, project, tmp_path):
    shell(project, "echo 0 | tee both second mine; cp -r . ../first")
    with agent.open(checkpoints=True) as command:
        agent.turn(command, "echo 1 >> both")
        shell(project, "echo user | tee -a both second mine")
        agent.turn(command, "echo 2 | tee -a both second")
    git_apply(tmp_path / "first", command.diff())
    assert contents(tmp_path / "first") == {**contents(project), "mine": ("file", b"0\n")}


def test_a_failed_turn_has_its_changes_and_can_be_undone(agent, project):
    command = agent.open(checkpoints=True)
    agent.script.add(run("echo half > file"), fail(400))
    with pytest.raises(TurnFailedError) as caught:
        command.ask("Work")
    assert kinds(caught.value.result.changes) == kinds(command.rewind(files=True)) == {"file": "added"}
    assert everything(project) == {}


def test_a_turn_that_overlapped_another_commands_is_not_undone(agent, project):
    one, other = agent.open(checkpoints=True), agent.open(checkpoints=True)

    def meanwhile(request):
        agent.turn(other, "echo other > theirs")
        return say("Done.")

    agent.script.add(run("echo one > ours"), meanwhile)
    one.ask("Work")
    with pytest.raises(ConflictError, match="Another command") as caught:
        one.rewind(files=True)
    assert ("ours" in caught.value.paths, sorted(contents(project))) == (True, ["ours", "theirs"])
    assert kinds(other.history[0].changes) == {"theirs": "added"}


def test_a_worktree_that_was_applied_during_a_turn_is_not_undone_with_it(agent, project, tmp_path):
    shell(project, COMMIT)
    command, fork = agent.open(checkpoints=True), agent.open(worktree=True)
    agent.turn(fork, "echo other > theirs")
    agent.script.add(run(f"touch {tmp_path}/began; until [ -e theirs ]; do sleep 0.02; done"), say("Done."))
    with ThreadPoolExecutor() as threads:
        asked = threads.submit(command.ask, "Work")
        wait_for((tmp_path / "began").exists)
        fork.apply()
        asked.result()
    with pytest.raises(ConflictError, match="Another command"):
        command.rewind(files=True)
    assert (project / "theirs").read_text() == "other\n"


def test_a_fork_in_a_worktree_undoes_an_inherited_turn_only_there(agent, project):
    shell(project, f"echo 0 > a; {COMMIT}")
    command = agent.open(checkpoints=True)
    agent.turn(command, "echo 1 >> a")
    with command.fork(worktree=True) as fork:
        assert kinds(fork.rewind(files=True)) == {"a": "modified"}
        assert contents(fork.working_dir) == {"a": ("file", b"0\n")}
    assert (project / "a").read_text() == "0\n1\n"


def test_an_undo_survives_git_gc_and_runs_nothing_that_the_agent_set(agent, project, tmp_path):
    shell(project, f"{COMMIT}; echo staged > a; git add a")
    command, trap = agent.open(checkpoints=True), f"touch {tmp_path}/ran; cat"
    keys = "core.fsmonitor filter.x.clean filter.x.smudge diff.x.textconv diff.external"
    work = f"git rm -qf a; git gc -q --prune=now; for key in {keys}; do git config $key '{trap}'; done"
    agent.turn(command, f"{work}; echo '* filter=x diff=x' > .gitattributes; echo b > b")
    agent.turn(command, "echo more >> b")
    with command.fork(worktree=True) as fork:
        agent.turn(fork, "echo forked >> b")
        assert "+forked" in fork.diff()
    assert "+more" in command.diff()
    command.rewind(files=True)
    command.rewind(files=True)
    assert (contents(project), (tmp_path / "ran").exists()) == ({"a": ("file", b"staged\n")}, False)


def test_the_state_folder_is_no_change_when_it_is_inside(agent, project, monkeypatch):
    monkeypatch.setenv("ACTIVECLI_STATE_DIR", str(project / "state"))
    command = agent.open(checkpoints=True)
    assert [kinds(agent.turn(command, f"touch {name}").changes) for name in "ab"] == [{"a": "added"}, {"b": "added"}]


@pytest.mark.parametrize(("setup", "limit"), [("truncate -s 3G huge", "2 GiB"), ("touch a b c d e f", "5 files")])
def test_a_folder_that_is_too_large_is_refused_before_the_prompt(agent, project, monkeypatch, setup, limit):
    monkeypatch.setattr("activecli._workspace.scan.MAX_FILES", 5)
    shell(project, setup)
    command = agent.open(checkpoints=True)
    with pytest.raises(CheckpointError, match=f"more than {limit}.*gitignore"):
        command.ask("Work")
    assert agent.script.requests == []
    shell(project, "echo '*' > .gitignore")
    assert command.ask("Work").changes == ()


def test_a_turn_whose_changes_could_not_be_recorded_says_so_and_is_never_half_undone(agent, project):
    command = agent.open(checkpoints=True)
    agent.script.add(run("echo work > file; truncate -s 3G huge"), say("Done."))
    with pytest.raises(CheckpointError, match="could not be recorded"):
        command.ask("Work")
    (project / "huge").unlink()
    for call in command.diff, lambda: command.rewind(files=True):
        with pytest.raises(CheckpointError, match="cut off before they were recorded"):
            call()
    command.rewind(files=False)
    assert kinds(agent.turn(command, "echo more >> file").changes) == {"file": "modified"}
