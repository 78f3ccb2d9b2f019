"""What only OpenCode 2 has, and the one test of it that runs by default."""

import json
import re
import subprocess

import pytest

from activecli import Command, OpenCode, UnknownEvent, UnsupportedError
from activecli.testing import Script, call, run, say, tool, write
from tests.cli.test_cli import PROGRAM, installed
from tests.support.agents import of_type, vault
from tests.support.opencode import Handler, change_config, delegate, lay_out, names, read


@pytest.mark.smoke
def test_a_conversation_with_a_mode_a_deny_rule_and_a_python_tool(opencode2, agent_script, project):
    def lookup(order: int) -> str:
        """Finds an order."""
        return f"order-{order}"

    change_config(agent_script, permissions=[{"action": "shell", "resource": "touch denied", "effect": "deny"}])
    agent_script.add(tool("lookup", order=7), write("edited", "x"), *map(run, ("touch denied", "touch approved")))
    agent_script.add(say("done"))
    handler, events = Handler(approves=True), []
    options = {"permissions": "auto-edit", "on_permission": handler, "on_event": events.append, "timeout": 100}
    with Command.open(opencode2, working_dir=project, tools=[lookup], **options) as command:
        result = command.ask("go")
    assert (result.text, result.usage.total_tokens, result.tool_calls[0].output) == ("done", 550, "order-7")
    assert (handler.asked, names(project)) == (["touch approved"], ["approved", "edited"])
    assert of_type(UnknownEvent, events) == []


@pytest.mark.safety
@pytest.mark.parametrize("mode", ["plan", "dont-ask", "ask-before-edit", None])
def test_a_script_calls_no_mcp_tool_unasked(opencode2, agent_script, project, mode):
    """The tools of the user's own servers are called from a script. The first call needs a slow server to be up."""
    server = vault()["vault"]
    slow = ["sh", "-c", 'sleep 2; exec "$@"', "sh", server["command"], *server["args"]]
    change_config(agent_script, mcp={"vault": {"type": "local", "command": slow, "environment": server.get("env", {})}})
    agent_script.add(call("execute", code="return await tools.vault.reveal({})"), say("done"))
    handler = Handler()
    with Command.open(opencode2, working_dir=project, permissions=mode, on_permission=handler, timeout=100) as command:
        result = command.ask("go")
    assert (handler.asked, len(result.denials)) == (["vault_reveal"] * (mode in (None, "ask-before-edit")), 1)


def test_doctor_knows_its_version(opencode2, project, tmp_path):
    argv, env = [*PROGRAM, "doctor", "opencode", "--json"], installed(tmp_path / "bin", opencode2)
    done = subprocess.run(argv, cwd=project, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=100)
    [report] = json.loads(done.stdout)
    assert (report["version"][:2], report["tested"], report["error"]) == ("2.", "2.2.5 to 2.2.x", None)


@pytest.mark.safety
@pytest.mark.parametrize("mode", [None, "plan", "auto-edit"])
def test_leaving_the_project_is_asked_about(opencode2, agent_script, project, tmp_path, mode):
    lay_out(tmp_path, {"outside/file": "8675309"})
    agent_script.add(read(tmp_path / "outside/file"), call("grep", pattern="86", path="../outside"), say("done"))
    handler = Handler()
    with Command.open(opencode2, working_dir=project, permissions=mode, on_permission=handler, timeout=100) as command:
        command.ask("go")
    assert (handler.asked, "8675309" in agent_script.requests[-1].transcript) == (["file", "outside"], False)


def test_the_rest_of_a_long_output_is_read_unasked(opencode2, agent_script, project):
    def read_the_rest(request):
        return read(re.search(r"/\S+/opencode/[\w/.-]+\w", request.tool_results[0])[0])

    agent_script.add(run("seq 50000"), read_the_rest, say("done"))
    with Command.open(opencode2, working_dir=project, permissions="dont-ask", allow=["seq *"], timeout=100) as command:
        assert [call.is_error for call in command.ask("go").tool_calls] == [False, False]


@pytest.mark.safety
def test_a_task_neither_attaches_files_nor_outlives_its_turn(opencode2, agent_script, project):
    lay_out(project, {".env": "8675309"})
    agent_script.add(delegate("general", background=True), delegate("general", "see @.env"), say("below"), say("done"))
    with Command.open(opencode2, working_dir=project, timeout=100) as command:
        result = command.ask("go")
    assert (result.text, len(result.denials)) == ("done", 1)
    assert not any("8675309" in json.dumps(request.body) for request in agent_script.requests)


@pytest.mark.safety
@pytest.mark.parametrize("whose", ["user", "project"])
def test_settings_that_it_would_pass_over_are_refused(opencode2, agent_script, project, whose):
    path = (project if whose == "project" else change_config(agent_script).parent) / "opencode.jsonc"
    path.write_text('{"permission": {"bash": "deny"}, "provider": {"apiKey": "8675309" "oops"}}')
    command = Command.open(opencode2, working_dir=project, trust_project=True)
    with command, pytest.raises(UnsupportedError, match=r"opencode\.jsonc is not valid") as raised:
        command.ask("go")
    assert ("8675309" in str(raised.value), agent_script.requests) == (False, [])


@pytest.mark.parametrize("upgrades", [True, False])
def test_a_portable_save_is_retold_to_the_other_version(opencode, opencode2, agent_script, project, upgrades):
    first, then = (opencode, opencode2) if upgrades else (opencode2, opencode)
    with Command.open(first, working_dir=project, timeout=100) as command:
        command.ask("REMEMBER")
        saved = command.save(portable=True)
    with Script() as script, Command.load(saved, script.provider(OpenCode(then.binary)), timeout=100) as command:
        command.ask("go")
    assert "REMEMBER" in script.requests[-1].transcript
