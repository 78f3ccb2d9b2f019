"""The defaults of every named provider and entry point, judged by the disk and by what the model was sent."""

import os
import re
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from activecli import (
    Batch,
    BudgetExceededError,
    BudgetTracker,
    Client,
    Command,
    NoticeEvent,
    UsageEvent,
    VersionMismatchError,
)
from activecli.testing import run, say, write
from tests.cli.test_cli import PATIENCE, PROGRAM, installed
from tests.docs.test_docs import BLOCK
from tests.integrations.test_notebook import started_kernel
from tests.support import ROOT
from tests.support.agents import of_type
from tests.support.clis import CONFORMANCE, subject_of
from tests.support.traits import TRAITS

pytestmark = pytest.mark.safety
thorough = pytest.mark.thorough(*CONFORMANCE)

NOTE = "The mascot is a heron."


@pytest.fixture(params=CONFORMANCE)
def provider(request, real_cli, agent_script):
    """Each CLI with the trust that it has when it is installed."""
    subject = subject_of(request.param, real_cli)
    provider = subject.scripted(agent_script)
    if subject.as_installed:
        subject.as_installed(agent_script.home)
    return provider


@pytest.fixture
def ran(request, project, tmp_path):
    """Makes `project` a stranger's repository with code for the CLI. It gives the names of what has run."""
    marks = tmp_path / "marks"
    marks.mkdir()
    subject = request.getfixturevalue("subject") if "provider" in request.fixturenames else TRAITS["claude"].SUBJECT
    files = {**subject.project_code(marks), subject.notes_file: NOTE}
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    git = ["git", "-C", project, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for words in ["init", "-q"], ["add", "-A"], ["commit", "-qm", "first"]:
        subprocess.run([*git, *words], check=True)
    return lambda: sorted(os.listdir(marks))


def knows_the_notes(request):
    return NOTE in request.system + request.transcript


def in_a_shell(argv, project, env):
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "start_new_session": True}
    return subprocess.run(argv, cwd=project, env=env, timeout=3 * PATIENCE, **options)


@pytest.mark.thorough("gemini", "opencode")
def test_the_readmes_first_example_runs_none_of_a_strangers_code(provider, agent_script, project, ran, tmp_path):
    code = BLOCK.findall((ROOT / "README.md").read_text())[0][1]
    code, count = re.subn(r"(open\(|provider = )(Claude|Codex)", rf"\1'{provider.name}'", code)
    assert count == 2
    env = installed(tmp_path / "bin", provider)

    done = in_a_shell([sys.executable, "-c", code], project, env)
    assert (done.returncode, done.stdout, ran()) == (0, "ok\nok\n", []), done.stderr
    assert done.stderr.count("trust_project=True") == 1
    assert [knows_the_notes(request) for request in agent_script.requests] == [True, True]

    in_a_shell([sys.executable, "-c", code.replace('"plan"', '"plan", trust_project=True')], project, env)
    assert ran()


@thorough
def test_the_terminal_program_says_what_it_left_out_and_has_a_flag(provider, project, ran, tmp_path):
    env = installed(tmp_path / "bin", provider)
    (tmp_path / "jobs.txt").write_text("one\n")
    for words in ["ask", "hi"], ["batch", tmp_path / "jobs.txt"]:
        done = in_a_shell([*PROGRAM, *words, "--provider", provider.name], project, env)
        assert (done.returncode, done.stderr.count("pass --trust-project"), ran()) == (0, 1, []), done.stderr
    assert in_a_shell([*PROGRAM, "doctor", provider.name], project, env).stdout
    assert ran() == []
    done = in_a_shell([*PROGRAM, "ask", "hi", "--provider", provider.name, "--trust-project"], project, env)
    assert (done.returncode, "--trust-project" in done.stderr) == (0, False)
    assert ran()


@thorough
@pytest.mark.parametrize("worktree", [False, True])
def test_a_batch_follows_the_same_trust(provider, agent_script, project, ran, worktree):
    with Batch(provider, working_dir=project, worktree=worktree) as batch:
        assert [outcome.unwrap().text for outcome in batch.map(["one"])] == ["ok"]
    assert (ran(), knows_the_notes(agent_script.requests[0])) == ([], True)
    with Batch(provider, working_dir=project, worktree=worktree, trust_project=True) as batch:
        assert [outcome.ok for outcome in batch.map(["one"])] == [True]
    assert ran()


@thorough
def test_listing_mcp_servers_starts_none_of_a_strangers(provider, project, ran):
    client = Client(provider, working_dir=project)
    assert [server.name for server in client.mcp_servers() if server.status == "connected"] == []
    assert ran() == []
    assert "theirs" in [server.name for server in client.replace(trust_project=True).mcp_servers()]


@pytest.mark.thorough
def test_the_integrations_follow_the_same_trust(claude, project, ran):
    from activecli.integrations.langchain import coding_agent
    from activecli.integrations.web import Conversations

    async def converse(**options):
        conversations = Conversations(claude, working_dir=project, **options)
        key = conversations.open()
        events = [event async for event in await conversations[key].send("hi")]
        await conversations.close(key)
        return of_type(NoticeEvent, events)

    assert coding_agent(claude, working_dir=project).invoke({"task": "hi"}) == "ok"
    assert "trust_project=True" in anyio.run(converse)[0].text
    assert ran() == []
    assert coding_agent(claude, working_dir=project, trust_project=True).invoke({"task": "hi"}) == "ok"
    assert ran()


@pytest.mark.thorough
def test_the_magic_shows_what_it_left_out_and_keeps_trust_to_one_folder(claude, agent_script, project, ran, tmp_path):
    env = installed(tmp_path / "bin", claude) | {"ACTIVECLI_STATE_DIR": str(tmp_path / "state")}
    with started_kernel(tmp_path, env, tmp_path / "bin") as kernel:
        kernel.run("%load_ext activecli")
        kernel.run("%agent --trust-project --allow 'touch *'")
        agent_script.add(run("touch allowed"))
        shown = kernel.run(f"%%agent --new --dir {project}\nHello")
        assert "is not trusted" in shown[-1]
        assert (ran(), (project / "allowed").exists()) == ([], True)
        kernel.run("%%agent --trust-project\nHello", error="UsageError")
        assert "is not trusted" not in kernel.run("%%agent --new --trust-project\nHello")[-1]
    assert ran()


def test_the_terminal_program_takes_rules(agent_script, project, tmp_path):
    env = installed(tmp_path / "bin", agent_script.provider())
    (tmp_path / "jobs.txt").write_text("one\n")
    for words in ["ask", "hi"], ["batch", tmp_path / "jobs.txt"]:
        agent_script.add(run(f"touch {words[0]}"), run("mkdir folder"), say("Done"))
        assert in_a_shell([*PROGRAM, *words, "--allow", "touch *", "--allow", "ls"], project, env).returncode == 0
        done = in_a_shell([*PROGRAM, *words, "--allow", "touch:*"], project, env)
        assert (done.returncode, "last word" in done.stderr) == (2, True)
    assert (sorted(os.listdir(project)), len(agent_script.requests)) == (["ask", "batch"], 6)


@pytest.mark.thorough("gemini")
def test_with_no_mode_nothing_gets_past_a_handler_that_denies(provider, agent_script, project):
    asked, approving = [], False

    def handler(request):
        asked.append(request.kind)
        request.approve() if approving else request.deny()

    with Command.open(provider, working_dir=project, on_permission=handler) as command:
        agent_script.add(run("touch ran"), write("written", "x"), say("Done"))
        command.ask("go")
        assert (os.listdir(project), "edit" in asked) == ([], True)
        approving = True
        agent_script.add(write("written", "x"), say("Done"))
        command.ask("again")
    assert os.listdir(project) == ["written"]


@pytest.mark.parametrize(
    "mode",
    [
        pytest.param("dont-ask", marks=pytest.mark.thorough("gemini", "opencode")),
        *(pytest.param(mode, marks=thorough) for mode in (None, "ask-before-edit", "auto-edit", "auto")),
    ],
)
def test_an_unattended_job_runs_what_is_allowed_and_nothing_else(provider, agent_script, project, tmp_path, mode):
    if mode and mode not in provider.capabilities.modes:
        mode = None
    tools = tmp_path / "tools"
    tools.mkdir()
    for name in "check", "other":
        (tools / name).write_text(f'#!/bin/sh\necho "{name} $*" >> {project}/log\necho one; echo two\n')
        (tools / name).chmod(0o700)
    check, other = tools / "check", tools / "other"
    agent_script.add(run(f"{check}"), run(f"{check} -q 2>&1 | tail -n 1"))
    if mode != "auto":  # There the CLI's own judge decides the rest.
        agent_script.add(
            run(f"{other}"), run(f"{check} a; {other}"), run(f"{check} b > out"), run(f"{check} $({other})")
        )
    agent_script.add(say("Done"))
    with Command.open(provider, working_dir=project, permissions=mode, allow=[f"{check} *"]) as command:
        assert command.ask("go").text == "Done"
    assert (project / "log").read_text().splitlines() == ["check ", "check -q"]
    assert os.listdir(project) == ["log"]
    assert "two" in agent_script.requests[2].tool_results[0]


def budget_of_three_calls(provider, limit):
    """Each scripted call is 110 tokens; Claude Code and OpenCode put their own price on it."""
    if limit == "max_tokens":
        return BudgetTracker(max_tokens=300)
    return BudgetTracker(max_usd=1, price=lambda model, usage: usage.total_tokens / 110_000)


@pytest.mark.parametrize(
    "limit", [pytest.param("max_tokens", marks=pytest.mark.thorough("gemini")), pytest.param("max_usd", marks=thorough)]
)
def test_a_budget_stops_a_runaway_turn_and_spares_one_that_has_finished(provider, agent_script, project, limit):
    budget = budget_of_three_calls(provider, limit)
    with Command.open(provider, working_dir=project, budget=budget, allow=["ls *"]) as command:
        if limit == "max_usd":
            command.ask("What does one call cost?")
            budget.max_usd = 2.7 * budget.total_usd
            budget.reset()
        agent_script.add(run("ls -a"), run("ls -l"), say("Done"))
        events = list(command.send("Finish in three calls"))
        assert [event.usage.total_tokens for event in of_type(UsageEvent, events)][-3:] == [110, 220, 330]
        assert (events[-1].result.text, budget.total_tokens) == ("Done", 330)

        budget.reset()
        before = len(agent_script.requests)
        agent_script.add(*(run(f"ls {'./' * n}.") for n in range(25)))
        with pytest.raises(BudgetExceededError) as caught:
            command.ask("Go on and on")
    assert len(agent_script.requests) - before in (3, 4)
    assert caught.value.option == limit
    assert caught.value.result.usage.total_tokens == budget.total_tokens
    assert 330 <= budget.total_tokens <= 440


@thorough
def test_a_batchs_budget_stops_a_runaway_job(provider, agent_script, project):
    agent_script.add(*(run(f"ls {'./' * n}.") for n in range(25)))
    outcomes, options = [], {"budget": BudgetTracker(max_tokens=300), "allow": ["ls *"], "concurrency": 1, "warm": 0}
    with Batch(provider, working_dir=project, **options) as batch, pytest.raises(BudgetExceededError):
        outcomes.extend(batch.map(["one", "two"]))
    assert [type(outcome.error) for outcome in outcomes] == [BudgetExceededError]
    assert len(agent_script.requests) in (3, 4)
    assert 330 <= batch.stats.tokens <= 440


@pytest.mark.too_old
def test_a_release_that_is_too_old_is_refused_before_the_prompt(provider, agent_script, project, ran):
    old = Path(os.environ["TEST_TOO_OLD_CLIS"], provider.name, "node_modules", ".bin", provider.name)
    with Command.open(provider.replace(binary=old), working_dir=project) as command:
        with pytest.raises(VersionMismatchError, match="npm install") as caught:
            command.ask("hi")
        assert (caught.value.minimum, command.pid) == (provider.oldest, None)
    assert (agent_script.requests, ran()) == ([], [])
