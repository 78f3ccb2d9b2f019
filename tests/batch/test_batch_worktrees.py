"""`worktree=True`: the checkout is untouched, and all that a job did can be had afterwards."""

import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import pytest

from activecli import Batch, Job, WorktreeError
from activecli.testing import hang, run, say
from tests.cli.test_cli import Shell
from tests.support.agents import approve
from tests.support.twins import Tools

GIT = "git -c user.name=test -c user.email=test@example.invalid"


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def sh(project):
    def sh(command, **options):
        return subprocess.run(command, shell=True, cwd=project, check=True, stdout=subprocess.PIPE, **options).stdout

    sh("git init -q; mkdir sub; echo one > sub/a.txt; echo gone > sub/b.txt; echo '*.log' > .gitignore")
    sh(f"git add -A; {GIT} commit -qm first; echo mine > unsaved.txt")
    return sh


@pytest.fixture
def open_batch(agent_script, project, scratch):
    return partial(Batch, agent_script.provider(), working_dir=project, worktree=True, on_permission=approve)


def test_every_kind_of_change_comes_back(open_batch, agent_script, sh, project, scratch, monkeypatch):
    edits = (
        f"echo two >> a.txt; {GIT} commit -qam second; rm b.txt; printf 'caf\\351\\n' > latin.txt; "
        "printf '\\0\\1' > data.bin; printf 'a\\r\\n' > 'né w.txt'; echo kept > out.log; git init -q inner; "
        "echo nested > inner/file"
    )
    agent_script.route("edit-it", run(edits), say("done"))
    before = sh("git status --porcelain; git log --all; git worktree list")
    monkeypatch.setenv("GIT_DIR", str(project / ".git"))  # as in a git hook
    jobs = [Job("edit-it", working_dir="sub", attachments=[project / "sub/a.txt"]), "do nothing"]
    with open_batch() as batch:
        edited, idle = batch.map(jobs, ordered=True)
    monkeypatch.delenv("GIT_DIR")
    assert sh("git status --porcelain; git log --all; git worktree list") == before
    assert not any(str(project) in request.text for request in agent_script.requests)
    assert (edited.error, idle.diff, idle.kept) == (None, "", None)
    assert "+two\n" in edited.diff
    assert list(scratch.iterdir()) == [Path(edited.kept).parent]
    assert [Path(edited.kept, "sub", name).read_text() for name in ("out.log", "inner/file")] == ["kept\n", "nested\n"]
    sh("git apply --whitespace=nowarn", input=edited.diff.encode())
    assert {file.name: file.read_bytes() for file in (project / "sub").iterdir()} == {
        "a.txt": b"one\ntwo\n",
        "latin.txt": b"caf\xe9\n",
        "data.bin": b"\0\1",
        "né w.txt": b"a\r\n",
    }


def test_the_changes_of_an_interrupted_job_are_saved(open_batch, agent_script, sh, scratch, caplog):
    agent_script.route("edit-it", run("echo half > new.txt; rm .git"), hang())
    with open_batch() as batch:
        outcomes = batch.map(["edit-it", "quick"])
        assert next(outcomes).index == 1
        Tools.until(lambda: len(agent_script.requests) == 3)
    [patch] = scratch.iterdir()
    assert "+half" in patch.read_text()
    assert str(patch) in caplog.text
    assert sh("git worktree list").count(b"\n") == 1


def test_a_worktree_stays_if_its_diff_cannot_be_made(open_batch, agent_script, sh):
    agent_script.add(run('echo work > new.txt; touch "$(git rev-parse --git-dir)/index.lock"'))
    with open_batch() as batch:
        [outcome] = batch.map(["go"])
    assert isinstance(outcome.error, WorktreeError)
    assert Path(outcome.kept, "new.txt").read_text() == "work\n"


def test_outside_a_repository_no_agent_runs(open_batch, agent_script):
    with open_batch() as batch:
        [outcome] = batch.map(["go"])
    assert (type(outcome.error), agent_script.requests) == (WorktreeError, [])
    assert "needs a git repository" in str(outcome.error)


def test_the_copy_has_the_attachments_and_not_the_journal(open_batch, agent_script, sh, project):
    sh("echo data > sub/in.log")
    agent_script.add(run("ls . sub > seen"), say("done"))
    with open_batch(journal=project / "run.jsonl") as batch:
        [outcome] = batch.map([Job("go", attachments=[project / "sub"])])
    assert ("+in.log\n" in outcome.diff, "run.jsonl" in outcome.diff, outcome.kept) == (True, False, None)


@pytest.mark.thorough
def test_the_terminal_programs_output_is_not_in_the_copy(agent_script, sh, project, tmp_path):
    agent_script.route("look", run("sh look.sh"), say("done"))
    sh("echo earlier > out.csv; echo 'ls > seen' > look.sh")
    shell = Shell(tmp_path / "bin", agent_script.provider(), project)
    code, out, _ = shell.run("batch", "-", "--worktree", "--output=out.csv", "--allow=sh look.sh", piped=b"look")
    diff = json.loads(out)["diff"]
    assert (code, "+unsaved.txt\n" in diff, "out.csv" in diff) == (0, True, False)
