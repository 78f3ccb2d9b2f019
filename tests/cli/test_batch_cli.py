"""`activecli batch`, and the files that it reads."""

import csv
import json

import pytest

from activecli import Job
from activecli.cli._exit import UsageError
from activecli.cli._jobs_file import read_jobs
from activecli.testing import answer, fail, hang, say
from tests.cli.test_cli import Shell
from tests.support.twins import Tools


@pytest.fixture
def shell(tmp_path, agent_script, project):
    return Shell(tmp_path / "bin", agent_script.provider(), project)


def test_outcomes_are_json_lines_and_a_rerun_finishes_what_failed(shell, agent_script, project):
    (project / "jobs.jsonl").write_text('{"id": 7, "prompt": "héron"}\n\n"broken"\n', encoding="utf-8")
    (project / "schema.json").write_text('{"type": "object", "required": ["risk"]}')
    agent_script.route("broken", fail(500))
    agent_script.default = answer({"risk": 1})
    args = "batch", "jobs.jsonl", "--ordered", "--journal", "run.jsonl", "--schema", "schema.json"
    code, out, err = shell.run(*args)
    good, bad = map(json.loads, out.splitlines())
    assert (code, good["id"], good["message"], good["result"]["output"]) == (1, "7", "héron", {"risk": 1})
    assert (bad["line"], bad["ok"], bad["error"]["type"]) == (3, False, "TurnFailedError")
    assert "line 3: TurnFailedError" in err
    assert "1 done, 1 failed, $0.000" in err
    code, out, err = shell.run(*args)
    assert (code, [json.loads(line)["replayed"] for line in out.splitlines()]) == (0, [True, False])
    assert "2 done (1 from the journal), 0 failed" in err


def test_ctrl_c_on_a_terminal_ends_the_jobs_and_sums_up(shell, agent_script, project):
    (project / "prompts.txt").write_text("a\nb\nc\n")
    agent_script.add(say("first answer"), hang())
    with shell.terminal("batch", "prompts.txt", "--concurrency=1") as terminal:
        terminal.expect("first answer")
        Tools.until(lambda: len(agent_script.requests) == 2)
        terminal.type("\x03")
        assert terminal.exit_code() == 130
    assert "1 done, 0 failed" in terminal.shown
    assert "1 stopped, 1 not run" in terminal.shown


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_table_goes_in_and_a_table_comes_out(tmp_path, claude, agent_script, project):
    table = "ID;Path;model;line;text\r\n007;broken.py;T;3;=1+1\r\n;;;;\r\n008;é {model}.py;S;-4;b\r\n"
    (project / "JOBS.CSV").write_bytes(table.encode("utf-8-sig"))
    agent_script.route("broken.py", fail(400))
    agent_script.default = answer({"risk": -2, "why": "=cmd()"})
    schema = {"type": "object", "properties": {"risk": {"type": "integer"}, "why": {"type": "string"}}}
    options = "--template=Review {path} of {id}", f"--schema={json.dumps(schema)}", "--concurrency=1", "--warm=0"
    code, out, _ = Shell(tmp_path / "bin", claude, project).run("batch", "JOBS.CSV", "--output=out.csv", *options)
    bad, good = map(json.loads, out.splitlines())
    assert (code, bad["line"], bad["input.line"], bad["text"], good["line"]) == (1, 2, "3", "=1+1", 4)
    assert any("Review é {model}.py of 008" in request.text for request in agent_script.requests)
    bad, good = rows_of(project / "out.csv")
    names = "id", "ok", "provider", "output.risk", "output.why", "input.model", "line", "input.text"
    assert [bad[name] for name in names] == ["007", "False", "claude", "", "", "T", "3", "'=1+1"]
    assert [good[name] for name in names] == ["008", "True", "claude", "-2", "'=cmd()", "S", "-4", "b"]
    assert bad["error"].startswith("TurnFailedError: ")
    assert good["model"] == agent_script.requests[-1].model
    assert int(good["tokens"]) > 0


def test_a_killed_batch_leaves_the_rows_that_it_had(shell, agent_script, project):
    (project / "jobs.json").write_text('[{"message": "a", "owner": {"name": "Ada"}}, "b"]')
    agent_script.add(say("first answer"), hang())
    with shell.terminal("batch", "jobs.json", "--concurrency=1", "--warm=0", "--output=out.csv") as terminal:
        terminal.expect('"owner": {"name": "Ada"}')
        terminal.process.kill()
    assert "not given to the agent: owner" in terminal.shown
    assert [(row["text"], row["owner"]) for row in rows_of(project / "out.csv")] == [
        ("first answer", '{"name": "Ada"}')
    ]


def test_no_file_is_written_over_before_a_job_has_run(shell, project):
    (project / "jobs.csv").write_text("message\na\n")
    (project / "link.csv").hardlink_to(project / "jobs.csv")
    (project / "earlier.csv").write_text("earlier")
    shell.launcher.write_text("#!/no/such/interpreter\n")
    for options, cause in [
        (["--output=link.csv"], "over the input"),
        (["--output=run.csv", "--journal=./run.csv"], "over the journal"),
        (["--output=earlier.csv", "--journal=."], "Cannot open the journal"),
        (["--output=earlier.csv"], "earlier.csv is as it was before"),
    ]:
        code, _, err = shell.run("batch", "jobs.csv", *options)
        assert code != 0
        assert cause in err
    files = {path.name: path.read_text() for path in project.iterdir()}
    assert files == {"jobs.csv": "message\na\n", "link.csv": "message\na\n", "earlier.csv": "earlier"}


def test_a_spent_budget_says_how_many_jobs_are_left(shell):
    code, out, err = shell.run("batch", "-", "--concurrency=1", "--warm=0", "--max-tokens=1", piped=b"a\nb\nc\n")
    assert (code, len(out.splitlines())) == (1, 1)
    assert "2 not run" in err
    assert "budget is used up" in err


@pytest.mark.parametrize(
    ("piped", "option", "cause"),
    [
        (b'{"message": "fine"}\n{"message": \n', "--ordered", "line 2: it is not JSON"),
        (b'[\n  {"message": "fine"},\n]', "--ordered", "it is not one JSON array"),
        (b"path,concern\na,b", "--template={pth}", "not one of the columns: 'path', 'concern'"),
        (b"fine", "--output=results.xlsx", "a .csv or a .tsv file"),
        (b"fine", "--output=nowhere/results.csv", "cannot write nowhere/results.csv"),
        (b"fine", "--mode=plan", "unrecognized arguments"),
        (b"fine", '--schema={"type": 3}', "not a valid JSON Schema"),
        (b"fine", "--worktree", "needs a git repository"),
        (b"fine", "--journal=.", "Cannot open the journal"),
    ],
)
def test_nothing_runs_after_a_mistake(shell, agent_script, piped, option, cause):
    code, out, err = shell.run("batch", "-", option, piped=piped)
    assert (code, out, agent_script.requests) == (2, "", [])
    assert cause in err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("lines", [[" é\u2028a ", "", "{b}"], ['{"message": "é\u2028a"}', " ", '"{b}"']])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, end, lines):
    (path := tmp_path / "jobs").write_bytes(end.join(lines).encode(encoding))
    assert read_jobs(str(path), None, tmp_path) == [(1, Job("é\u2028a"), {}), (3, Job("{b}"), {})]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"mesage": "a"}', "unknown key 'mesage'"),
        (b'{"id": "b"}', 'no "message"'),
        (b'{"message": " "}', "blank"),
        (b'{"message": 1}', "message must be a str"),
        (b'{"message": "a", "message": "b"}', "twice"),
        (b'{"message": "a", "id": "x"}', "also on line 1"),
        (b'{"message": "a", "timeout": "5"}', "timeout must be a number"),
        (b'{"message": "a", "provider": "clod"}', "clod"),
        (b'{"message": "a", "working_dir": "nowhere"}', "nowhere"),
        (b'{"message": "a", "attachments": ["missing.png"]}', "missing.png"),
        (b'[{"message": "a"}]', "one object"),
        (b'"caf\xe9"', "not UTF-8"),
        (b"\0\0", "not text"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    (path := tmp_path / "jobs.jsonl").write_bytes(b'{"message": "fine", "id": "x"}\n' + line)
    with pytest.raises(UsageError, match=f"line 2.*{cause}"):
        read_jobs(str(path), None, tmp_path)
