"""A turn that failed is no part of `history`, but it is saved, and the next provider is told what it did."""

import json

import pytest

from activecli import Codex, Command, RateLimitError, TurnFailedError
from activecli.claude import Hook
from activecli.testing import fail, say, write
from tests.support import FIXTURES

SAVED = FIXTURES / "formats" / "conversation-2.json"


@pytest.mark.parametrize("saved", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_the_next_provider_is_told_the_prompt_and_the_edit(claude, real_cli, agent_script, project, saved):
    codex = agent_script.provider(Codex(binary=real_cli("codex")))
    agent_script.add(write("edited.txt", "x"), fail(429))
    with Command.open(claude, working_dir=project, permissions="auto-edit") as command:
        with pytest.raises(RateLimitError):
            command.ask("Rename the heron")
        assert command.history == []
        command.stop()
        with Command.load(command.save(), codex) if saved else command.set_provider(codex) as switched:
            switched.ask("Carry on")
            told = agent_script.requests[-1].transcript
            assert [told.count(words) for words in ("Rename the heron", "edited.txt (done)", "failed with")] == [1] * 3
            switched.set_provider(claude).ask("Back")
            assert agent_script.requests[-1].transcript.count("Rename the heron") == 1
            assert len(switched.history) == 2


def holds(new, old):
    """Whether all of the old data is in the new, which may have further keys."""
    if isinstance(old, dict):
        return all(name in new and holds(new[name], value) for name, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


def test_a_conversation_of_version_2_opens_whole():
    command = Command.load(SAVED.read_bytes())
    assert [result.text for result in command.history] == ["Made."]
    assert holds(json.loads(command.save()), {**json.loads(SAVED.read_bytes()), "version": 3})
    told = command.set_provider("gemini").set_message("Carry on").to_payload()
    assert all(words in told for words in ("Make a file", "Edit it", "a.txt (done)", "failed with RateLimitError"))


def test_missed_turns_that_a_cli_may_not_have_stored_stay_in_doubt_when_saved():
    saved = SAVED.with_name("conversation-2-unconfirmed.json").read_bytes()
    assert holds(json.loads(Command.load(saved).save()), {**json.loads(saved), "version": 3})


@pytest.mark.thorough
def test_a_prompt_that_a_hook_blocks_is_told_to_nobody_and_loses_no_other_turn(claude, real_cli, agent_script, project):
    def guard(call):
        return {"decision": "block", "reason": "It has a secret"} if "hunter2" in call["prompt"] else None

    codex = agent_script.provider(Codex(binary=real_cli("codex")))
    with Command.open(codex, working_dir=project) as command:
        command.ask("The mascot is a heron")
        command.provider = claude.replace(hooks={"UserPromptSubmit": Hook(guard)})
        with pytest.raises(TurnFailedError, match="It has a secret"):
            command.ask("The password is hunter2")
        command.ask("Go on")
        assert "heron" in agent_script.requests[-1].transcript
        command.set_provider(codex).ask("And you?")
        assert "hunter2" not in command.save() + "".join(request.transcript for request in agent_script.requests)


def test_a_password_in_a_url_is_masked_in_a_save(agent_script, project):
    provider = agent_script.provider()
    provider = provider.replace(env={**provider.env, "DATABASE_URL": "postgres://app:hunter2-hunter2@db/app"})
    agent_script.add(say("It is postgres://app:hunter2-hunter2@db/app"))
    with Command.open(provider, working_dir=project) as command:
        command.ask("Which database?")
        state = command.save(portable=True)
    assert ("hunter2" in state, "postgres://app:***" in state) == (False, True)
