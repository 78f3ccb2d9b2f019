"""What a worktree starts with, and that its diff gives what was left in it. A shell stands in for the agent."""

import os
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings

from activecli import Job, WorktreeError
from activecli._batch.task import Report
from activecli._batch.worktree import Worktree
from tests.support.checkouts import EDITS, contents, edit, shell

ROT13 = "tr a-zA-Z n-za-mN-ZA-M"
COMMIT = "git add -A; git commit -qm first --allow-empty"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def start(folder):
    return Worktree(str(folder), Job("go"))


def collect(tree):
    tree.collect(report := Report())
    if report.note is not None:
        report.note.release()
    return report


def round_trip(folder, work):
    """Do some work in a worktree, and apply its diff. Returns the report, and what the work left."""
    before, tree = contents(folder), start(folder)
    assert contents(tree.path) == before
    work(tree.path) if callable(work) else shell(tree.path, work)
    left, report = contents(tree.path), collect(tree)
    assert contents(folder) == before
    if report.diff:
        shell(folder, "git apply --whitespace=nowarn", input=report.diff.encode())
    return report, left


SETTINGS = {
    "none": "true",
    "stat": "git config core.ignoreStat true; git config core.fileMode false; git config core.trustctime false",
    "diffs": "git config diff.noprefix true; git config diff.external false; git config diff.java.textconv false; "
    "git config diff.context 0; git config color.ui always; echo '* diff=java' > .gitattributes",
    "input": "git config core.autocrlf input",
    "auto": "echo '* text=auto' > .gitattributes",
    "text": "echo '* text eol=lf' > .git/info/attributes",
    "filter": f"git config filter.x.clean '{ROT13}'; git config filter.x.smudge '{ROT13}'; "
    "echo '[!.]* filter=x' > .gitattributes",
    "stripping filter": "git config filter.x.clean 'tr -d e'; echo '[!.]* filter=x' > .gitattributes",
    "crlf": "git config core.autocrlf true",
    "eol": "echo '[!.]* text eol=crlf' > .gitattributes",
}


@pytest.mark.parametrize("examples", [4, pytest.param(40, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("name", SETTINGS)
def test_applying_the_diff_gives_what_the_job_left(name, examples, tmp_path, scratch):
    def comparable(files):
        """Where the user has asked for CRLF, `git apply` writes that whatever a patch holds."""
        plain = {path: (kind, re.sub(b"\r\n", b"\n", data)) for path, (kind, data) in files.items()}
        return plain if name in ("crlf", "eol") else files

    @settings(max_examples=examples)
    @given(EDITS, EDITS, EDITS)
    def check(committed, uncommitted, by_job):
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        edit(folder, committed)
        shell(folder, f"git init -q; {SETTINGS[name]}; {COMMIT}")
        edit(folder, uncommitted)
        report, left = round_trip(folder, lambda tree: edit(tree, by_job))
        assert comparable(contents(folder)) == comparable(left)
        assert (report.kept, list(scratch.iterdir())) == (None, [])

    check()


LFS = (
    "git config filter.big.clean 'f=$(git rev-parse --git-dir)/big; cat > $f; h=$(git hash-object --no-filters $f); "
    "mv $f $f-$h; echo $h'; git config filter.big.smudge 'cat $(git rev-parse --git-dir)/big-$(cat)'; "
    "echo 'a filter=big' > .gitattributes"
)
SUBMODULE = (
    "git init -q ../lib; (cd ../lib; echo one > file; echo '*.o' > .gitignore; git add -A; git commit -qm lib); "
    "git -c protocol.file.allow=always submodule -q add $PWD/../lib lib"
)
CASES = {
    "ignoreStat": (f"git config core.ignoreStat true; {COMMIT}", "echo two >> a"),
    "assume-unchanged": (f"{COMMIT}; git update-index --assume-unchanged a; echo mine >> a", "echo two >> a"),
    "skip-worktree": (f"{COMMIT}; git update-index --skip-worktree a; echo mine >> a", "echo two >> a"),
    "Latin-1": (f"echo '* diff=java' > .gitattributes; {COMMIT}", "printf 'caf\\351\\n' >> a"),
    "sparse": (
        f"mkdir in out; touch in/x out/x; {COMMIT}; git sparse-checkout set --sparse-index in",
        "mkdir new; echo n > new/x",
    ),
    "split index": (f"{COMMIT}; git update-index --split-index", "git status; echo two >> a"),
    "fileMode": (f"git config core.fileMode false; cp a b; chmod +x a; {COMMIT}", "echo two >> a; chmod +x b"),
    "autocrlf": (f"git config core.autocrlf true; printf 'a\\r\\n' > a; {COMMIT}", "printf 'caf\\351\\r\\n' >> a"),
    "large files": (f"{LFS}; {COMMIT}; echo mine >> a", "printf '\\0two' >> a"),
    "ident": (f"echo 'a ident' > .gitattributes; echo '$Id$' > a; {COMMIT}; rm a; git checkout a", "rm a"),
    "UTF-16": (
        f"echo 'a working-tree-encoding=UTF-16LE' > .gitattributes; printf 'a\\0' > a; {COMMIT}",
        "printf 'b\\0' >> a",
    ),
    "new .gitignore": (f"{COMMIT}; echo mine > b", "printf 'b\\nc\\n' > .gitignore; echo new > c; echo two >> b"),
    "new .gitattributes": (COMMIT, "echo '* export-ignore -diff' > .gitattributes; echo two >> a"),
    "stashed": (f"{COMMIT}; echo mine >> a", "git checkout -q a; git rm -q --cached a"),
    "no commit": ("echo b > b; git add b", "echo two >> a; git commit -qm first"),
    "SHA-256": (f"rm -r .git; git init -q --object-format=sha256; {COMMIT}", "printf '\\0' >> a"),
    "submodule": (
        f"{SUBMODULE}; {COMMIT}; echo mine >> lib/file",
        "cd lib; echo two >> file; git status; touch new",
    ),
    "nested repository": (f"{COMMIT}; git init -q inner; echo mine > inner/file", "echo two >> inner/file"),
}


@pytest.mark.parametrize("name", CASES)
def test_no_setting_loses_or_distorts_a_change(name, project, scratch):
    setup, work = CASES[name]
    shell(project, f"git init -q; echo one > a; {setup}")
    state = "git for-each-ref; git ls-files -sv; git worktree list; git submodule foreach git for-each-ref"
    before, files = shell(project, state), contents(project)
    report, left = round_trip(project, work)
    assert contents(project) == left != files
    assert (report.kept, list(scratch.iterdir()), shell(project, state)) == (None, [], before)


def test_a_file_that_no_patch_can_give_is_kept(project):
    shell(project, "git init -q; git config filter.x.smudge 'tr a-z A-Z'; echo 'a filter=x' > .gitattributes")
    report, _ = round_trip(project, "echo small > a; mkdir .GIT; echo odd > .GIT/name")
    assert contents(report.kept) == {"a": ("file", b"small\n"), ".GIT/name": ("file", b"odd\n")}


def test_git_in_a_worktree_shows_what_the_users_shows(project):
    shell(project, f"git init -q; for name in a b c d; do echo one > $name; done; {SUBMODULE}; {COMMIT}")
    shell(project, "echo staged >> a; git add a; echo unstaged >> a; rm b; git mv c moved; echo new > new; mkdir empty")
    shell(project, "echo intended > later; git add -N later; echo mine >> lib/file; touch lib/x.o")
    look = "git status --porcelain; git diff; git diff --cached; git log --format=%H; git -C lib diff; ls -d empty"
    seen, index = shell(project, look), (project / ".git/index").read_bytes()
    tree = start(project)
    assert shell(tree.path, look) == seen
    assert not (tree.path / "lib/x.o").exists()
    assert (collect(tree).diff, (project / ".git/index").read_bytes()) == ("", index)


def test_ignored_files_are_copied_only_if_listed_and_kept_only_if_changed(project):
    shell(project, "git init -q; printf '.env*\\nbuild/\\n' > .gitignore; mkdir -p build/deep .venv")
    shell(project, "touch .env .env.local .env.other build/big build/deep/key .venv/x; echo '*' > .venv/.gitignore")
    (project / ".worktreeinclude").write_bytes(b"\xef\xbb\xbf.env\r\n.env.local\r\n\r\nbuild/**/key\r\n")
    tree = start(project)
    assert set(contents(tree.path)) == {".gitignore", ".worktreeinclude", ".env", ".env.local", "build/deep/key"}
    assert not (tree.path / ".venv").exists()
    shell(tree.path, "echo new > .env; mkdir .cache; echo '*' > .cache/.gitignore; mkfifo pipe")
    report = collect(tree)
    assert (report.diff, set(contents(report.kept))) == ("", {".env", ".cache/.gitignore"})


def test_what_the_user_edits_meanwhile_is_not_in_the_diff(project):
    shell(project, f"git init -q; echo one | tee a > b; {COMMIT}; echo mine >> b")
    tree = start(project)
    shell(project, "echo later > b; git commit -qam second")
    shell(tree.path, "echo two >> a")
    assert re.findall(r"(?m)^[-+]\w+", collect(tree).diff) == ["+two"]


PLANT = """
plant() {
    for key in filter.x.clean filter.x.smudge filter.own.process core.fsmonitor diff.external diff.x.textconv core.pager
    do git config $1 $key "$RUN"; done
    echo '* filter=x diff=x' > .gitattributes
}
hooks() {
    mkdir -p $1/hooks $1/info; echo '* filter=x diff=x' > $1/info/attributes
    for hook in post-checkout post-index-change reference-transaction; do cp "$RUN" $1/hooks/$hook; done
}
"""
PLACES = {
    "the shared repository": "hooks $(git rev-parse --git-common-dir); plant",
    "the user's own settings": "plant --global",
    "a setting that the user's filter meets": 'git config core.fsmonitor "$RUN"; echo two >> large',
    "a submodule": "cd lib; hooks $(git rev-parse --git-dir); plant; echo two >> file",
    "a new repository in a submodule's place": "cd lib; rm -rf .git; git init -q; git add -A; git commit -qm x; "
    "plant; touch file",
    "a nested repository": "git init -q new; cd new; touch x; git add x; git commit -qm x; hooks .git; plant; touch x",
    "the .git file": "rm .git; git init -q; hooks .git; plant",
    "the worktree's record": "git init -q ../fake; (cd ../fake; hooks .git; plant); "
    "echo $PWD/../fake/.git > $(git rev-parse --git-dir)/commondir",
    "the script of the user's filter": 'cp "$RUN" clean.sh',
    "an extension of Git LFS": 'git config lfs.extension.x.clean "$RUN"; echo two >> large',
}


@pytest.mark.parametrize("place", PLACES)
def test_git_runs_nothing_that_a_job_wrote(place, project, tmp_path, monkeypatch):
    (program := tmp_path / "program").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    program.chmod(0o755)
    monkeypatch.setenv("RUN", str(program))
    shell(project, "git init -q; git config filter.own.clean 'sh clean.sh'; echo cat > clean.sh; echo one > a")
    # As Git LFS does, this filter runs git, and the extensions that the repository's settings name.
    shell(project, "git config filter.lfs.clean 'git ls-files >&2; $(git config lfs.extension.x.clean); cat'")
    shell(project, f"printf 'a filter=own\\nlarge filter=lfs\\n' > .gitattributes; {SUBMODULE}; {COMMIT}")
    planter = start(project)
    shell(planter.path, f"{PLANT}\necho two >> a; {PLACES[place]}")
    (tmp_path / "ran").unlink(missing_ok=True)
    trees = [planter, start(project)]  # One job starts while the planter runs, and one after it.
    shell(trees[1].path, "echo two >> a")
    diffs = [collect(tree).diff for tree in trees]
    shell((last := start(project)).path, "echo two >> a")
    assert all("+two\n" in diff for diff in (*diffs, collect(last).diff))
    assert not (tmp_path / "ran").exists()


def test_a_worktree_that_was_replaced_by_a_link_is_not_followed(project):
    shell(project, "git init -q; echo .env > .gitignore; touch .env")
    tree = start(project)
    shell(tree.path.parent, f"mv {tree.path} moved; ln -s {project} {tree.path}")
    with pytest.raises(WorktreeError, match="replaced by a link"):
        collect(tree)
    assert (project / ".env").exists()


def test_a_fifo_among_gits_files_in_the_tree_holds_nothing_up(project):
    shell(project, f"git init -q; echo one > a; mkdir sub; touch sub/b; {COMMIT}; mkfifo sub/.gitignore")
    tree = start(project)
    shell(tree.path, "rm .git a; mkfifo .git .gitignore .gitattributes a; echo two > sub/b")
    assert re.findall(r"(?m)^[-+]\w+", collect(tree).diff) == ["-one", "+two"]


def test_the_commits_of_a_submodule_that_the_job_cloned_are_kept(project):
    shell(project, f"git init -q; {SUBMODULE}; {COMMIT}; git submodule -q deinit lib")
    tree = start(project)
    shell(
        tree.path,
        "git -c protocol.file.allow=always submodule -q update --init; git -C lib commit -qm own --allow-empty",
    )
    assert shell(os.path.join(collect(tree).kept, "lib"), "git log -1 --format=%s") == b"own\n"
