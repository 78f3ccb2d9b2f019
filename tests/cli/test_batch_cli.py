"""`activecli batch`, and the files that it reads."""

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
    assert "1 done, 1 failed" in terminal.shown
    assert "1 not run" in terminal.shown


def test_a_spent_budget_says_how_many_jobs_are_left(shell):
    code, out, err = shell.run("batch", "-", "--concurrency=1", "--warm=0", "--max-tokens=1", piped=b"a\nb\nc\n")
    assert (code, len(out.splitlines())) == (1, 1)
    assert "2 not run" in err
    assert "budget is used up" in err


@pytest.mark.parametrize(
    ("piped", "option", "cause"),
    [
        (b'{"message": "fine"}\n{"message": \n', "--ordered", "line 2: it is not JSON"),
        (b'[\n  {"message": "fine"}\n]', "--ordered", "is a JSON array"),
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
    assert read_jobs(str(path), None, tmp_path) == {1: Job("é\u2028a"), 3: Job("{b}")}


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
