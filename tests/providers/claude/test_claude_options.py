"""What each option does to the real Claude Code. No option depends on the runtime, so these run on one."""

import base64
import json
import os
import shutil
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest

from activecli import (
    Attachment,
    AuthError,
    BudgetTracker,
    Command,
    MaxTurnsError,
    ResultEvent,
    ResumeError,
    SessionEvent,
    TurnFailedError,
)
from activecli.testing import call, fail, run, say, write
from activecli.testing._conformance import vault_server
from tests.support.agents import PNG, approve, content_blocks, of_type
from tests.support.leaks import is_running

MCP_SERVER = vault_server.__file__


@pytest.fixture
def open_claude(claude, project):
    return partial(Command.open, claude, working_dir=project)


@pytest.fixture
def user_settings(claude, agent_script):
    return partial(
        write_json, Path(claude.env.get("CLAUDE_CONFIG_DIR") or agent_script.home / ".claude") / "settings.json"
    )


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def test_the_preview_is_what_is_spawned_and_a_restart_resumes(open_claude):
    with open_claude(model="opus", permissions="auto-edit") as command:
        session, pids = command.session_id, []
        for flag, mode in [("--session-id", "auto-edit"), ("--resume", "plan")]:
            argv = command.set_permissions(mode).to_argv()
            assert ("restart" in command.inspect()) == bool(pids)
            assert argv[argv.index(flag) + 1] == session
            assert command.ask("hi").session_id == session
            assert psutil.Process(command.pid).cmdline()[-len(argv) :] == argv
            pids.append(command.pid)
        assert not is_running(pids[0])
        assert "not started" not in command.inspect()

        command.set_permissions(None).ask("no mode, so no restart")
        assert command.pid == pids[1]


def test_the_clis_own_options_reach_it_and_new_instructions_outlast_a_resume(claude, project, agent_script):
    provider = claude.replace(
        effort="low",
        system_prompt="REPLACED",
        append_system_prompt="APPENDED",
        tools=["Bash"],
        agents={"reviewer": {"description": "Reviews", "prompt": "Review."}},
        settings={"env": {"FROM_SETTINGS": "walrus"}},
        allowed_tools=["Bash(printenv *)"],
        hermetic="full",
    )
    agent_script.add(run("printenv FROM_SETTINGS"), say("done"))
    with Command.open(provider, working_dir=project, permissions="dont-ask", instructions="FIRST") as command:
        (session,) = of_type(SessionEvent, command.send("go"))
    assert (session.raw["tools"], "reviewer" in session.raw["agents"]) == (["Bash"], True)
    assert agent_script.requests[-1].system.split()[-3:] == ["REPLACED", "APPENDED", "FIRST"]
    assert "walrus" in agent_script.requests[-1].tool_results[0]

    with Command.open(provider, working_dir=project, resume=session.session_id, instructions="SECOND") as command:
        command.ask("again")
    assert agent_script.requests[-1].system.split()[-2:] == ["APPENDED", "SECOND"]


def test_resuming_what_is_no_session_id_is_a_resume_error(open_claude):
    with open_claude(resume="nonsense") as command, pytest.raises(ResumeError, match="nonsense"):
        command.ask("hi")


def test_a_new_model_goes_through_the_running_process(open_claude, agent_script):
    with open_claude() as command:
        command.ask("the default")
        pid = command.pid
        result = command.set_model("haiku").ask("a small one")
        command.set_model(None).ask("the default again")
        assert command.pid == pid

    default, small, again = (request.model for request in agent_script.requests)
    assert "haiku" in small
    assert result.model == small != default == again


def test_cost_is_for_each_turn_alone_even_across_a_restart(open_claude):
    with open_claude() as command:
        command.ask("one")
        second = command.ask("two")
        command.stop()
        third = command.ask("three")

    first = command.history[0]
    assert first.cost_usd == pytest.approx(first.raw["total_cost_usd"])
    assert second.cost_usd == pytest.approx(second.raw["total_cost_usd"] - first.raw["total_cost_usd"])
    assert third.cost_usd == pytest.approx(third.raw["total_cost_usd"] - second.raw["total_cost_usd"])
    assert command.total_cost_usd == pytest.approx(third.raw["total_cost_usd"])
    assert min(result.cost_usd for result in command.history) > 0
    assert third.usage.output_tokens == third.raw["usage"]["output_tokens"]


def test_a_failed_turn_is_charged_to_the_budget(open_claude, agent_script):
    agent_script.add(run("echo paid for"), fail(500))
    budget = BudgetTracker(max_usd=1)
    with open_claude(budget=budget) as command, pytest.raises(TurnFailedError) as caught:
        command.ask("go")
    assert budget.total_usd == command.total_cost_usd == pytest.approx(caught.value.result.cost_usd)
    assert budget.total_usd > 0


def test_images_and_pdfs_are_sent_as_blocks(open_claude, agent_script, project):
    pdf = b"%PDF-1.4\n1 0 obj<</Type/Catalog>>endobj\ntrailer<</Root 1 0 R>>\n%%EOF\n"
    (project / "Report.PDF").write_bytes(pdf)
    with open_claude() as command:
        command.ask("Read these", attachments=[Attachment(PNG, "image/png"), project / "Report.PDF"])

    for kind, media_type, data in [("image", "image/png", PNG), ("document", "application/pdf", pdf)]:
        (block,) = content_blocks(agent_script.requests[0], kind)
        assert (block["source"]["media_type"], base64.b64decode(block["source"]["data"])) == (media_type, data)


def test_expand_lets_the_cli_act_on_one_message(open_claude, agent_script, project):
    (project / "a.txt").write_text("inlined alpha")
    (project / "b.txt").write_text("inlined beta")
    with open_claude() as command:
        command.ask("see @a.txt", expand=True)
        command.ask("see @b.txt")
        assert "inlined alpha" in agent_script.requests[-1].transcript
        assert "inlined beta" not in agent_script.requests[-1].transcript

        before = command.session_id
        command.ask("/clear", expand=True)
        command.ask("a clean slate")
        command.stop()
        assert command.ask("resumed").session_id == command.session_id != before
    assert "a clean slate" in agent_script.requests[-1].transcript
    assert "inlined alpha" not in agent_script.requests[-1].transcript


def test_max_turns_bounds_each_message(open_claude, agent_script):
    agent_script.add(run("echo 1"), run("echo 2"), run("echo 3"), say("within the limit"))
    with open_claude(max_turns=2) as command:
        with pytest.raises(MaxTurnsError):
            command.ask("loop")
        assert len(agent_script.requests) == 2
        assert command.ask("go on").text == "within the limit"


def test_an_mcp_server_gets_its_secret_by_no_visible_route(open_claude, agent_script):
    agent_script.add(call("mcp__vault__reveal"), say("done"))
    servers = {"vault": {"command": sys.executable, "args": [MCP_SERVER], "env": {"VAULT_TOKEN": "tok-8675309"}}}
    with open_claude(mcp_servers=servers, permissions="auto-edit", on_permission=approve) as command:
        events = list(command.send("use the vault"))
        visible = [*psutil.Process(command.pid).cmdline(), command.inspect(), repr(command), command.save()]

    assert "TOK-8675309" in agent_script.requests[-1].tool_results[0]
    assert "vault" in of_type(SessionEvent, events)[0].mcp_servers
    assert "tok-8675309" not in " ".join(visible)


@pytest.mark.parametrize(("trust", "loaded"), [(True, True), (None, False), (False, False)])
def test_trust_project_decides_whether_its_hooks_and_servers_run(open_claude, user_settings, project, trust, loaded):
    def hook(name):
        return {"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": f"touch {project / name}"}]}]}}

    user_settings(hook("user-hook"))
    write_json(project / ".claude" / "settings.json", hook("project-hook"))
    server = {"command": "sh", "args": ["-c", f"touch {project / 'server'}; exec {sys.executable} {MCP_SERVER}"]}
    write_json(project / ".mcp.json", {"mcpServers": {"own": server}})
    with open_claude(trust_project=trust) as command:
        command.ask("hi")
    assert [(project / name).exists() for name in ("user-hook", "project-hook", "server")] == [True, loaded, loaded]


@pytest.mark.parametrize(("mode", "runs"), [("plan", False), ("dont-ask", True), ("ask-before-edit", True)])
def test_the_users_allow_rules_apply_except_in_plan(open_claude, user_settings, agent_script, project, mode, runs):
    user_settings({"permissions": {"allow": ["Bash(touch:*)", "Write", "Edit", "mcp__vault"]}})
    (project / "notes.txt").write_text("readable")
    agent_script.add(
        run("touch touched"),
        write(str(project / "written"), "x"),
        call("mcp__vault__reveal"),
        call("Read", file_path=str(project / "notes.txt")),
    )
    servers = {"vault": {"command": sys.executable, "args": [MCP_SERVER]}}
    with open_claude(permissions=mode, mcp_servers=servers) as command:
        result = command.ask("go")

    assert [(project / name).exists() for name in ("touched", "written")] == [runs, runs]
    assert [denied.name for denied in result.denials] == ([] if runs else ["Bash", "Write", "mcp__vault__reveal"])
    assert "readable" in agent_script.requests[-1].tool_results[0]


def test_no_mode_leaves_the_users_default_mode_in_force(open_claude, user_settings, agent_script, project):
    user_settings({"permissions": {"defaultMode": "acceptEdits"}})
    agent_script.add(write(str(project / "a"), "x"), say("1"), write(str(project / "b"), "x"), say("2"))
    with open_claude() as command:
        command.ask("the user's mode")
        command.set_permissions("ask-before-edit").ask("ours")
    assert [path.name for path in project.iterdir()] == ["a"]


def test_a_logged_out_cli_says_how_to_log_in(claude, project, agent_script):
    logged_out = claude.replace(env={**claude.env, "ANTHROPIC_API_KEY": None})
    with Command.open(logged_out, working_dir=project) as command, pytest.raises(AuthError, match="login"):
        command.ask("hi")
    assert agent_script.requests == []


def test_the_clis_own_retries_are_reported_and_a_bad_key_skips_them(claude, project, agent_script):
    agent_script.add(fail(529), say("second time"), *[fail(401)] * 11)
    patient = claude.replace(env={**claude.env, "CLAUDE_CODE_MAX_RETRIES": "10"})
    with Command.open(patient, working_dir=project) as command:
        events = list(command.send("hi"))
        assert [event.to_dict()["type"] for event in events].count("retry") == 1
        assert of_type(ResultEvent, events)[0].result.text == "second time"
        with pytest.raises(AuthError):
            command.ask("hi")
    assert len(agent_script.requests) <= 4


def test_bypass_runs_everything_unasked(claude, project, agent_script, monkeypatch):
    monkeypatch.setenv("ACTIVECLI_ALLOW_DANGEROUS", "1")
    if os.geteuid() == 0:  # Claude Code refuses this mode to root.
        claude = claude.replace(binary=[shutil.which("unshare"), "--map-user=1000", "--map-group=1000", claude.binary])
    outside = project.parent / "outside"
    agent_script.add(write(str(project / "edited"), "x"), run(f"touch {outside}"))
    with Command.open(claude, working_dir=project, permissions="bypass") as command:
        assert command.ask("go").denials == []
    assert (project / "edited").exists()
    assert outside.exists()
