"""A checkpoint that reads only what has changed misses nothing. These drive it without a CLI, to try many edits."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from activecli._workspace.checkpoints import Checkpoints
from tests.support.checkouts import EDITS, contents, edit, shell
from tests.workspace.helpers import COMMIT, everything, git_apply, kinds, wait_for_next_second


def turn(checkpoints, work):
    """Do some work as a turn, check that its changes are what the disk shows, and return its checkpoint."""
    folder, checkpoint = Path(checkpoints.working_dir), checkpoints.begin(bool)
    before = contents(folder)
    work()
    changes, after = checkpoints.end(checkpoint, bool, bool), contents(folder)
    assert kinds(changes) == {
        name: "added" if name not in before else "modified" if name in after else "deleted"
        for name in {*before, *after}
        if before.get(name) != after.get(name)
    }
    return checkpoint


def test_any_turns_are_seen_undone_and_redone(tmp_path):
    @settings(max_examples=20)
    @given(EDITS, st.lists(EDITS, min_size=1, max_size=3))
    def check(first, turns):
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        edit(folder, first)
        checkpoints, before = Checkpoints(str(folder)), everything(folder)
        ids = [turn(checkpoints, lambda edits=edits: edit(folder, edits)) for edits in turns]
        after, patch = contents(folder), checkpoints.diff(ids, bool)
        for _ in range(2):
            checkpoints.undo(ids, bool)
            assert everything(folder) == before
        if patch:
            git_apply(folder, patch)
        assert contents(folder) == after

    check()


def test_gits_look_at_a_large_tree_misses_no_edit(project, state, monkeypatch):
    monkeypatch.setattr("activecli._workspace.mirror._WORTH_AN_INDEX", 10)
    shell(project, "for d in a b c d e; do mkdir -p $d/in; for f in 1 2 3; do echo $d | tee $d/$f $d/in/$f; done; done")
    shell(project, f"touch empty; ln -s a/1 link; (cd e; {COMMIT})")
    wait_for_next_second(project)
    checkpoints = Checkpoints(str(project))
    works = [
        "cp -p a/1 ../time; echo X > a/1; touch -r ../time a/1",
        "echo Y > a/1; touch -r ../time a/1",
        "chmod +x a/2; echo full > empty; ln -sfn a/2 link",
        "mv b ../b; mv c b; mv ../b c",
        "mv b ../b; mv c b; mv ../b c",
        "mv d ../d; ln -s ../d d",
        "rm d; mv ../d d",
        "rm a/3; mkfifo a/3; rm -r a/in; echo file > a/in",
        "rm a/3; echo again > a/3",
        "echo nested | tee e/1 e/in/new",
    ]
    for work in works:
        turn(checkpoints, lambda work=work: shell(project, work))
    assert len(list(state.glob("checkpoints/live/*.mirror/index/index"))) == 1


def test_a_later_checkpoint_reads_and_stores_only_the_change(project, state, monkeypatch):
    from activecli._workspace import contents as stored

    for number in range(1100):
        (project / f"{number}.txt").write_text(str(number))
    wait_for_next_second(project)
    checkpoints, read, original = Checkpoints(str(project)), [], stored.read_blob
    checkpoints.end(checkpoints.begin(bool), bool, bool)
    monkeypatch.setattr(stored, "read_blob", lambda path, *rest: read.append(path) or original(path, *rest))
    turn(checkpoints, lambda: (project / "7.txt").write_text("seven"))
    assert read == [str(project / "7.txt")]
    assert max(path.stat().st_size for path in state.glob("checkpoints/live/*.zip")) < 1000


def test_what_could_not_be_read_before_a_turn_is_not_deleted_by_its_undo(project):
    if os.geteuid() == 0 and shutil.which("setpriv") is None:
        pytest.skip("root reads every file, and setpriv is not there to stop that")
    as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    shell(project, "mkdir shut dark; touch key shut/x dark/x; chmod 0 key dark; chmod 400 shut")
    code = """if True:
        import os
        from activecli._workspace.checkpoints import Checkpoints
        checkpoints = Checkpoints(os.getcwd())
        first = "chmod 700 key shut dark; touch new; chmod 0 new"
        for work in first, "echo 1 | tee key shut/x > dark/x; chmod 600 new":
            checkpoint = checkpoints.begin(bool)
            os.system(work)
            print([(change.path, change.kind) for change in checkpoints.end(checkpoint, bool, bool)])
    """
    done = subprocess.run([*as_user, sys.executable, "-c", code], cwd=project, capture_output=True, text=True)
    later = [(name, "modified") for name in ("dark/x", "key", "shut/x")]
    assert (done.stdout, done.stderr) == (f"[]\n{later}\n", "")
