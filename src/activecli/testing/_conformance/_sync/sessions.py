# Generated from src/activecli/testing/_conformance/_async/sessions.py by build_sync.py. Do not edit.
"""A conversation outlives its process."""

import uuid

import psutil
import pytest

from activecli import (
    BudgetExceededError,
    BudgetTracker,
    CliExitedError,
    Command,
    ResumeError,
    TextDeltaEvent,
)
from activecli.testing import hang, say, write
from activecli.testing._conformance.helpers import if_declared, streamed
from activecli.testing._conformance.leaks import argv_of, is_running, working_in
from activecli.testing._conformance.needs import needs


@needs("dont-ask", "auto-edit")
def test_a_new_mode_takes_effect_in_the_same_conversation(open_command, agent_script, project):
    step = write(str(project / "a.txt"), "a\n")
    agent_script.add(step, say("refused"), step, say("written"))
    with open_command(permissions="dont-ask") as command:
        first = command.ask("first try")
        assert not (project / "a.txt").exists()
        command.permissions = "auto-edit"
        second = command.ask("second try")

    assert (project / "a.txt").read_text() == "a\n"
    assert first.session_id == second.session_id
    assert "first try" in agent_script.requests[-1].transcript


@needs("resume")
def test_a_killed_cli_fails_the_turn_and_the_next_send_resumes(
    open_command, provider, agent_script, project, place
):
    agent_script.add(say("noted"), hang("thinking"), say("resumed"))
    with open_command() as command:
        first = command.ask("remember the heron")
        turn = command.send("go on")
        pid = command.pid
        for event in turn:
            if isinstance(event, TextDeltaEvent):
                break
        if place is None:
            psutil.Process(pid).kill()
        else:  # `pid` is that of the program which leads to the place.
            # A container's processes are its engine's children.
            ours = [*psutil.Process().children(recursive=True), *map(psutil.Process, working_in(project))]
            next(one for one in ours if provider.binary in argv_of(one)[:2]).kill()
        with pytest.raises(CliExitedError) as caught:
            turn.result()
        assert (caught.value.exit_code, caught.value.session_id) == (-9, first.session_id)

        after = command.ask("are you there")
        assert not is_running(pid)
    assert (after.text, after.session_id) == ("resumed", first.session_id)
    assert "remember the heron" in agent_script.requests[-1].transcript


@needs("resume")
def test_another_command_carries_on_from_saved_state_or_a_session_id(open_command, provider, agent_script, place):
    agent_script.add(say("one"), say("two"), say("three"))
    with open_command(permissions=if_declared(provider, "auto-edit")) as original:
        original.ask("remember the heron")
        state = original.save()

    with Command.load(state, provider, place=place) as loaded:
        assert (loaded.session_id, loaded.total_cost_usd) == (original.session_id, original.total_cost_usd)
        assert (loaded.permissions, loaded.pid) == (None, None)
        loaded.ask("and the otter")
    assert [result.text for result in loaded.history] == ["one", "two"]
    assert agent_script.requests[1].transcript.count("remember the heron") == 1

    with open_command(resume=original.session_id) as resumed:
        assert (resumed.ask("which animals")).session_id == original.session_id
    assert "and the otter" in agent_script.requests[2].transcript


@needs("resume")
def test_a_failed_resume_never_starts_afresh(open_command, agent_script):
    unknown = str(uuid.uuid4())
    with open_command(resume=unknown) as command:
        command.message = "carry on"
        for _ in range(2):
            with pytest.raises(ResumeError, match=unknown):
                command.ask()
        assert command.message == "carry on"
    assert agent_script.requests == []


def test_stopping_a_process_that_took_no_turn_leaves_the_command_usable(open_command, agent_script):
    agent_script.add(say("hello"))
    with open_command() as command:
        command.start()
        pid = command.pid
        command.stop()
        assert (command.pid, is_running(pid)) == (None, False)
        assert (command.ask("hi")).text == "hello"


@needs("usage")
def test_a_spent_budget_stops_every_command_that_shares_it(open_command, agent_script):
    budget = BudgetTracker(max_tokens=1)
    with open_command(budget=budget) as command, open_command(budget=budget) as other:
        result = command.ask("spend it")
        assert budget.total_tokens == result.usage.total_tokens > 1
        for each in (command, other):
            with pytest.raises(BudgetExceededError):
                each.ask("more")
        assert (len(agent_script.requests), other.pid) == (1, None)

        budget.reset()
        assert (command.ask("more")).status == "completed"


@needs("model")
def test_the_model_usage_and_cost_are_each_turns_own(open_command, provider, subject, agent_script):
    agent_script.add(say("one"), say("two"), say("three"))
    with open_command() as command:
        command.ask("first")
        command.model = subject.other_model
        command.ask("second")
        command.stop()
        events = [event for event in command.send("third, in a new process")]

    assert streamed(events) == "three"
    first, second, third = (request.model for request in agent_script.requests)
    assert first != second == third
    assert second.startswith(subject.other_model.rpartition("/")[2])
    if provider.capabilities.usage:
        # A change of model can take a further call, which summarises the history.
        counts = [(each.usage.input_tokens, each.usage.output_tokens) for each in command.history[::2]]
        assert counts == [(100, 10)] * 2
    costs = [result.cost_usd for result in command.history]
    if provider.capabilities.cost:
        assert costs[2] == pytest.approx(costs[1])
        assert min(costs) > 0
    else:
        assert costs == [None] * 3
