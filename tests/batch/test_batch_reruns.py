"""A rerun with a journal: which jobs run again, what the batch says of them, and what a replayed answer is."""

import json
import logging
import shutil
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import pydantic
import pytest
from typing_extensions import TypedDict

from activecli import Attachment, Batch, BudgetExceededError, BudgetTracker, Job, RetryPolicy
from activecli._batch.journal import Journal
from activecli._batch.stored_answers import from_validated
from activecli._providers import resolve
from activecli._typed.output import Output
from activecli.results import Result, _plain
from activecli.testing import answer, hang, run, say, write
from tests.cli.test_cli import installed
from tests.support import FIXTURES
from tests.support.fakes import do
from tests.support.twins import Tools

VERSION_1 = FIXTURES / "formats/journal-1.jsonl"
VERSION_2 = FIXTURES / "formats/journal-2.jsonl"


@dataclass
class Percent:
    risk: float

    def __post_init__(self):
        self.risk *= 100


@pytest.fixture
def path(project):
    return project / "run.jsonl"


@pytest.fixture
def rerun(agent_script, project, path):
    """Runs jobs one by one in a new batch. The function's `stats` are those of the last."""

    def outcomes(jobs, output=None, provider=None, **options):
        options = {"working_dir": project, "journal": path, "concurrency": 1, **options}
        with Batch(provider or agent_script.provider(), **options) as batch:
            ended = list(batch.map(jobs, output=output, ordered=True))
        outcomes.stats = batch.stats
        assert [one.error for one in ended] == [None] * len(ended)
        return ended

    return outcomes


def replayed(outcomes):
    return [one.replayed for one in outcomes]


def test_changed_jobs_run_again_and_the_batch_says_why(rerun, agent_script, project, caplog):
    (notes := project / "notes.md").write_text("A")
    agent_script.add(*(say(str(number)) for number in range(7)))
    caplog.set_level(logging.INFO, "activecli")

    def texts(message, **options):
        return [one.result.text for one in rerun([Job(message, id="a"), Job("read", attachments=[notes])], **options)]

    assert texts("A") == ["0", "1"]
    notes.write_text("B")
    assert texts("B") == ["2", "3"]
    assert str(rerun.stats).endswith("spent, 2 changed and ran again (attachments: 1, message: 1)")
    assert "job 1 ran again, as this differs from the journal: attachments" in caplog.messages
    notes.write_text("A")
    assert (texts("A", timeout=99), rerun.stats.changed) == (["0", "1"], 0)
    notes.write_text("B")
    assert texts("B", permissions="plan") == ["4", "5"]
    assert (rerun.stats.changed, rerun.stats.changes) == (2, {"permissions": 2})
    assert [one.levelname for one in caplog.records if "permissions" in one.message] == ["WARNING", "INFO"]
    jobs = ["new", Job("read", attachments=[notes])]
    assert (replayed(rerun(jobs, permissions="plan")), rerun.stats.changed) == ([False, True], 0)


@pytest.mark.parametrize("warm", [0, 2])
def test_jobs_that_edit_the_attachment_that_they_share_have_not_changed(rerun, agent_script, project, warm):
    (notes := project / "notes.md").write_text("A")
    (draft := project / "draft.md").write_text("A")
    agent_script.route("first", write("notes.md", "B"), say("ok"))
    agent_script.route("second", run("echo C >> notes.md"), say("ok"))
    agent_script.route("third", run("rm draft.md"), say("ok"))
    jobs = [Job("first", attachments=[notes]), Job("second", attachments=[notes]), Job("third", attachments=[draft])]
    options = {"on_permission": lambda event: event.approve(), "warm": warm}
    rerun(jobs, **options)
    assert (notes.read_text(), draft.exists()) == ("BC\n", False)
    assert replayed(rerun(jobs, **options)) == [True] * 3
    notes.write_text("the user's")
    assert replayed(rerun(jobs, **options)) == [False, False, True]


def test_a_job_that_only_reads_runs_again_if_a_later_job_edits_its_attachment(rerun, agent_script, project):
    (notes := project / "notes.md").write_text("A")
    agent_script.route("edit it", write("notes.md", "B"), say("ok"))
    jobs = [Job(message, attachments=[notes]) for message in ("read before", "edit it", "read after")]
    runs = [replayed(rerun(jobs, permissions="auto-edit", warm=2)) for _ in range(3)]
    assert runs[1:] == [[False, True, True], [True, True, True]]


@pytest.mark.parametrize("saved", [lambda data: b"\xef\xbb\xbf" + data, lambda data: data.replace(b"\n", b"\r\n\r\n")])
def test_a_journal_that_an_editor_has_saved_is_upgraded_and_replayed(rerun, path, saved):
    path.write_bytes(saved(VERSION_1.read_bytes()))
    for _ in range(2):
        assert replayed(rerun(["Review a.py", Job("Review b.py", id="b")], {"type": "object"})) == [True, True]
    assert json.loads(path.read_bytes().splitlines()[0])["version"] == 2


@pytest.mark.parametrize("inherited", [False, True])
def test_a_scripts_answers_and_spending_are_not_a_real_runs(rerun, agent_script, path, monkeypatch, inherited):
    scripted = agent_script.provider()
    real = scripted.replace(env={**scripted.env, "ACTIVECLI_SCRIPTED": None})
    if inherited:  # as by a program that a test starts with the provider's environment
        for name, value in scripted.env.items():
            monkeypatch.setenv(name, value)
        scripted = scripted.replace(env={}, clear_env=False)

    def texts(provider, **options):
        return [
            (one.result.text, one.replayed) for one in rerun(["go", Job("go on", id="b")], None, provider, **options)
        ]

    agent_script.default = say("made up")
    assert [texts(scripted), texts(scripted)] == [[("made up", False)] * 2, [("made up", True)] * 2]
    killed = Journal(str(path), scripted=True)
    killed.spend(5.0, 1000)
    killed.close()
    agent_script.default, budget = say("real"), BudgetTracker(max_usd=1)
    assert texts(real, budget=budget) == [("real", False)] * 2
    assert (rerun.stats.changes, rerun.stats.tokens, budget.total_tokens) == ({"scripted": 2}, 220, 220)
    assert texts(real) == [("real", True)] * 2


def test_an_edit_by_someone_else_during_a_job_is_a_change(rerun, agent_script, project):
    (folder := project / "docs").mkdir()
    jobs = [Job("read", attachments=[folder])]
    agent_script.add(lambda _: (folder / "new.md").touch() or write("other.md", "x"))
    rerun(jobs, permissions="auto-edit")
    assert replayed(rerun(jobs, permissions="auto-edit")) == [False]
    (folder / "new.md").unlink()  # The first answer may be about either state of the folder.
    assert replayed(rerun(jobs, permissions="auto-edit")) == [False]


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_replayed_answer_equals_the_first(rerun, agent_script, elsewhere):
    @dataclass
    class Stamped:
        score: Percent
        stamp: str = field(default_factory=lambda: uuid.uuid4().hex)

    agent_script.add(answer([{"risk": 2.5}]), answer({"score": {"risk": 2.5}}))
    with ThreadPoolExecutor(1) as pool:
        for kind in list[Percent], Stamped:
            [first], [again] = (rerun(["rate"], kind, executor=pool if elsewhere else None) for _ in range(2))
            value = again.result.output
            assert (again.replayed, value) == (True, first.result.output)
            assert (value.score if kind is Stamped else value[0]).risk == 250


class Verdict(pydantic.BaseModel):
    id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)
    score: float
    tags: Annotated[str, pydantic.AfterValidator(lambda tags: tags.split(","))]
    why: str = pydantic.Field(exclude=True)

    @pydantic.field_serializer("score", "tags")
    def shown(self, value):
        return value if isinstance(value, list) else round(value * 100)


VERDICT = {"score": 0.257, "tags": "a,b", "why": "because"}


def test_a_replay_takes_from_the_first_value_only_what_the_answer_did_not_give(rerun, fake):
    clock, factor = [1], [100]

    class Hidden(pydantic.BaseModel, frozen=True):
        at: int = pydantic.Field(default_factory=lambda: clock[0], exclude=True)
        name: Annotated[str, pydantic.AfterValidator(lambda name: name + uuid.uuid4().hex)]

    class Timed(msgspec.Struct, frozen=True, rename="camel"):
        made_at: int = msgspec.field(default_factory=lambda: clock[0])

    @dataclass
    class Report:
        verdicts: list[Verdict]
        hidden: pydantic.RootModel[list[Hidden]]
        timed: dict[int, Timed]
        risk: float
        days: list[date] = field(default_factory=lambda: [date(2020, 1, clock[0])] * clock[0])

        def __post_init__(self):
            self.risk *= factor[0]

    given = {"verdicts": [VERDICT], "hidden": [{"name": "a"}], "timed": {"1": {}}, "risk": 2}
    fake.turn(do.say("Done."), do.result(structured_output={"value": [given]}))
    [first] = rerun(["rate"], list[Report], fake.provider())
    clock[0] = 2
    [again] = rerun(["rate"], list[Report], fake.provider())
    assert (again.replayed, again.result.output) == (True, first.result.output)
    factor[0] = 10
    assert rerun(["rate"], list[Report], fake.provider())[0].result.output[0].risk == 20


def test_an_answer_whose_parts_link_back_to_it_is_replayed(rerun, fake):
    class Node(pydantic.BaseModel):
        children: "list[Node]" = []
        parent: "Node | None" = pydantic.Field(None, exclude=True)

        def model_post_init(self, _):
            for child in self.children:
                child.parent = self

    fake.turn(do.say("Done."), do.result(structured_output={"children": [{}]}))
    [_], [again] = (rerun(["draw"], Node, fake.provider()) for _ in range(2))
    assert again.replayed
    assert again.result.output.children[0].parent is again.result.output


def test_a_replay_warns_if_what_was_taken_for_a_key_differs(rerun, fake, path, caplog):
    def warnings(token):
        caplog.clear()
        servers = {"docs": {"command": "docs", "args": ["--page-token", token]}}
        return replayed(rerun(["a", "b"], provider=fake.provider(), mcp_servers=servers)), caplog.messages

    assert [warnings("hunter2"), warnings("hunter2")] == [([False] * 2, []), ([True] * 2, [])]
    flags, [warning] = warnings("hunter3")
    assert flags == [True] * 2
    assert "differs from the journal in: mcp_servers" in warning
    assert "hunter" not in warning + path.read_text()


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["claude", "codex", "gemini", "opencode"])
def test_each_cli_replays_its_answer_and_its_own_edit(rerun, name, real_cli, agent_script, project):
    provider = agent_script.provider(resolve(name).replace(binary=real_cli(name)))
    (notes := project / "notes.md").write_text("A")
    agent_script.add(write("notes.md", "B\n"), answer({"risk": 2.5}))
    options = {"provider": provider, "on_permission": lambda event: event.approve()}
    outcomes = [rerun([Job("rate", attachments=[notes])], Percent, **options)[0] for _ in range(2)]
    assert [(one.replayed, one.result.output.risk) for one in outcomes] == [(False, 250), (True, 250)]
    assert notes.read_text() == "B\n"


def lookup(word: str):
    """Look a word up."""


def run_stored_jobs(rerun, provider):
    """The jobs of the fixture of version 2. They set many parts, so that no digest can change unnoticed."""
    jobs = ["Rate a.py", Job("Rate b.py", id="b", model="haiku", attachments=[Attachment(b"b", "text/plain", "b.py")])]
    options = {"permissions": "dont-ask", "allow": ["ls *"], "instructions": "Be brief.", "tools": [lookup]}
    provider = provider.replace(effort="low", env={**provider.env, "ANTHROPIC_MODEL": "sonnet"})
    return rerun(jobs, Percent, provider, working_dir="/", trust_project=False, on_plan=print, **options)


def test_version_2_is_replayed(rerun, agent_script, path):
    shutil.copy(VERSION_2, path)
    outcomes = run_stored_jobs(rerun, agent_script.provider())
    assert [(one.replayed, one.result.output.risk) for one in outcomes] == [(True, 250), (True, 50)]
    assert path.read_bytes() == VERSION_2.read_bytes()


def test_version_1_is_validated_once_and_its_later_changes_are_seen(rerun, agent_script, path):
    stored = VERSION_1.read_bytes().replace(b'"output":{"risk":3}', b'"output":{"risk":300.0}')
    path.write_bytes(stored)
    agent_script.default = answer({"risk": 4})

    def risk(message="Review b.py", **options):
        [outcome] = rerun([Job(message, id="b")], Percent, **options)
        return outcome.result.output.risk, rerun.stats.changes

    assert risk("Review d.py") == (400, {"message": 1})
    assert [risk(), risk()] == [(300, {})] * 2
    assert risk(permissions="plan") == (400, {"permissions": 1})
    assert (risk(), rerun.stats.tokens) == ((300, {}), 5 * 110)
    assert path.read_bytes().startswith(stored.replace(b'"version":1', b'"version":2'))


def test_a_kill_at_any_byte_of_an_upgrade_loses_no_job(rerun, path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)  # hundreds of them
    shutil.copy(VERSION_1, path)
    jobs = ["Review a.py", "Review a.py", Job("Review b.py", id="b")]
    schema = {"type": "object"}
    rerun(jobs, schema)
    whole = path.read_bytes()
    for size in range(VERSION_1.stat().st_size, len(whole) + 1):
        path.write_bytes(whole[:size])
        if size % 40:
            Journal(str(path)).close()
            assert whole.startswith(path.read_bytes())
        else:
            assert [one.replayed and one.result.output["risk"] for one in rerun(jobs, schema)] == [1, 2, 3]
            assert path.read_bytes() == whole


class Scaled(msgspec.Struct, rename="camel"):
    top_risk: Annotated[float, msgspec.Meta(le=3)]

    def __post_init__(self):
        self.top_risk *= 100


class Pair(NamedTuple):
    day: date
    score: Percent | None


class Table(TypedDict):
    rows: dict[int, tuple[Percent, ...]]


class Model(pydantic.BaseModel):
    risk: Annotated[float, pydantic.Field(le=3, alias="Risk"), pydantic.AfterValidator(lambda risk: risk * 100)]
    file: Path
    inner: "list[Model]" = []


@pytest.mark.parametrize(
    ("kind", "given"),
    [
        (Percent, {"risk": 2.5}),
        (list[Scaled], [{"topRisk": 2.5}]),
        (Pair, ["2020-01-02", {"risk": 2.5}]),
        (Table, {"rows": {"1": [{"risk": 2.5}]}}),
        (Model, {"Risk": 2.5, "file": "a.py", "inner": [{"Risk": 1, "file": "b.py"}]}),
    ],
)
def test_an_answer_of_version_1_gets_its_type_back_even_if_its_text_is_prose(kind, given):
    output = Output(kind)
    first = output.decode("", given)
    for text in json.dumps(given), "Done.":
        again = from_validated(output, kind, Result(text=text, output=_plain(first)))
        assert (type(again), again) == (type(first), first)
        with pytest.raises((KeyError, ValueError)):
            from_validated(output, kind, Result(text=text, output={"other": 1}))


def test_version_1_is_built_from_the_models_own_answer_where_its_text_has_it():
    first = Output(Verdict).decode("", VERDICT)
    result = Result(text=f"Here it is:\n\n{json.dumps(VERDICT)}", output=_plain(first))
    assert from_validated(Output(Verdict), Verdict, result) == first


@pytest.mark.parametrize(
    ("declared", "changes"),
    [
        (Annotated[str, pydantic.AfterValidator(str.split)], {}),
        (Annotated[int, pydantic.PlainSerializer(lambda risk: risk * 3)], {}),
        (Annotated[int, pydantic.Field(exclude=True)], {}),
        (str, {"output": 1}),
    ],
)
@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
def test_an_answer_of_version_1_that_cannot_be_rebuilt_runs_again_for_a_true_reason(
    rerun, fake, path, caplog, declared, changes
):
    kind = pydantic.create_model("Review", risk=(declared, ...))
    given = {"risk": 1 if Output(kind).schema["properties"]["risk"]["type"] == "integer" else "a b"}
    first = Output(kind).decode("", given)
    header, *_, record, _ = map(json.loads, VERSION_1.read_text().splitlines())
    record["result"] |= {"text": "Done.", "output": {"risk": 3} if changes else _plain(first)}
    path.write_text(f"{json.dumps(header)}\n{json.dumps(record)}\n")
    fake.turn(do.say("Done."), do.result(structured_output=given))
    [outcome] = rerun([Job("Review b.py", id="b")], kind, fake.provider())
    assert (outcome.replayed, outcome.result.output, rerun.stats.changes) == (False, first, changes)
    assert ("cannot be rebuilt" in caplog.text) == (not changes)


def test_a_row_has_the_tokens_of_all_attempts_also_on_replay(rerun, fake):
    fake.turn(do.result(is_error=True, api_error_status=429, result="API Error: 429"))
    options = {"provider": fake.provider(), "rate_limit": RetryPolicy(initial_backoff=0.001)}
    [first], [again] = (rerun(["go"], **options) for _ in range(2))
    assert (first.result.usage.total_tokens, first.to_row()["tokens"], again.to_row()["tokens"]) == (110, 220, 220)


def test_what_a_running_job_had_spent_at_a_kill_counts(rerun, agent_script, project, path):
    agent_script.add(say("one"), run("true"), hang())
    program = (
        "import activecli, sys;"
        "list(activecli.Batch('claude', concurrency=1, allow=['true'], journal=sys.argv[1]).map(['a', 'b']))"
    )
    env = installed(project / "bin", agent_script.provider())
    with subprocess.Popen([sys.executable, "-c", program, path], cwd=project, env=env) as host:
        try:
            Tools.until(lambda: len(agent_script.requests) == 3 and path.read_bytes().count(b"\n") == 2)
            Tools.until(lambda: path.read_bytes().endswith(b"}"))
        finally:
            host.kill()
    with pytest.raises(BudgetExceededError, match="220 tokens"):
        rerun(["a", "b"], allow=["true"], budget=BudgetTracker(max_tokens=220))
    assert (replayed(rerun(["a", "b"], allow=["true"])), rerun.stats.tokens) == ([True, False], 330)
    assert env["ANTHROPIC_API_KEY"] not in path.read_text()
