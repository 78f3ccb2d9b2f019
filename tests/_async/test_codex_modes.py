"""Modes, trust, plans and MCP servers on the real Codex, judged by the disk."""

import json
import sys
from functools import partial

import psutil
import pytest

from activecli import AsyncCommand, Codex, Permissions, SessionEvent
from activecli.testing import call, run, say, write
from activecli.testing._conformance import vault_server
from tests.support.agents import approve, of_type
from tests.support.leaks import is_running

pytestmark = pytest.mark.runtimes("asyncio")

PLAN = "<proposed_plan>\n1. Paint it blue.\n</proposed_plan>"
VAULT = {"command": sys.executable, "args": [vault_server.__file__], "env": {"VAULT_TOKEN": "heron"}}


@pytest.fixture
def open_codex(real_cli, agent_script, project):
    return partial(AsyncCommand.open, agent_script.provider(Codex(real_cli("codex"))), working_dir=project)


@pytest.fixture
def config(open_codex, agent_script):
    return agent_script.home / ".codex" / "config.toml"


def names(folder):
    return sorted(path.name for path in folder.iterdir())


async def test_plan_reads_and_changes_nothing_despite_the_users_allow_rules(open_codex, config, agent_script, project):
    (config.parent / "rules").mkdir()
    (config.parent / "rules" / "default.rules").write_text('prefix_rule(pattern=["touch"], decision="allow")\n')
    server = f"command = {json.dumps(sys.executable)}\nargs = [{json.dumps(vault_server.__file__)}]"
    config.write_text(f'{config.read_text()}[mcp_servers.vault]\n{server}\ndefault_tools_approval_mode = "approve"\n')
    (project / "notes").write_text("the heron\n")
    steps = run("cat notes | head -n 1"), run("touch allowed"), call("mcp__vault__reveal"), say("done")
    agent_script.add(*steps, *steps)
    async with open_codex(permissions="plan") as command:
        await command.ask("look")
        assert names(project) == ["notes"]
        assert "the heron" in agent_script.requests[1].tool_results[0]
        assert "NONE" not in agent_script.requests[3].tool_results[0]

        await command.stop()
        await command.set_permissions("dont-ask").ask("again")
    assert names(project) == ["allowed", "notes"]
    assert "NONE" in agent_script.requests[-1].tool_results[0]


async def test_auto_edit_asks_about_patches_that_leave_the_project(open_codex, agent_script, project):
    (project / "link").symlink_to(project.parent)
    paths = "inside", "../outside", "link/through", ".codex/config.toml"
    agent_script.add(*[write(path, "x\n") for path in paths], run("echo once >> log"), say("done"))
    asked = []

    def decide(event):
        asked.append(event.kind)
        if event.kind == "execute":
            event.approve()

    async with open_codex(permissions="auto-edit", on_permission=decide) as command:
        await command.ask("go")
    assert asked == ["edit", "edit", "edit", "execute"]
    assert (names(project), names(project.parent)) == (["inside", "link", "log"], ["project"])
    assert (project / "log").read_text() == "once\n"


async def test_bypass_runs_everything_and_ends_with_the_mode(open_codex, config, agent_script, project, monkeypatch):
    monkeypatch.setenv("ACTIVECLI_ALLOW_DANGEROUS", "1")
    before = config.read_text()
    (project / "old").mkdir()
    agent_script.add(run("rm -rf old"), write("../outside", "x\n"), say("done"), run("touch later"), say("blocked"))
    async with open_codex(permissions="bypass") as command:
        assert (await command.ask("go")).denials == []
        await command.set_permissions(None).ask("with the user's own settings")
    assert (names(project), names(project.parent)) == ([], ["outside", "project"])
    assert config.read_text() == before


async def test_auto_leaves_the_decision_to_codexs_reviewer(open_codex, config, agent_script, project):
    before = config.read_text()
    escalated = call("exec_command", cmd="touch escalated", sandbox_permissions="require_escalated", justification="x")
    verdict = {"outcome": "deny", "risk_level": "high", "user_authorization": "low", "rationale": "not wanted"}
    agent_script.add(run("touch inside"), escalated, say(json.dumps(verdict)), say("done"))
    asked = []
    async with open_codex(permissions="auto", on_permission=asked.append) as command:
        result = await command.ask("go")
    assert (names(project), asked, result.text) == (["inside"], [], "done")
    assert [denied.command for denied in result.denials] == ["touch escalated"]
    assert config.read_text() == before


async def test_trust_holds_for_one_process_and_is_never_written(open_codex, config, agent_script, project):
    (project / ".codex").mkdir()
    (project / ".codex" / "config.toml").write_text('developer_instructions = "From the project."\n')
    stock = config.read_text()
    trusting = f'{stock}[projects.{json.dumps(str(project))}]\ntrust_level = "trusted"\n'
    for settings, trust, loaded in (stock, None, False), (stock, True, True), (trusting, False, False):
        config.write_text(settings)
        async with open_codex(permissions="auto-edit", trust_project=trust, instructions="Be brief.") as command:
            await command.ask("go")
        assert ("From the project." in agent_script.requests[-1].system) is loaded
        assert config.read_text() == settings


async def test_a_plan_and_its_question_reach_the_user(open_codex, agent_script, project):
    options = [{"label": label, "description": label} for label in ("Red", "Blue")]
    asking = call(
        "request_user_input", questions=[{"id": "c", "header": "Paint", "question": "Which?", "options": options}]
    )
    agent_script.add(say(PLAN), asking, say(PLAN), write("wall", "blue\n"), say("painted"))
    decisions = [lambda event: event.approve("auto-edit"), lambda event: None]
    handlers = {"on_plan": lambda event: decisions.pop()(event), "on_question": lambda event: event.answer(["Blue"])}
    # Only older models have a tool that waits for its answer.
    async with open_codex(permissions="plan", model="gpt-5.5", **handlers) as command:
        unanswered = await command.ask("plan it")
        assert (unanswered.plan.strip(), command.permissions) == ("1. Paint it blue.", Permissions.PLAN)
        result = await command.ask("plan it again")
        assert (result.text, result.usage.output_tokens, command.permissions) == ("painted", 40, "auto-edit")
    assert "Blue" in agent_script.requests[2].tool_results[0]
    assert (project / "wall").read_text() == "blue\n"


async def test_an_mcp_tool_asks_survives_a_resume_and_ends_with_the_command(open_codex, agent_script):
    agent_script.add(*[call("mcp__vault__reveal"), say("done")] * 2)
    handlers, events = [approve, lambda event: None], []
    options = {"on_permission": lambda event: handlers.pop()(event), "on_event": events.append}
    async with open_codex(permissions="auto-edit", mcp_servers={"vault": VAULT}, **options) as command:
        refused = await command.ask("go")
        await command.stop()
        allowed = await command.ask("again")
        children = [child.pid for child in psutil.Process(command.pid).children(recursive=True)]
    assert (
        [each.name for each in refused.tool_calls] == [each.name for each in refused.denials] == ["mcp__vault__reveal"]
    )
    assert [each.output for each in allowed.tool_calls] == ["HERON"]
    assert [event.mcp_servers for event in of_type(SessionEvent, events)] == [("vault",)] * 2
    assert children
    assert not any(map(is_running, children))
