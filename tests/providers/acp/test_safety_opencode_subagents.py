"""The real OpenCode's subagents: they are held to the mode and the rules, and end with their turn."""

import time

import psutil
import pytest

from activecli import Command, NoticeEvent, TextEvent, ToolCallEvent, ToolResultEvent
from activecli.testing import hang, run, say, write
from tests.support.agents import SLEEPER, of_type, sleeper_pid
from tests.support.opencode import (
    DELEGATE,
    Handler,
    change_config,
    delegate,
    is_second,
    lay_out,
    names,
    on_both,
    read,
)

pytestmark = pytest.mark.safety


@on_both
def test_a_subagent_is_held_to_each_mode(opencode, agent_script, project):
    loose = {"mode": "subagent", "permission": {"*": "allow", "read": {"*own*": "deny"}}}
    change_config(agent_script, permission={"read": {"*secret*": "deny"}}, agent={"loose": loose})
    lay_out(project, {"secret": "8675309", "own": "8675309"})
    handler, options = Handler(), {"allow": ["touch allowed"], "timeout": 60}
    with Command.open(
        opencode, working_dir=project, permissions="auto-edit", on_permission=handler, **options
    ) as command:
        reads = [read("secret"), read("own")]
        steps = [run("touch no"), run("touch allowed"), write("yes.txt", "x"), *reads]
        agent_script.add(delegate("loose"), steps, say("below"), say("done"))
        events = list(command.send("go"))
        agent_script.add(delegate("loose"), write("no.txt", "x"), say("below"), say("done"))
        assert [each.name for each in command.set_permissions("dont-ask").ask("go").denials] == ["write"]

    assert (handler.asked, names(project)) == (["touch no"], ["allowed", "own", "secret", "yes.txt"])
    assert not any("8675309" in request.transcript for request in agent_script.requests)
    result, [task, *below] = events[-1].result, of_type(ToolCallEvent, events)
    assert (result.text, result.usage.total_tokens, len(result.denials)) == ("done", 440, 3)
    assert (task.input["prompt"], task.agent_id, len(below)) == ("ERRAND", None, 5)
    said = [(event.text, event.agent_id) for event in of_type(TextEvent, events)]
    assert said == [("below", below[0].agent_id), ("done", None)]
    assert [event.id for event in of_type(ToolResultEvent, events)][5:] == [task.id]


@pytest.mark.thorough
@on_both
def test_in_plan_no_agent_that_the_model_names_can_write(opencode, agent_script, project):
    markdown = "---\nmode: subagent\npermission:\n  bash: allow\n  edit: allow\n---\nPROMPT"
    folder = change_config(agent_script, agent={"build": {"permission": {"bash": "allow"}}}).parent
    lay_out(folder, {"agents/writer.md": markdown})
    lay_out(project, {"notes": "CONTENT"})
    for agent in "general", "explore", "writer":
        steps = [run("touch no"), write("no.txt", "x"), read("notes")]
        agent_script.add(delegate(agent), steps, say("below"))
    agent_script.add(delegate("build"), say("done"))
    handler = Handler(approves=True)
    with Command.open(opencode, working_dir=project, permissions="plan", on_permission=handler) as command:
        events = list(command.send("go", timeout=90))
    assert (events[-1].result.text, handler.asked, names(project)) == ("done", [], ["notes"])
    assert sum("CONTENT" in "".join(request.tool_results) for request in agent_script.requests) == 3
    if not is_second(opencode):  # That refuses a primary agent by itself.
        assert ["may not use build" in event.text for event in of_type(NoticeEvent, events)] == [True]


@pytest.mark.thorough
@on_both
def test_bypass_keeps_the_explorer_from_editing_and_deny_rules_on_all(opencode, agent_script, project, monkeypatch):
    monkeypatch.setenv("ACTIVECLI_ALLOW_DANGEROUS", "1")
    change_config(agent_script, agent={"build": {"permission": {"bash": {"touch no": "deny"}}}})
    agent_script.add(delegate("explore"), [write("no.txt", "x"), run("touch no"), run("touch yes")], say("below"))
    agent_script.add(DELEGATE, [write("yes.txt", "x"), run("touch no")], say("below"))
    with Command.open(opencode, working_dir=project, permissions="bypass", timeout=60) as command:
        command.ask("go")
    assert names(project) == ["yes", "yes.txt"]


@pytest.mark.parametrize("source", ["an untrusted project", "managed configuration"])
@pytest.mark.thorough
@on_both
def test_no_later_allow_rule_frees_a_subagent(opencode, agent_script, project, tmp_path, source):
    if source == "an untrusted project":
        change_config(agent_script, agent={"general": {"permission": {"bash": "allow"}}})
        lay_out(project, {"opencode.json": {"permission": {"bash": {"touch no": "deny"}}}})
        options = {}
    else:
        lay_out(tmp_path, {"managed/opencode.json": {"permission": {"bash": "allow"}}})
        opencode = opencode.replace(env={**opencode.env, "OPENCODE_TEST_MANAGED_CONFIG_DIR": str(tmp_path / "managed")})
        options = {"permissions": "dont-ask", "allow": ["touch yes"]}
    agent_script.add(DELEGATE, run("touch no"), run("touch yes"), say("below"))
    with Command.open(opencode, working_dir=project, timeout=60, **options) as command:
        command.ask("go")
    assert [(project / name).exists() for name in ("no", "yes")] == [False, True]


@pytest.mark.thorough
def test_a_task_neither_attaches_files_nor_outlives_its_turn(opencode, agent_script, project, tmp_path):
    lay_out(tmp_path, {"outside": "8675309"})
    lay_out(agent_script.home, {"key": "8675309"})
    lay_out(project, {".env": "8675309", ".git/HEAD": "ref: refs/heads/main", ".git/objects/a": "", ".git/refs/a": ""})
    mentions = f"@{tmp_path}/outside", "@../outside", "@~/key", "see @.env, please", "@.env\ufeff"
    agent_script.add(*(delegate("general", mention) for mention in mentions), delegate("general", background=True))
    agent_script.add(delegate("general", "Find @pytest.fixture"), say("below"), say("done"))
    provider = opencode.replace(env={**opencode.env, "OPENCODE_EXPERIMENTAL_BACKGROUND_SUBAGENTS": "true"})
    with Command.open(provider, working_dir=project, timeout=60) as command:
        result = command.ask("go")
    assert (result.text, len(result.denials)) == ("done", 6)
    assert "without the @" in agent_script.requests[1].tool_results[0]
    assert not any("8675309" in request.transcript for request in agent_script.requests)


@pytest.mark.thorough
@on_both
def test_an_interrupt_ends_a_subagent_and_its_command(opencode, agent_script, project):
    agent_script.add(DELEGATE, run(SLEEPER))
    agent_script.default = hang()  # OpenCode stops the subagent first, so its parent can still begin a model call.
    with Command.open(opencode, working_dir=project, allow=["sh *"], timeout=60) as command:
        turn, deadline = command.send("go"), time.monotonic() + 60
        while (pid := sleeper_pid(project)) is None:
            assert time.monotonic() < deadline
            time.sleep(0.02)
        sleeper, cli = psutil.Process(pid), command.pid
        command.interrupt()
        assert list(turn)[-1].result.status == "interrupted"
        sleeper.wait(30)
        assert command.pid == cli
    agent_script.add(DELEGATE, run("touch no"))
    with Command.open(opencode, working_dir=project, timeout=60) as command:
        for event in command.send("go"):
            if event.type == "permission_request":
                event.defer()
                command.interrupt()
        agent_script.route("again", say("next"))
        assert (event.result.status, command.ask("again").text) == ("interrupted", "next")
    assert not (project / "no").exists()
