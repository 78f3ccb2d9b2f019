"""What stops or slows a batch, and what each job may set for itself."""

import asyncio
import time
from dataclasses import dataclass
from functools import partial

import pytest

from activecli import (
    AsyncBatch,
    AttachmentError,
    AuthError,
    Batch,
    BudgetExceededError,
    BudgetTracker,
    Codex,
    Job,
    RateLimitError,
    RetryPolicy,
    UnsupportedError,
    WorkingDirError,
)
from activecli._batch.gate import Gate, Ticket
from activecli.testing import answer, fail, hang, run, say, tool
from tests.support.leaks import is_running
from tests.support.twins import Tools

REPLY_USD = 0.00045


@pytest.fixture
def open_batch(agent_script, project):
    return partial(Batch, agent_script.provider(), working_dir=project)


def test_a_spent_budget_raises_after_what_it_paid_for(open_batch, agent_script):
    budget, texts = BudgetTracker(max_usd=2 * REPLY_USD), []
    with open_batch(concurrency=1, budget=budget) as batch, pytest.raises(BudgetExceededError):
        for outcome in batch.map(["go"] * 50, ordered=True):
            texts.append(outcome.result.text)
    assert (texts, len(agent_script.requests)) == (["ok", "ok"], 2)
    assert budget.total_usd == batch.stats.cost_usd == pytest.approx(2 * REPLY_USD)


def test_a_refused_login_stops_the_batch(open_batch, agent_script):
    agent_script.default = fail(401)
    with open_batch(concurrency=1, warm=0) as batch, pytest.raises(AuthError):
        list(batch.map(["go"] * 50))
    assert len(agent_script.requests) == 1


def test_a_rate_limit_pauses_every_job_and_repeats_only_one_that_did_nothing(open_batch, agent_script):
    times = []
    agent_script.add(
        *[lambda _, s=s: times.append(time.monotonic()) or s for s in (fail(429), run("ls"), fail(429), say("ok"))]
    )
    with open_batch(concurrency=1, rate_limit=RetryPolicy(initial_backoff=0.5), permissions="auto-edit") as batch:
        first, second = batch.map(["first", "second"], ordered=True)
    assert (type(second.error), first.unwrap().text) == (RateLimitError, "ok")
    assert ["first" in request.transcript for request in agent_script.requests] == [True, False, False, True]
    assert min(times[1] - times[0], times[3] - times[2]) >= 0.5


def test_a_rate_limit_halves_the_places_once_and_successes_win_them_back():
    gate, tickets = Gate(8, RetryPolicy()), [Ticket() for _ in range(20)]
    for ticket in tickets:
        gate.join(ticket)
    sent = time.monotonic()
    for ticket in tickets[:8]:
        gate.slow_down(sent)
        gate.leave(ticket)
    assert [ticket.granted for ticket in tickets[8:14]] == [True] * 4 + [False] * 2
    for _ in range(9):
        gate.speed_up(time.monotonic() + 1)
    assert sum(ticket.granted for ticket in tickets) == 8


def test_a_job_has_its_own_settings_and_its_own_mistakes(open_batch, agent_script, project):
    (project / "sub").mkdir()
    (project / "notes.txt").touch()
    agent_script.add(tool("where"), run("pwd"), say("done"))

    def where() -> str:
        return Job.current().id

    jobs = [
        Job("go", id="mine", working_dir="sub", model="haiku", attachments=[project / "notes.txt"], provider="claude"),
        Job("go", working_dir="nowhere"),
        Job("go", attachments=["missing.png"]),
        Job("go", provider=Codex(project / "never-run")),
        " ",
    ]
    with open_batch(tools=iter([where]), budget=BudgetTracker(max_usd=1), on_permission=lambda e: e.approve()) as batch:
        good, *bad = batch.map(jobs, ordered=True)
    assert [call.output.strip() for call in good.unwrap().tool_calls] == ["mine", str(project / "sub")]
    assert "haiku" in agent_script.requests[0].model
    assert "notes.txt" in agent_script.requests[0].text
    assert [type(one.error) for one in bad] == [WorkingDirError, AttachmentError, UnsupportedError, ValueError]
    assert (bad[0].to_dict()["error"]["type"], Job.current()) == ("WorkingDirError", None)


def test_bad_input_is_raised_after_the_jobs_before_it(open_batch):
    with open_batch() as batch:
        outcomes = batch.map(["go", 7, "never"])
        assert next(outcomes).ok
        with pytest.raises(TypeError, match="index 1"):
            next(outcomes)
        with pytest.raises(TypeError, match="jobs"):
            batch.map("one prompt")
        with pytest.raises(TypeError, match="output"):
            batch.map(["go"], output="json")


@pytest.mark.parametrize(
    ("name", "value"),
    [("concurrency", 0), ("warm", -1), ("resume", "id"), ("executor", 4), ("journal", 1), ("concurency", 2)],
)
def test_a_wrong_option_is_refused_by_name(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        Batch("claude", **{name: value})


@pytest.mark.parametrize("way", ["drop", "cancel", "end the loop"])
def test_no_agent_outlives_its_reader(way, agent_script, project):
    agent_script.add(say("ok"), hang())
    pids = []
    provider = agent_script.provider().replace(on_spawn=lambda pid, _: pids.append(pid))

    async def main():
        batch = AsyncBatch(provider, working_dir=project, concurrency=1)
        outcomes = batch.map(["quick", "endless"])
        await anext(outcomes)
        while len(agent_script.requests) < 2:
            await asyncio.sleep(0.01)
        if way == "end the loop":
            return outcomes
        if way == "cancel":
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0.01), batch:
                    await anext(outcomes)
            assert not any(map(is_running, pids))
        else:
            del outcomes
            while any(map(is_running, pids)):
                await asyncio.sleep(0.01)

    asyncio.run(main())
    assert Tools.until(lambda: len(pids) == 2 and not any(map(is_running, pids)))


def test_progress_shows_the_counts_and_the_spend(open_batch, capsys):
    with open_batch(progress=True) as batch:
        list(batch.map(["go", ""]))
    drawn = capsys.readouterr().err
    assert "1 running" in drawn
    assert "2/2" in drawn.split("\r")[-1]
    assert f"1 done, 1 failed, ${REPLY_USD:.4f} spent" in drawn.split("\r")[-1]


@dataclass
class Review:
    risk: int


def test_a_warm_claude_takes_a_typed_job_and_its_own_retry_slows_the_batch(claude, agent_script, project, caplog):
    agent_script.add(fail(429))
    agent_script.default = answer({"risk": 1})
    pids = []
    provider = claude.replace(
        env={**claude.env, "CLAUDE_CODE_MAX_RETRIES": "2"}, on_spawn=lambda pid, _: pids.append(pid)
    )
    with Batch(provider, working_dir=project, concurrency=1, rate_limit=RetryPolicy(initial_backoff=0.1)) as batch:
        first, second = (outcome.unwrap() for outcome in batch.map(["heron", "osprey"], output=Review, ordered=True))
    assert (first.output, second.output, len(pids)) == (Review(1), Review(1), 2)
    assert "heron" not in agent_script.requests[-1].transcript
    assert "a rate limit was hit" in caplog.text
