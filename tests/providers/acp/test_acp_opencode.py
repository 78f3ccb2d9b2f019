"""The real OpenCode, where it differs from other agents."""

import http.client
import json
import re

import psutil
import pytest

from activecli import Command, RateLimitError, UnknownEvent, UnsupportedError
from activecli.testing import call, fail, run, say, write
from tests.support.agents import approve, of_type, vault
from tests.support.opencode import DELEGATE, change_config


def test_its_port_is_locked_and_what_the_user_passes_is_kept(opencode, agent_script, project, tmp_path):
    (tmp_path / "own.md").write_text("Rhyme.")
    passed = f'{{"instructions": [{json.dumps(str(tmp_path / "own.md"))}], /* mine */ "model": "scripted/two",}}'
    env = {**opencode.env, "OPENCODE_CONFIG_CONTENT": passed, "OPENCODE_SERVER_PASSWORD": ""}
    provider = opencode.replace(env=env, config={"permission": {"edit": "allow"}})
    agent_script.add(run("touch no"), write("yes.txt", "x"), say("done"))
    with Command.open(provider, working_dir=project, instructions="Speak Latin.") as command:
        result = command.ask("/init", timeout=40)
        (port,) = {each.laddr.port for each in psutil.Process(command.pid).net_connections() if each.status == "LISTEN"}
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=20)
        connection.request("GET", "/session")
        status = connection.getresponse().status
        connection.close()

        with pytest.raises(UnsupportedError, match="provider/model"):
            command.set_model("nonesuch").ask("go")

    first = agent_script.requests[0]
    assert status == 401
    assert (first.model, first.text, "task" in first.tool_names) == ("two", "\u2060/init", True)
    assert re.search(r"(?s)Rhyme\..*Speak Latin\.", first.system)
    assert (result.text, [each.command for each in result.denials]) == ("done", ["touch no"])
    assert result.cost_usd == pytest.approx(3 * 0.0002)
    assert [path.name for path in project.iterdir()] == ["yes.txt"]


@pytest.mark.thorough
def test_a_mode_outranks_allow_rules_and_keeps_deny_rules(opencode, agent_script, project):
    rules = {"*": "allow", "edit": {"*.lock": "deny"}, "read": {"*secret*": "deny"}}
    config = change_config(agent_script, permission=rules)
    before = config.read_bytes()
    (project / "secret").write_text("8675309")
    agent_script.add(run("touch no"), write("no.txt", "x"), say("1"))
    agent_script.add(write("a.lock", "x"), call("read", filePath="secret"), write("yes.txt", "x"))
    agent_script.add(run(f"touch {project.parent}/out; exit 3"), say("2"))
    asked = []

    def decide(event):
        asked.append(event.kind)
        approve(event)

    with Command.open(opencode, working_dir=project, permissions="plan", on_permission=decide, timeout=40) as command:
        assert [each.is_error for each in command.ask("go").tool_calls] == [True, True]
        pid = command.pid
        events = list(command.set_permissions("auto-edit").send("go"))
        assert command.pid == pid

    assert sorted(path.name for path in project.iterdir()) == ["secret", "yes.txt"]
    assert "8675309" not in agent_script.requests[-1].transcript
    assert (asked, (project.parent / "out").exists()) == (["execute"], True)
    assert events[-1].result.tool_calls[-1].is_error
    assert of_type(UnknownEvent, events) == []
    assert config.read_bytes() == before


@pytest.mark.thorough
def test_bypass_has_subagents_and_does_not_outlast_its_process(opencode, agent_script, project, monkeypatch):
    monkeypatch.setenv("ACTIVECLI_ALLOW_DANGEROUS", "1")
    change_config(agent_script, permission={"bash": "ask"})
    agent_script.add(DELEGATE, run("touch by-subagent"), say("from below"), say("done"), run("touch no"), say("2"))
    with Command.open(opencode, working_dir=project, permissions="bypass", timeout=40) as command:
        events = list(command.send("go"))
        assert len(command.set_permissions(None).ask("go").denials) == 1
    assert "".join(event.text for event in events if event.type == "text_delta" and not event.agent_id) == "done"
    assert [path.name for path in project.iterdir()] == ["by-subagent"]


@pytest.mark.thorough
def test_a_scripted_failure_spares_the_same_prompt_in_another_conversation(opencode, agent_script, project):
    agent_script.add(fail(429), say("fine"))
    with Command.open(opencode, working_dir=project) as command, pytest.raises(RateLimitError):
        command.ask("hello")
    with Command.open(opencode, working_dir=project) as command:
        assert command.ask("hello").text == "fine"


@pytest.mark.thorough
def test_a_model_without_a_context_limit_has_a_cost_too(opencode, agent_script, project):
    provider = opencode.replace(
        config={"provider": {"scripted": {"models": {"bare": {"cost": {"input": 1, "output": 1}}}}}}
    )
    with Command.open(provider, working_dir=project, model="scripted/bare") as command:
        result = command.ask("hello")
    assert (result.usage.total_tokens, result.cost_usd) == (110, pytest.approx(0.00011))


@pytest.mark.parametrize("trusted", [True, False])
@pytest.mark.thorough
def test_trust_project_decides_whether_its_configuration_loads(opencode, agent_script, project, trusted):
    server = vault()["vault"]
    local = {"type": "local", "command": [server["command"], *server["args"]]}
    (project / "opencode.json").write_text(json.dumps({"mcp": {"vault": local}}))
    with Command.open(opencode, working_dir=project, trust_project=trusted) as command:
        command.ask("go")
    assert ("vault_reveal" in agent_script.requests[0].tool_names) == trusted
