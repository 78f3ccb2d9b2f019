"""`executor=`, on a process pool and on a Dask cluster. Each host is a program of its own, as pools leave helpers."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from activecli.testing import answer, hang, run, usage_limit
from tests.cli.test_cli import installed
from tests.support.agents import SLEEPER, sleeper_pid
from tests.support.leaks import is_running
from tests.support.twins import Tools

PRELUDE = """
import json, os, pathlib, time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from activecli import *

@dataclass
class Review:
    risk: int

def approve(event):
    pathlib.Path("worker.pid").write_text(str(os.getpid()))
    event.approve()

def review(executor, prompts):
    budget = BudgetTracker(max_usd=1)
    options = dict(executor=executor, budget=budget, journal="run.jsonl", on_permission=approve, concurrency=2)
    with Batch("claude", **options) as batch:
        outcomes = list(batch.map(prompts, output=Review, ordered=True))
    seen = [type(one.error).__name__ if one.error else one.result.output == Review(2) for one in outcomes]
    print(json.dumps([seen, budget.total_tokens]), flush=True)

if __name__ == "__main__":
"""


@pytest.fixture
def host(agent_script, project, tmp_path):
    agent_script.default = answer({"risk": 2})

    @contextmanager
    def start(main):
        (tmp_path / "host.py").write_text(PRELUDE + main)
        env = installed(tmp_path / "bin", agent_script.provider()) | {"TMPDIR": str(tmp_path)}
        argv = [sys.executable, tmp_path / "host.py"]
        with subprocess.Popen(argv, cwd=project, env=env, stdout=subprocess.PIPE) as process:
            try:
                yield lambda: json.loads(process.stdout.readline())
                assert process.wait(30) == 0
            finally:
                process.kill()

    return start


def kill_the_worker(project):
    """Once its agent runs a command, and it has reported the model call that asked for it. The command must go too."""
    sleeper = Tools.until(lambda: sleeper_pid(project), timeout=60)
    Tools.until(lambda: any(path.read_bytes() for path in project.parent.glob("activecli-job-*.usage")))
    os.kill(int((project / "worker.pid").read_text()), signal.SIGKILL)
    Tools.until(lambda: not is_running(sleeper))


def test_a_broken_process_pool_fails_its_jobs_and_a_rerun_finishes_them(host, agent_script, project):
    agent_script.route("victim", run(SLEEPER))
    main = """
    for _ in range(2):
        with ProcessPoolExecutor(1) as pool:
            review(pool, ["first"])
            review(pool, ["first", "victim"])
    """
    with host(main) as printed:
        assert printed() == [[True], 110]
        kill_the_worker(project)
        assert printed() == [[True, "BrokenProcessPool"], 220]
        assert [printed(), printed()] == [[[True], 220], [[True, True], 330]]
    assert len(agent_script.requests) == 3


def test_dask_runs_equal_jobs_apart_and_repeats_that_of_a_killed_worker(host, agent_script, project):
    agent_script.route("victim", run(SLEEPER))
    main = """
    from distributed import Client, LocalCluster
    options = dict(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        review(client.get_executor(), ["same", "same"])
        review(client.get_executor(), ["victim"])
    """
    with host(main) as printed:
        assert printed() == [[True, True], 220]
        kill_the_worker(project)
        assert printed() == [[True], 330]
    assert ["victim" in request.transcript for request in agent_script.requests] == [False, False, True, True]


def test_leaving_the_block_interrupts_a_job_on_a_worker(host, agent_script, project, tmp_path):
    agent_script.route("endless", run("touch begun"), hang())
    main = """
    with ProcessPoolExecutor(2) as pool:
        with Batch("claude", executor=pool, on_permission=approve, journal="run.jsonl") as batch:
            outcomes = batch.map(["endless", "quick"])
            next(outcomes)
            while not os.path.exists("begun"):
                time.sleep(0.01)
    """
    with host(main):
        pass
    last = json.loads((project / "run.jsonl").read_bytes().splitlines()[-1])
    assert (last["message"], last["error"]["type"]) == ("endless", "ClosedError")
    assert not list(tmp_path.glob("activecli-stop-*"))


def test_ctrl_c_that_also_reaches_a_pools_workers_is_a_clean_stop(host, agent_script, capfd):
    agent_script.add(hang())
    main = """
    import signal
    os.setpgid(0, 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    print(os.getpid(), flush=True)
    with ProcessPoolExecutor(1) as pool:
        try:
            with Batch("claude", executor=pool, concurrency=1) as batch:
                list(batch.map(["a", "b"]))
        except KeyboardInterrupt:
            print(json.dumps([batch.stats.done, batch.stats.failed, batch.stats.running]), flush=True)
"""
    with host(main) as read:
        group = read()
        Tools.until(lambda: agent_script.requests)
        os.killpg(group, signal.SIGINT)
        assert read() == [0, 0, 0]
    assert "Traceback" not in capfd.readouterr().err


def test_a_process_pool_hears_of_a_limit(host, agent_script):
    agent_script.add(usage_limit())
    main = """
    with ProcessPoolExecutor(1) as pool:
        with Batch("claude", model="first", fallback=[("claude", "second")], executor=pool, concurrency=1) as batch:
            print(json.dumps([one.result.model for one in batch.map(["a", "b"], output=Review)]), flush=True)
"""
    with host(main) as read:
        assert read() == ["second"] * 2
    assert [request.model for request in agent_script.requests].count("first") == 1
