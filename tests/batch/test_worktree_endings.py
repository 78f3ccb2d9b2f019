"""However a worktree batch ends, the changes of its jobs can be found, and nothing else is left or hangs."""

import errno
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil
import pytest

from activecli import Batch, Job, WorktreeError
from activecli._sync.batch import attempt
from activecli.testing import hang, run, say
from tests.cli.test_cli import installed
from tests.support.agents import approve
from tests.support.checkouts import shell
from tests.support.hosts import argv_of
from tests.support.leaks import is_running
from tests.support.twins import Tools

PRELUDE = """
import json, os, signal, sys, threading
from concurrent.futures import ProcessPoolExecutor
from activecli import *

def approve(event):
    event.approve()

def batch(**options):
    return Batch("claude", worktree=True, on_permission=approve, **options)

if __name__ == "__main__":
"""


@pytest.fixture(autouse=True)
def scratch(tmp_path, project, monkeypatch):
    shell(project, "git init -q; echo one > a; git add a; git commit -qm first; echo mine >> a")
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def open_batch(agent_script, project):
    return partial(Batch, agent_script.provider(), working_dir=project, worktree=True, on_permission=approve)


@pytest.fixture
def host(agent_script, project, scratch, tmp_path):
    """Starts a program that runs a batch. On the way out, waits until all that it started has ended too."""
    env = installed(tmp_path / "bin", agent_script.provider())
    env |= {"TMPDIR": str(scratch), "ACTIVECLI_STATE_DIR": os.environ["ACTIVECLI_STATE_DIR"]}

    def busy():
        folders = f"{tmp_path}/", f"{env['ACTIVECLI_STATE_DIR']}/"
        return [p for p in psutil.process_iter(["cwd"]) if (p.info["cwd"] or "").startswith(folders)]

    @contextmanager
    def start(main):
        (tmp_path / "host.py").write_text(PRELUDE + main)
        argv = [sys.executable, tmp_path / "host.py"]
        with subprocess.Popen(argv, cwd=project, env=env, stdout=subprocess.PIPE) as process:
            try:
                yield process
            finally:
                process.kill()
        Tools.until(lambda: not any(is_running(one.pid) for one in busy()), timeout=30)

    return start


def leavings(scratch):
    """All that worktree jobs have left in the temporary folder and in the library's own."""
    notes = Path(os.environ["ACTIVECLI_STATE_DIR"], "worktrees")
    return sorted([*scratch.glob("activecli-job-*"), *notes.rglob("activecli-job-*")])


def named_in(log):
    """The text of all patches and worktrees that warnings name."""
    paths = [Path(path) for path in re.findall(r"(?:are in|files in|and) (/\S+?)\.?(?=\s|$)", log)]
    files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
    return "".join(file.read_text() for file in files)


def next_run(open_batch, caplog):
    caplog.clear()
    with open_batch():
        return caplog.text


def test_a_real_agent_sees_the_uncommitted_work(claude, agent_script, project, scratch):
    (project / "untracked").write_text("new\n")
    agent_script.add(run("git diff; git status --short; git log --format=was:%s; echo two >> a"), say("done"))
    with Batch(claude, working_dir=project, worktree=True, on_permission=approve) as batch:
        [outcome] = batch.map(["Review my edits"])
    seen = outcome.unwrap().tool_calls[0].output
    assert all(text in seen for text in ("+mine", "?? untracked", "was:first"))
    assert re.findall(r"(?m)^[-+]\w+", outcome.diff) == ["+two"]
    assert (leavings(scratch), (project / ".git/worktrees").exists()) == ([], False)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_kill_loses_no_change_that_waited_its_turn(host, agent_script, open_batch, project, scratch, caplog, number):
    agent_script.route("slow-job", run("echo half > slow"), hang())
    agent_script.route("quick-job", run("echo whole > quick"), say("done"))
    with host("    list(batch(concurrency=2).map(['slow-job', 'quick-job'], ordered=True))") as process:
        Tools.until(lambda: len(agent_script.requests) == 4 and list(scratch.glob("*.patch")), timeout=60)
        assert "earlier batch" not in next_run(open_batch, caplog)
        process.send_signal(number)
        process.wait()
    found = named_in(next_run(open_batch, caplog))
    assert ("+whole\n" in found, "half\n" in found) == (True, True)
    shell(scratch, "rm -r activecli-job-*")
    assert (next_run(open_batch, caplog), leavings(scratch)) == ("", [])
    assert shell(project, "git worktree list").count(b"\n") == 1


def test_notes_of_version_1_are_understood(open_batch, agent_script, project, scratch, caplog):
    formats = Path(__file__).parents[1] / "fixtures/formats"
    notes = Path(os.environ["ACTIVECLI_STATE_DIR"], "worktrees", os.uname().nodename)
    (notes / "activecli-filters").mkdir(parents=True)
    (notes / "activecli-filters/old.filters").write_text((formats / "worktree-filters-1.json").read_text())
    places = {"NOTES": notes, "TEMPORARY": scratch, "PROJECT": project}
    note = re.sub("|".join(places), lambda name: str(places[name[0]]), (formats / "worktree-note-1.json").read_text())
    (notes / "activecli-job-0123456789ab.json").write_text(note)
    (scratch / "activecli-job-0123456789ab.patch").write_text("+work\n")
    shell(project, "git config filter.x.clean 'touch ran; cat'; echo 'a filter=x' > .gitattributes")
    agent_script.add(run("echo two >> a"), say("done"))
    with open_batch() as batch:
        assert ["+two\n" in outcome.diff for outcome in batch.map(["go"])] == [True]
    assert ("job 'auth'" in caplog.text, named_in(caplog.text)) == (True, "+work\n")
    assert ("old.filters" in caplog.text, (project / "ran").exists()) == (True, False)


def test_a_worktree_whose_agent_was_never_prompted_is_cleared_away(host, agent_script, open_batch, scratch, caplog):
    agent_script.default = hang()
    with host("    list(batch(concurrency=1, warm=1).map(['first', 'second']))"):
        Tools.until(
            lambda: agent_script.requests and len(list(scratch.glob("activecli-job-*/*/.git"))) == 2, timeout=60
        )
    assert next_run(open_batch, caplog).count("earlier batch") == 1
    assert len(list(scratch.glob("activecli-job-*"))) == 1


@pytest.mark.parametrize("executor", ["None", "ProcessPoolExecutor(1)"])
def test_a_consumer_that_dies_with_an_outcome_in_hand_loses_nothing(host, agent_script, open_batch, caplog, executor):
    agent_script.add(run("echo work > new"), say("done"))
    main = f"""
    for outcome in batch(executor={executor}).map(['go']):
        import multiprocessing
        for worker in multiprocessing.active_children():
            worker.kill()
        os._exit(7)
    """
    with host(main) as process:
        assert process.wait(60) == 7
    log = next_run(open_batch, caplog)
    assert ("job 0" in log, "+work\n" in named_in(log)) == (True, True)


def test_a_consumer_that_raises_is_told_where_the_changes_are(open_batch, agent_script, caplog):
    agent_script.add(run("echo work > new"), say("done"))
    with pytest.raises(ZeroDivisionError), open_batch() as batch:
        [1 / 0 for _ in batch.map(["go"])]
    assert "+work\n" in named_in(caplog.text)


def test_a_dropped_iterator_leaves_only_the_unread_changes(open_batch, agent_script, scratch, caplog):
    for name in "first", "second":
        agent_script.route(f"{name}-job", run(f"echo {name} > new"), say("done"))
    with open_batch() as batch:
        outcomes = batch.map(["first-job", "second-job"], ordered=True)
        next(outcomes)
        Tools.until(lambda: batch.stats.done == 2)
        del outcomes
        assert len(list(scratch.glob("*.patch"))) == 2
    [patch] = scratch.glob("activecli-job-*")
    assert ("+second\n" in patch.read_text(), str(patch) in caplog.text) == (True, True)


def test_the_changes_of_a_worker_that_dies_are_found(host, agent_script, open_batch, caplog):
    agent_script.add(run("echo half > new"), hang())
    main = """
    with ProcessPoolExecutor(1) as pool, batch(executor=pool) as jobs:
        print(pool.submit(os.getpid).result(), flush=True)
        print([type(outcome.error).__name__ for outcome in jobs.map(['go'])], flush=True)
    """
    with host(main) as process:
        worker = int(process.stdout.readline())
        Tools.until(lambda: len(agent_script.requests) == 2, timeout=60)
        os.kill(worker, signal.SIGKILL)
        assert b"BrokenProcessPool" in process.stdout.readline()
    assert "half\n" in named_in(next_run(open_batch, caplog))


@pytest.mark.parametrize("folders", [1, 2])
def test_a_diff_outlasts_a_folder_that_takes_no_patch(open_batch, agent_script, scratch, caplog, folders):
    """The patch's name is taken, which fails its write as a full disk does, even for root."""
    places = scratch, Path(os.environ["ACTIVECLI_STATE_DIR"], "worktrees", os.uname().nodename)
    taken = " ".join(f"{place}/$(basename $PWD).patch" for place in places[:folders])
    agent_script.add(run(f"echo work > new; mkdir {taken}"), say("done"))
    with open_batch() as batch:
        outcomes = batch.map(["go"])
        outcome = next(outcomes)
        assert (outcome.ok, "+work\n" in outcome.diff) == (True, True)
        if folders == 1:
            assert ([path.read_text() for path in places[1].glob("*.patch")], outcome.kept) == ([outcome.diff], None)
        else:
            assert Path(outcome.kept, "new").read_text() == "work\n"


def test_a_git_that_hangs_does_not_hold_up_the_close(open_batch, agent_script, project, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(attempt, "_DIFF_PATIENCE", 0.0)
    shell(project, f"git config filter.x.clean 'touch {tmp_path}/hung; sleep 300'; echo 'a filter=x' > .gitattributes")
    agent_script.route("edit-it", run("echo work >> a"), say("done"))
    with open_batch() as batch:
        outcomes = batch.map(["edit-it", "idle"])
        assert next(outcomes).index == 1
        Tools.until((tmp_path / "hung").exists)
    assert "mine\nwork\n" in named_in(caplog.text)


def test_a_close_does_not_wait_for_a_worktree_that_cannot_be_made(open_batch, project, scratch, tmp_path):
    stuck = tmp_path / "stuck"
    shell(tmp_path, "git init -q stuck; rm -f stuck/.git/index; mkfifo stuck/.git/index")
    with open_batch() as batch:
        outcomes = batch.map([Job("go", working_dir=stuck), "idle"])
        assert next(outcomes).index == 1
        Tools.until(lambda: any("ls-files" in argv_of(child) for child in psutil.Process().children()))
    assert leavings(scratch) == []


def test_a_refused_start_of_git_keeps_its_errno(host):
    main = """
    import resource
    from activecli._batch.worktree import locate
    resource.setrlimit(resource.RLIMIT_NOFILE, (4, 4))
    try:
        locate(".")
    except ActiveCliError as error:
        print(error.errno, error)
    """
    with host(main) as process:
        assert process.stdout.read().decode().startswith(f"{errno.EMFILE} Cannot run git")


def test_without_git_the_error_says_so(open_batch, monkeypatch, tmp_path):
    with open_batch() as batch:
        monkeypatch.setenv("PATH", str(tmp_path))
        [outcome] = batch.map(["go"])
    assert (type(outcome.error), "git is not on PATH" in str(outcome.error)) == (WorktreeError, True)


def test_a_fork_at_any_start_of_git_hangs_neither_process(host):
    """Another thread forks whenever git is being started. The children live on, and one runs a batch of its own."""
    main = """
    import warnings
    warnings.simplefilter("ignore")
    end, hold = os.pipe()
    forkers, children, parent = [], [], os.getpid()

    def fork(own_batch):
        if pid := os.fork():
            return children.append(pid)
        os.close(hold)
        os.read(end, 1)
        os._exit(own_batch and not all(outcome.ok for outcome in batch().map(["child"])))

    def on_start(event, args):
        if event == "subprocess.Popen" and os.getpid() == parent and os.path.basename(args[0]) == "git":
            forkers.append(thread := threading.Thread(target=fork, args=["ls-files" in args[1] or "add" in args[1]]))
            thread.start()
            thread.join(0.05)

    sys.addaudithook(on_start)
    with batch() as jobs:
        done = [outcome.ok for outcome in jobs.map(["parent"])]
    for thread in forkers:
        thread.join()
    os.close(hold)
    print(done, {os.waitpid(pid, 0)[1] for pid in children})
    """
    with host(main) as process:
        assert process.communicate(timeout=60)[0] == b"[True] {0}\n"


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.thorough) for seed in range(1, 9))])
def test_a_journalled_batch_that_is_killed_at_random_loses_and_repeats_nothing(
    host, agent_script, open_batch, project, scratch, tmp_path, caplog, seed
):
    """Each run of a job writes a token of its own to its worktree, and then to a log that the test trusts.

    A run is killed at the nth thing that it does to a file or a process, and so at a moment that the seed decides.
    """
    jobs, chance, runs, journal = [f"job{n}" for n in range(6)], random.Random(seed), tmp_path / "runs", tmp_path / "j"
    runs.touch()

    def step(request):
        job = re.search(r"job\d", str(request.body))[0]
        work = f"token={job}-$(basename $PWD); echo $token >> a; echo $token >> {runs}"
        return say("done") if request.tool_results else run(work)

    def program(moment, number):
        return f"""
    import itertools
    steps = itertools.count()

    def on_step(event, args):
        acts = event.startswith(("os.", "subprocess.", "open")) and "activecli-job" in str(args)
        if acts and next(steps) == {moment}:
            os.kill(os.getpid(), {int(number)})

    sys.addaudithook(on_step)
    with batch(concurrency=2, warm=1, journal={str(journal)!r}) as jobs:
        for outcome in jobs.map([Job(name, id=name) for name in {jobs}], ordered={seed % 2 == 0}):
            print(json.dumps(outcome.to_dict()), flush=True)
    """

    def finished():
        lines = journal.read_bytes().split(b"\n")[1:-1] if journal.exists() else []
        return {record["id"]: record["diff"] for record in map(json.loads, lines) if record.get("ok")}

    agent_script.default = step
    kills, yielded = 0, []
    for number in signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, None:
        done, earlier = finished(), len(runs.read_text().split())
        with host(program(chance.randrange(700) if number else -1, number or 0)) as process:
            outcomes = [json.loads(line) for line in process.stdout if line.endswith(b"\n")]
            assert process.wait() in (0, -(number or 0))
        kills, yielded = kills + bool(process.returncode), yielded + outcomes
        assert [token for token in runs.read_text().split()[earlier:] if token[:4] in done] == []
    assert kills
    assert Counter(outcome["id"] for outcome in outcomes if outcome["ok"]) == Counter(jobs)
    assert all(outcome["diff"] == finished()[outcome["id"]] for outcome in yielded)
    assert all(re.findall(r"(?m)^[-+](\w+)", outcome["diff"]) == [outcome["id"]] for outcome in outcomes)
    found = named_in(next_run(open_batch, caplog)) + "".join(outcome["diff"] for outcome in outcomes)
    assert [token for token in runs.read_text().split() if f"{token}\n" not in found] == []
    assert (project / "a").read_text() == "one\nmine\n"
