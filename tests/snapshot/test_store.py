"""Snapshots of a folder that need not be a repository: take, diff and restore."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings

from activecli._snapshot.restore import RestoreConflictError, restore
from activecli._snapshot.store import Store
from tests.support.checkouts import EDITS, contents, edit, shell


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


def undo(store, folder, old, new):
    steps = {name: (new.files.get(name), old.files.get(name)) for name in sorted({*old.files, *new.files})}
    restore(folder, {name: step for name, step in steps.items() if step[0] != step[1]}, store.read)


def test_a_diff_redoes_any_edits_and_a_restore_undoes_them(store, tmp_path):
    @settings(max_examples=25)
    @given(EDITS, EDITS)
    def check(first, second):
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        edit(folder, first)
        before, old = contents(folder), store.take(folder)
        edit(folder, second)
        after, new = contents(folder), store.take(folder, old)
        changes = store.diff(old, new)
        assert {change.path: change.kind for change in changes} == {
            name: "added" if name not in before else "modified" if name in after else "deleted"
            for name in {*before, *after}
            if before.get(name) != after.get(name)
        }
        for _ in range(2):
            undo(store, folder, old, new)
            assert contents(folder) == before
        if changes:
            patch = "".join(change.diff for change in changes).encode()
            shell(folder, f"GIT_CEILING_DIRECTORIES={tmp_path} git apply", input=patch)
        assert contents(folder) == after

    check()


@pytest.mark.parametrize(
    ("later", "path"),
    [
        ("echo later > edited", "edited"),
        ("chmod +x edited", "edited"),
        ("rm edited", "edited"),
        ("rm added; mkfifo added", "added"),
        ("mkdir in; echo later > in/deleted", "in/deleted"),
        ("mkdir -p in/deleted; echo later > in/deleted/file", "in/deleted"),
        ("mkdir elsewhere; ln -s elsewhere in", "in/deleted"),
    ],
)
def test_a_restore_changes_nothing_if_it_would_overwrite_a_later_edit(store, project, later, path):
    shell(project, "echo old > edited; mkdir in; echo old > in/deleted")
    old = store.take(project)
    shell(project, "echo new > edited; rm -r in; echo new > added")
    new = store.take(project, old)
    shell(project, later)
    present = contents(project)
    with pytest.raises(RestoreConflictError) as caught:
        undo(store, project, old, new)
    assert (caught.value.paths, contents(project)) == ((path,), present)


def test_a_restore_keeps_private_modes_and_later_edits_of_other_files(store, project):
    shell(project, "echo secret > key; chmod 600 key; echo old > other")
    old = store.take(project)
    shell(project, "rm key")
    new = store.take(project, old)
    shell(project, "echo later > other")
    undo(store, project, old, new)
    assert ((project / "key").stat().st_mode & 0o777, (project / "other").read_text()) == (0o600, "later\n")


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(store, project):
    (file := project / "file").write_text("old")
    os.utime(file, (1, 1))
    old = store.take(project)
    file.write_text("new")
    os.utime(file, (1, 1))
    assert [change.path for change in store.diff(old, store.take(project, old))] == ["file"]


def test_what_was_ignored_is_never_a_change_and_the_repository_is_only_read(store, project):
    shell(project, "git init -q; mkdir app; echo '*.log' > .gitignore; cd app; echo a | tee a.log forced.log > mine")
    shell(project, "git add -f app/forced.log; echo out/ > app/.gitignore")
    before = contents(project / ".git")
    old = store.take(project / "app")
    shell(
        project, ": > .gitignore; cd app; echo new > .gitignore; mkdir out; echo b | tee a.log forced.log out/x > new"
    )
    new = store.take(project / "app", old)
    assert [change.path for change in store.diff(old, new)] == [".gitignore", "forced.log", "new"]
    assert sorted(new.left_out) == ["a.log", "out/"]
    assert contents(project / ".git") == before
