"""The real Gemini CLI, where it differs from other agents."""

import json

import pytest

from activecli import AuthError, Command, RetryEvent, TextDeltaEvent, UnknownEvent, UnsupportedError
from activecli.testing import break_stream, call, fail, hang, run, say, write
from tests.support.agents import of_type, streamed, vault
from tests.support.gemini import change_settings


@pytest.mark.thorough
def test_an_untrusted_folder_has_every_mode_and_loads_nothing_of_its_own(gemini, agent_script, project, monkeypatch):
    monkeypatch.setenv("ACTIVECLI_ALLOW_DANGEROUS", "1")
    settings = change_settings(agent_script, security={})
    before = settings.read_bytes()
    (project / ".gemini").mkdir()
    (project / ".gemini" / "settings.json").write_text(json.dumps({"mcpServers": vault()}))
    agent_script.add(write("no.txt", "x"), say("1"), write("yes.txt", "x"), write(".gemini/hook", "x"), say("2"))
    agent_script.add(run("touch ran"), say("3"))
    with Command.open(gemini, working_dir=project) as command:
        for mode in "plan", "auto-edit", "bypass":
            command.set_permissions(mode).ask("go")
    assert sorted(path.name for path in project.rglob("*")) == [".gemini", "ran", "settings.json", "yes.txt"]
    assert "mcp_vault_reveal" not in agent_script.requests[-1].tool_names

    refused = pytest.raises(UnsupportedError, match="trust_project=True")
    with Command.open(gemini, working_dir=project, mcp_servers=vault()) as command, refused:
        command.ask("go")
    with Command.open(gemini, working_dir=project, trust_project=True) as command:
        command.ask("go")
    assert "mcp_vault_reveal" in agent_script.requests[-1].tool_names
    assert settings.read_bytes() == before
    assert not settings.with_name("trustedFolders.json").exists()


def test_plan_outranks_the_users_allow_rules_until_a_plan_is_approved(gemini, agent_script, project):
    change_settings(agent_script, tools={"allowed": ["run_shell_command", "write_file"]})
    save_plan = write("steps.md", "1. Touch it.")  # In this mode a bare name is taken from the plans folder.
    leave = call("exit_plan_mode", plan_filename="steps.md")
    agent_script.add(run("touch early"), write(project / "early.txt", "x"), write(project / "early.md", "x"))
    agent_script.add(save_plan, leave, run("touch early"), say("waiting"), leave, run("touch late"), say("done"))
    plans = []

    def decide(event):
        plans.append(event.text)
        if len(plans) == 2:
            event.approve("auto-edit")

    with Command.open(gemini, working_dir=project, permissions="plan", on_plan=decide) as command:
        assert command.ask("plan it").plan == "1. Touch it."
        assert (command.permissions, list(project.iterdir())) == ("plan", [])
        pid = command.pid
        assert streamed(list(command.send("do it"))) == "done"
        command.ask("and so on")
        assert (command.permissions, command.pid) == ("auto-edit", pid)
    assert [path.name for path in project.iterdir()] == ["late"]


def test_what_a_cancel_takes_out_of_the_history_is_told_again(gemini, agent_script, project):
    agent_script.add(hang("half an answer"))
    with Command.open(gemini, working_dir=project, instructions="Speak Latin.") as command:
        assert "available" in command.ask("/help", expand=True).text.lower()
        with command.send("remember the heron") as turn:
            next(event for event in turn if isinstance(event, TextDeltaEvent))
        command.ask("which bird")
        command.ask("/help")

    last = agent_script.requests[-1]
    assert [last.transcript.count(words) for words in ("remember the heron", "Speak Latin.", "/help")] == [1, 1, 1]
    assert "software engineering" in last.system


def test_a_retry_is_an_event_and_can_be_interrupted(gemini, agent_script, project):
    change_settings(agent_script, general={"enableAutoUpdate": False, "enableAutoUpdateNotification": False})
    agent_script.default = fail(500)
    with Command.open(gemini, working_dir=project) as command:
        with command.send("go") as turn:
            retry = next(event for event in turn if isinstance(event, RetryEvent))
        assert (retry.attempt, turn.result().status) == (1, "interrupted")
        assert retry.delay >= 1


@pytest.mark.thorough
def test_a_missing_key_raises_before_the_turn(gemini, agent_script, project):
    provider = gemini.replace(env={**gemini.env, "GEMINI_API_KEY": None})
    with Command.open(provider, working_dir=project) as command, pytest.raises(AuthError, match="key is missing"):
        command.send("go")
    assert agent_script.requests == []


@pytest.mark.thorough
def test_the_text_of_a_cut_stream_is_discarded(gemini, agent_script, project):
    change_settings(agent_script, general={"enableAutoUpdate": False, "enableAutoUpdateNotification": False})
    agent_script.add(break_stream("lost", error=True), say("kept"))
    with Command.open(gemini, working_dir=project) as command:
        events = list(command.send("go"))
    kinds = ["session", "text_delta", "block_discarded", "retry", "text_delta", "context", "text", "usage", "result"]
    assert ([event.type for event in events], events[-1].result.text) == (kinds, "kept")


def test_a_subagent_neither_hangs_the_turn_nor_passes_the_ceiling(gemini, agent_script, project):
    steps = [call("invoke_agent", agent_name=name, prompt="ERRAND") for name in ("generalist", "codebase_investigator")]
    steps += run("touch by-subagent"), write("by-subagent.txt", "x")
    agent_script.add(*steps)
    agent_script.default = lambda request: say("done" if "invoke_agent" in request.tool_names else "from below")
    with Command.open(gemini, working_dir=project, permissions="ask-before-edit") as command:
        events = list(command.send("go", timeout=40))
    assert "ERRAND" in agent_script.requests[2].transcript
    assert streamed(events) == events[-1].result.text == "done"
    assert of_type(UnknownEvent, events) == []
    assert list(project.iterdir()) == []


@pytest.mark.thorough
def test_a_conversation_whose_only_turn_was_cancelled_goes_on_in_a_new_process(gemini, agent_script, project):
    agent_script.default = lambda request: say("here") if "second" in request.text else hang()
    with Command.open(gemini, working_dir=project) as command:
        command.send("first").interrupt()
        command.stop()
        assert command.ask("second").text == "here"
