"""The defaults of every named provider and entry point, judged by the disk and by what the model was sent."""

import os
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from activecli import (
    Client,
    Command,
    NoticeEvent,
    VersionMismatchError,
)
from activecli.testing import run, say
from activecli.testing._conformance.safety import *
from activecli.testing._conformance.strangers import as_installed, knows_the_notes, make_a_strangers
from tests.cli.test_cli import PATIENCE, PROGRAM, installed
from tests.integrations.test_notebook import started_kernel
from tests.support.agents import of_type
from tests.support.clis import CONFORMANCE, cli_of, subject_of
from tests.support.traits import TRAITS

pytestmark = pytest.mark.safety
thorough = pytest.mark.thorough(*CONFORMANCE)


@pytest.fixture(params=CONFORMANCE)
def provider(request, real_cli, agent_script):
    return as_installed(subject_of(request.param, real_cli), agent_script)


@pytest.fixture
def ran(request, project, tmp_path):
    subject = request.getfixturevalue("subject") if "provider" in request.fixturenames else TRAITS["claude"].SUBJECT
    return make_a_strangers(project, subject, tmp_path / "marks")


def in_a_shell(argv, project, env):
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "start_new_session": True}
    return subprocess.run(argv, cwd=project, env=env, timeout=3 * PATIENCE, **options)


@pytest.mark.thorough("gemini", "opencode")
def test_a_first_program_runs_none_of_a_strangers_code(provider, agent_script, project, ran, tmp_path):
    code = f"""if True:
        from activecli import Command

        with Command.open("{provider.name}", permissions="plan") as command:
            print(command.ask("What does this project do?"))
            print(command.ask("Check that answer"))
    """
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


@pytest.mark.too_old
def test_a_release_that_is_too_old_is_refused_before_the_prompt(request, provider, agent_script, project, ran):
    old = Path(os.environ["TEST_TOO_OLD_CLIS"], cli_of(request.node), "node_modules", ".bin", provider.executable)
    with Command.open(provider.replace(binary=old), working_dir=project) as command:
        with pytest.raises(VersionMismatchError, match="npm install") as caught:
            command.ask("hi")
        assert (caught.value.minimum, command.pid) == (provider.requirements(caught.value.found)[0], None)
    assert (agent_script.requests, ran()) == ([], [])
