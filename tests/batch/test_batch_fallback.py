"""Batches with `fallback=` and `checkpoints=`. Each fallback is the stand-in with a model of its own, unless named."""

import json
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import Executor, Future
from functools import partial
from pickle import dumps, loads

import pytest

from activecli import (
    Batch,
    BudgetTracker,
    Codex,
    Job,
    ProviderChangedEvent,
    RateLimitError,
    RetryPolicy,
    TurnFailedError,
    UnsupportedError,
)
from activecli._batch import routes
from activecli._batch.journal import Journal
from activecli.testing import edit, fail, rate_limit, run, say, usage_limit
from tests.support import FIXTURES
from tests.support.twins import Tools


class Elsewhere(Executor):
    """Shares no object with its caller, as a worker on another machine does not."""

    def submit(self, call, /, *args):
        future, copies = Future(), [loads(dumps(one)) for one in args]
        threading.Thread(target=lambda: future.set_result(loads(dumps(call(*copies))))).start()
        return future


@pytest.fixture(params=["warm", "executor"])
def place(request):
    return {"warm": 2} if request.param == "warm" else {"executor": Elsewhere()}


@pytest.fixture
def open_batch(agent_script, project):
    provider = agent_script.provider()

    def make(*models, **options):
        fallback = ((provider, model) if isinstance(model, str) else model for model in models)
        return Batch(provider, working_dir=project, model="first", concurrency=1, fallback=fallback, **options)

    return make


@pytest.fixture
def asked(agent_script):
    return lambda: [request.model for request in agent_script.requests]


@pytest.fixture
def later(monkeypatch):
    """Moves the clock by which a batch judges limits."""

    class Clock:
        ahead = 0

        def time(self):
            return time.time() + self.ahead

    monkeypatch.setattr(routes, "time", clock := Clock())
    return partial(setattr, clock, "ahead")


def answers(batch, count):
    return [outcome.unwrap().model for outcome in batch.map(["go"] * count, ordered=True)]


@pytest.mark.parametrize(("limit", "lasts"), [(usage_limit(9000), 9000), (fail(429), 600)], ids=["known", "unknown"])
def test_later_jobs_go_straight_to_the_fallback_and_return(
    open_batch, agent_script, asked, later, place, limit, lasts, caplog
):
    agent_script.add(limit)
    with open_batch("second", rate_limit=RetryPolicy(initial_backoff=600, max_backoff=600), **place) as batch:
        assert answers(batch, 3) == ["second"] * 3
        later(lasts + 120)
        assert answers(batch, 1) == ["first"]
    assert asked() == ["first", "second", "second", "second", "first"]
    assert caplog.text.count("so jobs go straight to claude (second)") == 1
    assert "pauses" not in caplog.text


def test_a_job_that_is_warm_on_the_fallback_returns_too(open_batch, agent_script, asked, later):
    def reset(_):
        Tools.until(lambda: len(pids) == 3)
        later(10_000)
        return say("ok")

    pids = []
    second = agent_script.provider().replace(on_spawn=lambda pid, _: pids.append(pid)), "second"
    agent_script.add(usage_limit(9000), say("ok"), reset)
    with open_batch(second, warm=1) as batch:
        assert answers(batch, 1) + answers(batch, 2) == ["second", "second", "first"]


def test_a_job_that_goes_straight_has_the_rest_of_the_chain(open_batch, agent_script, asked, place, tmp_path):
    agent_script.add(usage_limit(), fail(401), say("1"), fail(401), usage_limit(), say("2"))
    with open_batch(Codex(tmp_path / "missing"), "locked", "third", "fourth", **place) as batch:
        assert answers(batch, 2) == ["third", "fourth"]
    assert asked() == ["first", "locked", "third", "locked", "third", "fourth"]


def test_with_none_left_the_batch_stops_with_the_earliest_reset(open_batch, agent_script, asked, place):
    agent_script.add(usage_limit(3600), say("ok"), usage_limit(90_000))
    with open_batch("second", **place) as batch, pytest.raises(RateLimitError) as caught:
        list(batch.map(["go"] * 5))
    assert (asked(), batch.stats.done, batch.stats.failed) == (["first", "second", "second"], 1, 1)
    assert caught.value.resets_at.timestamp() == pytest.approx(time.time() + 3600, abs=300)


def test_a_passing_trouble_of_the_fallback_does_not_stop_the_batch(open_batch, agent_script, asked, place):
    agent_script.route("heron", usage_limit(), fail(429), say("1"))
    agent_script.route("osprey", fail(500))
    agent_script.route("wren", say("3"))
    with open_batch("second", rate_limit=RetryPolicy(initial_backoff=0.01), **place) as batch:
        first, second, third = batch.map(["heron", "osprey", "wren"], ordered=True)
    assert (first.unwrap().text, type(second.error), third.unwrap().text) == ("1", TurnFailedError, "3")
    assert asked() == ["first"] + ["second"] * 4


def test_a_job_that_used_a_tool_before_it_fell_back_is_not_repeated(open_batch, agent_script, asked):
    agent_script.add(run("ls"), fail(429), fail(429))
    with open_batch("second", rate_limit=RetryPolicy(initial_backoff=0.01)) as batch:
        [outcome] = batch.map(["go"])
    assert (type(outcome.error), asked()) == (RateLimitError, ["first", "first", "second"])


def test_a_job_with_its_own_provider_has_its_own_limit(open_batch, agent_script, asked):
    other = agent_script.provider().replace(kill_grace=7)
    agent_script.add(usage_limit(), say("ok"), say("ok"), say("ok"), usage_limit())
    own = Job("go", provider=other, model="own")
    with open_batch("second") as batch, pytest.raises(RateLimitError):
        list(batch.map([own, "go", own, Job("go", model="second")]))
    assert asked() == ["own", "second", "first", "second", "second"]


def test_another_account_keeps_the_model_when_a_job_goes_straight_to_it(open_batch, agent_script, asked):
    pids, events = [], []
    agent_script.add(usage_limit())
    other = agent_script.provider().replace(on_spawn=lambda pid, _: pids.append(pid))
    with open_batch(other, warm=0, on_event=events.append) as batch:
        assert answers(batch, 2) == ["first"] * 2
    assert (len(pids), len(asked()), sum(isinstance(event, ProviderChangedEvent) for event in events)) == (2, 3, 1)


def test_a_limit_that_the_cli_retries_does_not_slow_a_batch_with_a_fallback(claude, agent_script, project, caplog):
    agent_script.default = lambda request: say("ok") if "haiku" in request.model else rate_limit(1)
    provider = claude.replace(env={**claude.env, "CLAUDE_CODE_MAX_RETRIES": "1"})
    with Batch(provider, working_dir=project, fallback=[(claude, "haiku")]) as batch:
        assert "haiku" in answers(batch, 1)[0]
    assert "pauses" not in caplog.text


def test_each_model_is_priced_as_itself_and_a_replay_says_who_answered(agent_script, real_cli, project, place):
    codex = agent_script.provider(Codex(binary=real_cli("codex"), kill_grace=10))
    prices = {"gpt-6-sol": 0.001, "other": 0.1}
    budget = BudgetTracker(max_usd=100, price=lambda model, usage: prices[model] * usage.total_tokens)
    agent_script.add(run("ls"), usage_limit())
    open_batch = partial(Batch, codex, working_dir=project, model="gpt-6-sol", journal=project.parent / "run.jsonl")
    with open_batch(fallback=[(codex, "other")], budget=budget, concurrency=1, **place) as batch:
        ran = list(batch.map(["go"] * 2, ordered=True))
    assert [one.cost_usd for one in ran] == [one.result.cost_usd for one in ran] == pytest.approx([11.11, 11])
    assert budget.total_usd == pytest.approx(22.11)
    with open_batch() as batch:
        again = list(batch.map(["go"] * 2, ordered=True))
    assert [(one.replayed, one.to_row()["model"]) for one in again] == [(True, "other")] * 2


def test_the_fallbacks_are_checked_at_once():
    with pytest.raises(UnsupportedError, match="gemini does not support the mode auto"):
        Batch("claude", permissions="auto", fallback=["gemini"])
    with pytest.raises(UnsupportedError, match="codex reports no cost"):
        Batch("claude", budget=BudgetTracker(max_usd=1), fallback=iter(["codex"]))
    with pytest.raises(TypeError, match="a list of providers"):
        Batch("claude", fallback="codex")


@pytest.fixture
def repository(project):
    (project / "a.txt").write_text("old\n")
    for arguments in ["init"], ["add", "."], ["-c", "user.name=A", "-c", "user.email=a@b.c", "commit", "-m", "First"]:
        subprocess.run(["git", *arguments], cwd=project, check=True, capture_output=True)
    return project


@pytest.mark.skipif(sys.platform == "win32", reason="uses a POSIX shell")
def test_a_fallback_stays_in_the_worktree(open_batch, agent_script, repository, monkeypatch):
    provider = agent_script.provider().replace(clear_env=False)
    monkeypatch.setenv("GIT_DIR", str(repository / ".git"))
    agent_script.add(usage_limit(), *[run("echo ${GIT_DIR:-unset} > a.txt"), say("ok")] * 2)
    with open_batch((provider, "second"), worktree=True, on_permission=lambda event: event.approve()) as batch:
        assert ["+unset" in outcome.diff for outcome in batch.map(["go"] * 2)] == [True] * 2


def test_checkpoints_are_refused_in_a_shared_folder(open_batch):
    with pytest.raises(ValueError, match="needs worktree=True"):
        open_batch(checkpoints=True)


@pytest.mark.skipif(sys.platform == "win32", reason="uses a POSIX shell")
def test_each_job_has_its_own_changes_also_on_replay(agent_script, repository):
    def outcomes(**options):
        agent_script.route("edit", edit("a.txt", "old", "new"), say("ok"))
        agent_script.route("shell", run(r"printf 'caf\351\n' > b.txt"), say("ok"))
        options |= {"journal": repository / "run.jsonl", "on_permission": lambda event: event.approve()}
        with Batch(agent_script.provider(), working_dir=repository, worktree=True, **options) as batch:
            return list(batch.map(["edit", "shell"], ordered=True)), batch.stats

    assert [one.result.changes for one in outcomes()[0]] == [None, None]
    ran, stats = outcomes(checkpoints=True)
    assert stats.changes == {"checkpoints": 2}
    assert [[(change.path, change.diff) for change in one.result.changes] for one in ran] == [
        [("a.txt", ran[0].diff)],
        [("b.txt", ran[1].diff)],
    ]
    again, stats = outcomes(checkpoints=True)
    assert (stats.replayed, [one.result.changes for one in again]) == (2, [one.result.changes for one in ran])
    assert again[0].result.tool_calls[-1].diff == ran[0].result.tool_calls[-1].diff is not None


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_result_from_before_changes_has_none(version, tmp_path):
    path = shutil.copy(FIXTURES / f"formats/journal-{version}.jsonl", tmp_path / "run.jsonl")
    lines = [line for line in map(json.loads, path.read_text().splitlines()[1:]) if line.get("result")]
    journal = Journal(str(path))
    records = [journal.version_1(line["key"]) or next(journal.successes(line["key"])) for line in lines]
    journal.close()
    assert not any("changes" in line["result"] for line in lines)
    assert {record.result.changes for record in records} == {None}
