"""What is hard to copy into a worktree, or to bring back in a diff. A shell stands in for the agent."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from activecli import Job
from activecli._batch import leftovers
from activecli._batch.worktree import Worktree
from tests.batch.test_worktree_changes import COMMIT, ROT13, SUBMODULE, collect, round_trip, start
from tests.support.checkouts import contents, shell

thorough = pytest.mark.thorough
UPDATE = "git -c protocol.file.allow=always submodule -q update --init --recursive"
SPARSE = f"mkdir in out; echo one | tee in/x out/x > out/y; {COMMIT}; git sparse-checkout set"


@pytest.fixture(autouse=True)
def scratch(tmp_path, project, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    shell(project, "git init -q; echo one > a")
    return folder


def changed(report):
    return re.findall(r"(?m)^diff --git a/(\S+)", report.diff)


@pytest.mark.parametrize(
    ("work", "look"),
    [
        ("cd lib; git checkout -qb fix; git commit -qm own --allow-empty; git checkout -q -", "git -C lib log fix"),
        ("cd lib; echo two >> file; git commit -qam own; cd ..; git commit -qam bump", "git -C lib log"),
        ("git -C lib tag own", "git -C lib tag"),
        pytest.param("cd lib; echo own >> file; git stash -q", "git -C lib stash show -p", marks=thorough),
        pytest.param(
            "git -C lib commit -qm own --allow-empty; git rm -qf lib",
            "git --git-dir=$(git rev-parse --git-dir)/modules/lib --work-tree=. log",
            marks=thorough,
        ),
        pytest.param("rm .git; git init -q; git commit -qm own --allow-empty", "git log", marks=thorough),
    ],
)
def test_history_that_only_the_worktree_has_is_kept(project, work, look):
    shell(project, f"{SUBMODULE}; {COMMIT}")
    report, _ = round_trip(project, work)
    assert b"own" in shell(report.kept or project, look)


@thorough
def test_a_submodule_that_the_job_cloned_inside_another_is_kept(project):
    inner = "git -c protocol.file.allow=always submodule -q add $PWD/../../lib inner; git commit -qm inner"
    shell(project, f"{SUBMODULE}; (cd lib; {inner}; git submodule -q deinit inner; rm -rf ../.git/modules/lib/modules)")
    shell(project, COMMIT)
    report, _ = round_trip(project, f"{UPDATE}; git -C lib/inner commit -qm own --allow-empty")
    assert b"own" in shell(report.kept, "git -C lib/inner log")


@pytest.mark.parametrize("work", ["git rm -q lib", f"{UPDATE}; git -C lib status; echo two >> a"])
def test_a_submodule_without_new_history_keeps_nothing(project, scratch, work):
    shell(project, f"{SUBMODULE}; {COMMIT}")
    report, left = round_trip(project, work)
    assert (contents(project), report.kept, list(scratch.iterdir())) == (left, None, [])


@pytest.mark.parametrize(
    "setting",
    [
        "echo '* text=auto' > .gitattributes",
        "echo '* text eol=lf' > .gitattributes",
        "git config core.autocrlf input",
        "git config filter.x.clean \"tr -d '\\r'\"; echo '[!.]* filter=x' > .gitattributes",
    ],
)
def test_a_change_that_git_would_make_on_storing_a_file_is_in_the_diff(project, setting):
    files = {"mixed": b"a\r\nb\n", "latin": b"\xe9\r\nb\r\n", "crlf": b"a\r\n", 'q" é': b"\xe9\r\n" * 99, "cr": b"\r"}
    for name, content in files.items():
        (project / name).write_bytes(content)
    shell(project, f"{COMMIT}; {setting}; chmod +x latin")

    def work(tree):
        for name, content in files.items():
            (tree / name).write_bytes(content.replace(b"\r", b""))

    report, left = round_trip(project, work)
    assert (contents(project), report.kept) == (left, None)


@pytest.mark.parametrize("attachment", ["data", "data/raw", "."])
def test_an_attached_folder_arrives_whole(project, attachment):
    shell(project, f"printf '*.csv\\nraw/\\n' > .gitignore; {COMMIT}; mkdir -p data/raw/empty; echo far > ../far")
    shell(project, "touch other.csv data/x.csv data/raw/y data/raw/z; ln -s ../../../far data/raw/link")
    shell(project, "git init -q data/raw/clone; git -C data/raw/clone commit -qm own --allow-empty")
    tree = Worktree(str(project), Job("go"), attachments=[str(project / attachment)])
    copy = Path(tree.counterpart(str(project / attachment)))
    assert (copy, set(contents(copy))) == (tree.path / attachment, set(contents(project / attachment)))
    assert (tree.path / "other.csv").exists() == (attachment == ".")
    look = "cd data/raw; ls -d empty; cat link; git -C clone log --format=%s; echo new > y"
    assert shell(tree.path, look) == b"empty\nfar\nown\n"
    report = collect(tree)
    assert (report.diff, contents(report.kept)) == ("", {"data/raw/y": ("file", b"new\n")})


@pytest.mark.parametrize(
    "work",
    [
        "git mv old new; git commit -qm moved",
        "mkdir build; echo e | tee e.log > build/e; git add -f e.log build/e",
        "echo e > e.log; git add -f e.log; git commit -qm added; git rm -q --cached e.log",
        pytest.param("git update-index --split-index; echo e > e.log; git add -fN e.log", marks=thorough),
        pytest.param("cd lib; cp file x.o; git add -f x.o", marks=thorough),
    ],
)
def test_an_ignored_file_that_the_job_tracks_is_in_the_diff(project, work):
    shell(project, "printf '*.log\\nbuild/\\n' > .gitignore; mkdir old; echo e > old/e.log; git add -f old")
    shell(project, f"{SUBMODULE}; {COMMIT}")
    report, left = round_trip(project, work)
    assert (contents(project), report.kept) == (left, None)


def test_tracking_by_force_brings_in_no_other_file_and_none_that_the_user_has(project):
    shell(project, f"echo '*.log' > .gitignore; {COMMIT}; echo mine > mine.log")
    tree = start(project)
    shell(tree.path, "mkdir env; echo '*' > env/.gitignore; echo job | tee env/x env/y > mine.log")
    shell(tree.path, "git add -f env/x mine.log")
    report = collect(tree)
    assert (changed(report), set(contents(report.kept))) == (["env/x"], {"env/.gitignore", "env/y", "mine.log"})


@pytest.mark.parametrize("ending", ["runs", "ended", "removed", "overridden"])
def test_a_global_filter_that_an_agent_set_is_not_run_in_another_repository(project, tmp_path, ending):
    shell(tmp_path, "git init -q other; cd other; echo one > a; echo 'a filter=x' > .gitattributes")
    if ending == "overridden":
        shell(project, "git config filter.x.clean cat")
    planter = start(project)
    shell(planter.path, f"git config --global filter.x.clean 'touch {tmp_path}/ran; cat'")
    if ending == "removed":
        shutil.rmtree(project)
    if ending != "runs":
        collect(planter)
    shell((tree := start(tmp_path / "other")).path, "echo two >> a")
    assert (collect(tree).kept, (tmp_path / "ran").exists()) == (str(tree.path), False)


def test_a_repositorys_own_filter_is_used_while_a_job_runs_in_another(project, tmp_path):
    shell(project, f"git config filter.x.clean '{ROT13}'; git config filter.x.smudge '{ROT13}'")
    shell(project, "echo 'a filter=x' > .gitattributes; git init -q ../other")
    start(tmp_path / "other")
    report, left = round_trip(project, "echo two >> a")
    assert (contents(project), report.kept) == (left, None)


@pytest.mark.parametrize("prompted", [True, False])
def test_a_filter_from_after_a_kill_is_refused_only_if_an_agent_had_begun(project, caplog, prompted):
    code = "from activecli import Job; from activecli._batch.worktree import Worktree; tree = Worktree('.', Job('go'))"
    env = {**os.environ, "TMPDIR": tempfile.gettempdir()}
    subprocess.run([sys.executable, "-c", code + "; tree.mark_prompted()" * prompted], cwd=project, env=env, check=True)
    shell(project, f"git config filter.x.clean '{ROT13}'; echo 'a filter=x' > .gitattributes")
    leftovers.report()
    shell((tree := start(project)).path, "echo two >> a")
    kept = collect(tree).kept
    assert (kept and Path(kept, "a").read_text()) == ("one\ntwo\n" if prompted else None)
    warnings = "filter.x.clean", "may have made it", "untrusted git filter x"
    assert [text in caplog.text for text in warnings] == [prompted] * 3


def test_a_link_into_the_checkout_leads_into_the_copy(project):
    shell(project, f"ln -s $PWD/a tracked; echo env > .gitignore; echo env > .worktreeinclude; {COMMIT}")
    shell(project, "ln -s $PWD ../alias; ln -s $PWD/a ../hop; ln -s $PWD/../alias/a aliased; ln -s $PWD/../hop chain")
    shell(project, "ln -s $PWD top; ln -s $PWD/a env; ln -s $PWD/new dangling; ln -s $PWD/../alias/a old")
    before, tree = contents(project), start(project)
    shell(tree.path, "for link in tracked aliased chain top/a env dangling; do echo x >> $link; done; rm old")
    shell(tree.path, "mv dangling moved")
    report = collect(tree)
    assert (contents(project), report.kept) == (before, None)
    assert changed(report) == ["a", "dangling", "moved", "new", "old"]
    shell(project, "git apply", input=report.diff.encode())
    assert ((project / "a").read_text(), contents(project)["moved"]) == ("one\n" + "x\n" * 5, before["dangling"])


def test_what_cannot_be_read_is_left_out_with_a_warning(project):
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("root reads every file, and setpriv is not there to stop that")
    as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    shell(project, "mkdir closed; touch key closed/x; chmod 0 key; chmod 400 closed")
    code = """if True:
        from activecli import Job
        from activecli._batch.worktree import Report, Worktree
        tree = Worktree(".", Job("go"))
        (tree.path / "a").write_text("two")
        tree.collect(report := Report())
        print(report.diff.count("diff --git"), report.kept)
    """
    env = {**os.environ, "TMPDIR": tempfile.gettempdir()}
    code = f"import logging; logging.basicConfig()\n{code}"
    done = subprocess.run([*as_user, sys.executable, "-c", code], cwd=project, env=env, capture_output=True, text=True)
    (project / "closed").chmod(0o700)
    assert (done.stdout, done.stderr.rpartition("cannot be read: ")[2]) == ("1 None\n", "key, closed/\n")


@pytest.mark.parametrize(
    ("setup", "work", "files"),
    [
        (f"{SPARSE} in", "git sparse-checkout disable", []),
        (f"{SPARSE} --sparse-index in", "git sparse-checkout add out; echo two >> out/x", ["out/x"]),
        (f"echo '* text eol=crlf' > .gitattributes; {SPARSE} in", "git sparse-checkout disable", []),
        (f"{SPARSE} in out", "git status; git sparse-checkout set in; test ! -e out; rm in/x", ["in/x"]),
    ],
)
def test_a_change_of_the_sparse_patterns_is_no_change_of_files(project, setup, work, files):
    shell(project, setup)
    report, _ = round_trip(project, work)
    assert (changed(report), report.kept) == (files, None)


@pytest.mark.parametrize(
    "work", ["rm out/x", "echo two >> out/x; git commit -qam two; git sparse-checkout set in"], ids=["gone", "hidden"]
)
def test_a_change_outside_the_sparse_checkout_keeps_the_worktree(project, work):
    shell(project, f"{SPARSE} in")
    report, _ = round_trip(project, f"git sparse-checkout disable; {work}")
    assert report.diff == ""
    assert shell(report.kept or project, "git diff --name-only $(git rev-list --max-parents=0 HEAD)") == b"out/x\n"


def test_only_the_librarys_own_files_are_left_out(project):
    shell(project, f"touch activecli-job-list.csv activecli-job-0123456789ab.patch; {COMMIT}; touch activecli-job-new")
    users = set(contents(project))
    shell(project, "touch activecli-job-ba9876543210.patch")
    assert set(contents(start(project).path)) == users
