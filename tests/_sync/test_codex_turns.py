# Generated from tests/_async/test_codex_turns.py by build_sync.py. Do not edit.
"""What only Codex does with turns, sessions and logins, on the real CLI."""

import re

import pytest

from activecli import AuthError, Codex, Command, ResumeError, TextEvent, TurnFailedError, UnknownEvent
from activecli.testing import call, fail, hang, say
from tests.support import twins
from tests.support.agents import SLEEPER, approve, of_type, sleeper_pid
from tests.support.codex import spawn
from tests.support.leaks import is_running
from tests.support.twins import Tools

pytestmark = pytest.mark.runtimes("asyncio")


@pytest.fixture
def codex(real_cli, agent_script):
    return agent_script.provider(Codex(real_cli("codex")))


def test_a_resumed_thread_gets_new_instructions_and_counts_only_its_own_turn(
    codex, agent_script, project, monkeypatch
):
    with Command.open(codex, working_dir=project, instructions="Speak Latin.") as first:
        results = [first.ask("one"), first.ask("two")]
        with Command.open(codex, working_dir=project, resume=first.session_id) as rival:
            monkeypatch.setenv("ACTIVECLI_STATE_DIR", str(project / "another"))  # So that it is Codex that refuses.
            with pytest.raises(ResumeError, match="other program"):
                rival.ask("me too")
    with Command.open(codex, working_dir=project, resume=first.session_id, instructions="Greek.") as second:
        results.append(second.ask("three"))
    assert "Greek." in agent_script.requests[-1].system
    assert [(result.usage.total_tokens, result.cost_usd) for result in results] == [(110, None)] * 3

    with Command.open(codex, working_dir=project, resume="not-a-uuid") as command:
        with pytest.raises(ResumeError, match="not-a-uuid"):
            command.ask("go")


def test_options_and_a_change_of_model_reach_the_api(codex, agent_script, project):
    own = codex.replace(effort="low", base_instructions="You are a heron.", config={"developer_instructions": "Fish."})
    with Command.open(own, working_dir=project) as command:
        command.ask("remember the otter")
        pid = command.pid
        changed = command.set_model("gpt-6-sol").ask("two")
        command.set_model(None).ask("three")
        with pytest.raises(TurnFailedError, match="refused the message"):
            command.ask("x" * (2**20 + 1))
        assert (command.pid, changed.model, changed.text) == (pid, "gpt-6-sol", "ok")
    first = agent_script.requests[0]
    assert first.body["reasoning"]["effort"] == "low"
    assert "You are a heron." in first.system
    assert "Fish." in first.system
    assert [request.model for request in agent_script.requests] == [first.model, "gpt-6-sol", first.model]
    assert "remember the otter" in agent_script.requests[-1].transcript


def test_a_skill_is_loaded_only_with_expand(codex, agent_script, project):
    skill = agent_script.home / ".codex" / "skills" / "heron"
    skill.mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: heron\ndescription: A bird.\n---\nStand on one leg.\n")
    with Command.open(codex, working_dir=project) as command:
        command.ask(f"$heron costs $PRICE, and [$heron]({skill / 'SKILL.md'}) too")
        command.ask("$heron", expand=True)
    assert ["one leg" in request.transcript for request in agent_script.requests] == [False, True]
    assert "$PRICE" in agent_script.requests[0].text


@pytest.mark.parametrize("model", [None, "gpt-5.5"])
def test_a_turn_waits_for_its_subagent_and_an_interrupt_ends_both(codex, agent_script, project, model):
    agent_script.route("boss-one", spawn("helper-one"), say("delegated"), spawn("helper-two"), say("again"))
    agent_script.add(say("from below", delay=0.5), hang("stuck below"))
    with Command.open(codex, working_dir=project, model=model) as command:
        events = [event for event in command.send("boss-one")]
        texts = {event.text: event.agent_id for event in of_type(TextEvent, events)}
        assert texts["delegated"] is None is not texts["from below"]
        assert (events[-1].result.text, events[-1].result.usage.total_tokens) == ("delegated", 330)
        assert of_type(UnknownEvent, events) == []

        turn, pid = command.send("more"), command.pid
        waiting = {"again", "stuck"}
        for event in turn:
            waiting.discard(getattr(event, "text", None))
            if not waiting:
                break
        turn.interrupt()
        assert ((turn.result()).status, command.pid) == ("interrupted", pid)


@pytest.mark.parametrize("background", [False, True])
def test_a_command_outlives_its_turn_only_in_the_background(codex, agent_script, project, background):
    agent_script.add(call("exec_command", cmd=SLEEPER, yield_time_ms=500))
    agent_script.add(lambda _: twins.Tools.until(lambda: sleeper_pid(project), 60) and say("left it"))
    options = {"permissions": "ask-before-edit", "on_permission": approve, "background": background}
    with Command.open(codex, working_dir=project, **options) as command:
        command.ask("go")
        pid = Tools.until(lambda: sleeper_pid(project))
        if background:
            assert is_running(pid)
            assert not command.wait_idle(timeout=0.05)
            command.interrupt()
        Tools.until(lambda: not is_running(pid))
        assert command.wait_idle(timeout=30)
        assert (command.ask("next")).tool_calls == []


def test_a_key_logs_in_without_being_stored_and_a_bad_login_raises_at_once(codex, agent_script, project):
    config = agent_script.home / ".codex" / "config.toml"
    settings = re.sub("env_key = .*", "requires_openai_auth = true", config.read_text())
    config.write_text(settings.replace("stream_max_retries = 0", "stream_max_retries = 5"))
    with Command.open(
        codex.replace(env={**codex.env, "OPENAI_API_KEY": "x"}), working_dir=project
    ) as command:
        with pytest.raises(AuthError, match="CODEX_API_KEY"):
            command.ask("go")

        command.provider = codex.replace(env={**codex.env, "CODEX_API_KEY": "dummy-key"})
        assert (command.ask("go")).text == "ok"
        agent_script.default = fail(401)
        with pytest.raises(AuthError):
            command.ask("go")
    assert len(agent_script.requests) <= 3
    assert not (config.parent / "auth.json").exists()


def test_missed_turns_arrive_as_messages_of_their_own(codex, agent_script, project):
    agent_script.add(say("a heron"))
    with Command.open(agent_script.provider(), working_dir=project) as command:
        command.ask("name a bird")
        command.set_provider(codex).ask("and another")
    items = agent_script.requests[-1].body["input"]
    said = [(item["role"], item["content"][0]["text"]) for item in items if item.get("role") in ("user", "assistant")]
    assert [pair for pair in said if not pair[1].startswith("<")] == [
        ("user", "name a bird"),
        ("assistant", "a heron"),
        ("user", "and another"),
    ]


def test_tools_called_from_a_script_are_held_to_the_mode(codex, agent_script, project):
    agent_script.add(call("exec", input='await tools.exec_command({cmd: "touch scripted"})'), say("done"))
    with Command.open(codex, working_dir=project, permissions="dont-ask") as command:
        result = command.ask("go")
    assert ([denied.command for denied in result.denials], list(project.iterdir())) == (["touch scripted"], [])
