"""The journal: kills, torn lines, the lock, earlier spend, and the stored format."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import partial

import pytest

from activecli import Batch, BudgetExceededError, BudgetTracker, Job, JournalError
from activecli._batch.journal import Journal
from activecli.testing import answer, hang, say
from tests.cli.test_cli import installed
from tests.support import FIXTURES
from tests.support.twins import Tools

STORED = FIXTURES / "formats/journal-1.jsonl"
STORED_JOBS = ["Review a.py", "Review a.py", Job("Review b.py", id="b"), "Review c.py"]
REPLY_USD = 0.00045


@dataclass
class Review:
    risk: int


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


@pytest.fixture
def open_batch(agent_script, project, path):
    return partial(Batch, agent_script.provider(), working_dir=project, journal=path)


def test_after_a_kill_only_unfinished_jobs_run_and_their_spend_counts(open_batch, agent_script, project, path):
    agent_script.add(say("one"), say("two"), hang(), say("three"))
    program = (
        "import activecli, sys; list(activecli.Batch('claude', concurrency=1, journal=sys.argv[1]).map(['go'] * 3))"
    )
    env = installed(path.with_name("bin"), agent_script.provider())
    with subprocess.Popen([sys.executable, "-c", program, path], cwd=project, env=env) as host:
        try:
            Tools.until(lambda: len(agent_script.requests) == 3 and path.read_bytes().count(b"\n") == 3)
            with pytest.raises(JournalError, match="Another batch"), open_batch():
                pass
        finally:
            host.kill()
    with path.open("ab") as file:
        file.write(b'{"key":"torn')
    budget = BudgetTracker(max_usd=1)
    for replayed in [True, True, False], [True, True, True]:  # the same tracker must not count the journal twice
        with open_batch(budget=budget) as batch:
            outcomes = list(batch.map(["go"] * 3, ordered=True))
        assert [outcome.result.text for outcome in outcomes] == ["one", "two", "three"]
        assert [outcome.replayed for outcome in outcomes] == replayed
        assert (budget.total_usd, budget.total_tokens) == (pytest.approx(3 * REPLY_USD), 330)
    assert len([json.loads(line) for line in path.read_bytes().splitlines()]) == len(agent_script.requests) == 4


def test_a_journal_that_is_cut_at_any_byte_keeps_its_whole_records(path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)  # thousands of them
    whole = STORED.read_bytes()
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        journal = Journal(str(path))
        journal.add("next", {"ok": False})
        journal.close()
        records = [json.loads(line) for line in path.read_bytes().splitlines()[1:]]
        assert records[:-1] == [json.loads(line) for line in whole[: size + 1].split(b"\n")[1:-1]]
        assert records[-1]["key"] == "next"


def test_version_1_is_replayed_and_its_failure_is_run_again(open_batch, agent_script, path):
    shutil.copy(STORED, path)
    with open_batch(budget=BudgetTracker(max_usd=3 * REPLY_USD)) as batch, pytest.raises(BudgetExceededError):
        list(batch.map(STORED_JOBS, output=Review))
    agent_script.add(answer({"risk": 9}))
    with open_batch() as batch:
        outcomes = list(batch.map(STORED_JOBS, output=Review, ordered=True))
    assert [(one.replayed, one.result.output.risk) for one in outcomes] == [(True, 1), (True, 2), (True, 3), (False, 9)]
    assert len(agent_script.requests) == 1


def test_another_model_or_type_is_another_job_and_an_id_is_used_once(open_batch, agent_script, path):
    shutil.copy(STORED, path)
    agent_script.default = answer({"other": 1})
    schema = {"type": "object", "required": ["other"]}
    with open_batch() as batch:
        assert not next(batch.map([Job("Review a.py", model="haiku")])).replayed
        outcomes = batch.map([Job("Review b.py", id="b")] * 2, output=schema)
        assert next(outcomes).result.output == {"other": 1}
        with pytest.raises(ValueError, match="repeats the id 'b'"):
            next(outcomes)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"my only prompt", "not a journal"),
        (b'{"message": "a prompt"}\n', "not a journal"),
        (b'{"format":"activecli.journal","version":1}\r{"key":"a","ok":false}\r', "not a journal"),
        (b'{"format":"activecli.journal","version":2}\r{"key":"a","ok":false}\r', "end in CR"),
        (b'{"format":"activecli.journal","version":"2"}\n', "version is not a number"),
        (b'{"format":"activecli.journal","version":2}\n{"key":"a"}\n', "Line 2.*field `ok`"),
        (b'{"format":"activecli.journal","version":3}\n', "version 3"),
        (b'{"format":"activecli.journal","version":1}\n{"key"\n{"key":"a","ok":false}\n', "Line 2"),
    ],
)
def test_a_file_that_cannot_be_read_is_left_as_it_is(open_batch, path, content, cause):
    path.write_bytes(content)
    with pytest.raises(JournalError, match=cause), open_batch():
        pass
    assert path.read_bytes() == content
