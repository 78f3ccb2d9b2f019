"""What holds while a turn changes hands, where the fallback can do less than the first provider."""

import itertools
import sys
import time
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from msgspec.structs import replace

from activecli import (
    Acp,
    Claude,
    Command,
    DeadlineError,
    NoticeEvent,
    Permissions,
    RateLimitError,
    RetryPolicy,
    TextDeltaEvent,
    UnsupportedError,
)
from activecli._command.attempt import Attempt
from activecli._command.fallback import Choice
from activecli.testing import call, fail, hang, run, say, usage_limit
from tests.support.agents import approve, of_type
from tests.support.twins import Tools

MUTE = Acp([sys.executable, "-c", "import time; time.sleep(600)"], startup_timeout=600)


class Plain(Claude):
    name = "plain"
    capabilities = replace(Claude.capabilities, steer=False, modes=frozenset({Permissions.PLAN}))


@pytest.fixture
def cli(agent_script):
    return agent_script.provider()


@pytest.fixture
def plain(cli):
    return Plain(cli.binary, clear_env=True, env=cli.env)


@pytest.fixture
def open_cli(cli, project):
    return partial(Command.open, cli, working_dir=project, model="first", on_permission=approve)


def run_short_of_time(monkeypatch, handover):
    """Leave a turn half a second of its `timeout` as that handover begins, however long the CLIs have taken."""
    hand_over, count = Attempt.hand_over, itertools.count(1)

    def late(attempt, *args):
        if next(count) == handover:
            attempt._started = time.monotonic() - attempt.spec.timeout + 0.5
        return hand_over(attempt, *args)

    monkeypatch.setattr(Attempt, "hand_over", late)


def test_a_fallback_that_is_slow_to_start_does_not_outlast_the_timeout(open_cli, cli, agent_script, monkeypatch):
    run_short_of_time(monkeypatch, handover=1)
    agent_script.add(run("ls"), usage_limit())
    with open_cli(fallback=[MUTE, (cli, "third")]) as command:
        with pytest.raises(DeadlineError) as caught:
            command.ask("go", timeout=600)
        assert (caught.value.option, command.pid, command.provider) == ("timeout", None, cli)
    assert "third" not in [request.model for request in agent_script.requests]


def test_nor_does_its_wait_for_a_retry(open_cli, cli, agent_script, monkeypatch):
    run_short_of_time(monkeypatch, handover=2)
    agent_script.add(run("ls"), usage_limit(), fail(500))
    retry = RetryPolicy(max_attempts=2, initial_backoff=600, max_backoff=600)
    with open_cli(fallback=[(cli, "second")], retry=retry) as command, pytest.raises(DeadlineError):
        command.ask("go", timeout=600)
    assert len(agent_script.requests) == 3


@pytest.mark.parametrize("end", ["interrupt", "stop", "close"])
def test_a_fallback_can_be_ended_as_it_starts(end, open_cli, agent_script):
    agent_script.add(run("ls"), usage_limit())
    with open_cli(fallback=[MUTE]) as command:
        turn = command.send("go")
        Tools.until(lambda: (command._state.status.process or [None])[0] == MUTE)
        getattr(command, end)()
        assert command.pid is None
        if end != "close":
            assert (turn.result().status, len(turn.result().tool_calls)) == ("interrupted", 1)


def test_calls_during_the_turn_go_by_the_fallback(open_cli, plain, agent_script):
    agent_script.add(usage_limit(), hang("Let me"))
    with open_cli(fallback=[plain]) as command, command.send("go") as turn:
        next(event for event in turn if isinstance(event, TextDeltaEvent) and "Let" in event.text)
        assert command.models()
        with pytest.raises(UnsupportedError, match="plain does not support steer"):
            turn.steer("And this")


def test_a_fallback_that_lacks_the_mode_of_an_approved_plan_is_passed_over(open_cli, cli, plain, agent_script):
    agent_script.add(call("ExitPlanMode", plan="Do it"), usage_limit(), say("done"))
    events, options = [], {"permissions": "plan", "on_plan": lambda plan: plan.approve(permissions="auto-edit")}
    with open_cli(fallback=[plain, (cli, "third")], on_event=events.append, **options) as command:
        assert command.ask("go").model == "third"
    assert any("plain is passed over" in notice.text for notice in of_type(NoticeEvent, events))


def test_a_fork_never_falls_back_to_a_provider_that_only_its_parent_had(open_cli, cli, agent_script):
    agent_script.add(usage_limit(), say("done"), usage_limit(), usage_limit())
    strict = cli.replace(disallowed_tools=["Bash"])
    with open_cli(fallback=[(cli, "second")]) as parent:
        parent.ask("go")
        ended = RateLimitError("A limit", resets_at=datetime.now(UTC) - timedelta(hours=1))
        parent._state.policy.exhausted.note(Choice(cli, "first"), ended)
        with parent.fork(provider=strict, fallback=[(strict, "third")]) as fork, pytest.raises(RateLimitError):
            fork.ask("go on")
        agent_script.add(usage_limit(), say("back"))
        assert parent.ask("again").model == "first"
