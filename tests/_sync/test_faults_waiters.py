# Generated from tests/_async/test_faults_waiters.py by build_sync.py. Do not edit.
"""Whoever waits, and whatever else is going on, the wait ends and the answer is the turn's own."""

import json

import pytest

from activecli import (
    ActiveCliError,
    AuthError,
    BudgetExceededError,
    BudgetTracker,
    Command,
    DeadlineError,
    RetryPolicy,
    TextEvent,
    TurnFailedError,
)
from activecli._providers.claude.adapter import ClaudeAdapter
from tests.support.agents import approve
from tests.support.fakes import do
from tests.support.twins import Tools

SECRET = "sk-dummy-0123456789abcdef"
OWN_TURN = do.say("a"), do.result(), do.init(), do.say("by itself"), do.mark(), do.hang()


@pytest.fixture(autouse=True)
def _readers_are_soon_missed(monkeypatch):
    monkeypatch.setattr("activecli._command.turn.READER_AWAY", 0.1)


def test_result_denies_a_request_once_the_other_reader_has_left(fake):
    def read_a_little():
        for event in turn:
            if isinstance(event, TextEvent):
                break

    def wait():
        Tools.until(lambda: turn._state.reader.present)
        fake.release()
        return turn.result()

    fake.turn(do.gate(), do.say("hi"), do.ask(), do.say("done"))
    with Command.open(fake.provider()) as command:
        turn = command.send("go")
        _, result = Tools.gather(read_a_little, wait)
    assert (result.status, fake.behaviors) == ("completed", ["deny"])


@pytest.mark.parametrize(("handler", "behavior"), [(None, "deny"), (approve, "allow")])
def test_wait_idle_sees_to_the_requests_of_a_turn_that_nobody_reads(fake, handler, behavior):
    fake.turn(do.ask(), do.say("done"))
    with Command.open(fake.provider(), on_permission=handler) as command:
        Tools.gather(lambda: command.send("go"))  # In another task or thread.
        assert command.wait_idle(20)
    assert fake.behaviors == [behavior]


@pytest.mark.runtimes("blocking")
def test_a_budgets_callback_may_close_the_command(fake):
    budget = BudgetTracker(max_usd=1e-6, on_exceeded=lambda total: command.close())
    with Command.open(fake.provider(), budget=budget) as command:
        assert (command.ask("go")).text == "echo: go"
        Tools.until(lambda: command.pid is None)


def test_start_and_a_timeout_do_not_wait_out_the_agents_own_turn(fake):
    fake.turn(*OWN_TURN)
    with Command.open(fake.provider()) as command:
        command.ask("go")
        Tools.until(lambda: command._state.status.agent_turn)
        command.start()
        with pytest.raises(DeadlineError, match="turn of its own"):
            command.ask("next", timeout=0.1)
        assert (command.message, fake.prompts) == ("next", ["go"])


def test_steering_does_not_hide_a_failure(fake):
    fake.turn(do.gate(), do.fail(500, "API Error: 500"))
    with Command.open(fake.provider()) as command:
        turn = command.send("the job")
        assert turn.steer("and this")
        fake.release()
        with pytest.raises(TurnFailedError, match="500"):
            turn.result()


def test_a_fault_in_an_adapter_does_not_give_its_turns_answer_to_the_next(fake, monkeypatch):
    monkeypatch.setattr(ClaudeAdapter, "answer", lambda *_: 1 / 0)
    fake.turn(do.ask(), do.say("the first answer"))
    with Command.open(fake.provider(), on_permission=approve) as command:
        with pytest.raises(ActiveCliError, match="ZeroDivisionError"):
            command.ask("first")
        assert (command.ask("second")).text == "echo: second"


def test_a_secret_in_a_failure_to_start_is_masked(fake):
    fake.launch(do.frame(type="result", is_error=True, errors=[f"bad key {SECRET}"]), do.sleep(5))
    with Command.open(fake.provider(env={"ANTHROPIC_API_KEY": SECRET})) as command:
        with pytest.raises(TurnFailedError, match=r"bad key \*\*\*"):
            command.ask("go")


def test_interrupting_a_turn_also_stops_its_background_commands(fake):
    fake.turn(do.system("background_tasks_changed", tasks=[{"task_id": "t1"}]), do.say("a"), do.hang())
    with Command.open(fake.provider(), background=True) as command:
        for event in command.send("go"):
            if isinstance(event, TextEvent):
                break
        command.interrupt()
    assert "stop_task" in fake.controls


def test_missed_turns_are_told_again_after_a_crash(fake):
    fake.turn().turn().turn(do.exit(1))
    with Command.open(fake.provider()) as command:
        command.ask("one")
        command.ask("the missed one")
    state = json.loads(command.save())
    state["sessions"]["claude"]["told"] = 1
    with Command.load(json.dumps(state), fake.provider(), retry=RetryPolicy(initial_backoff=0)) as command:
        command.ask("three")
    assert ["the missed one" in prompt for prompt in fake.prompts[2:]] == [True, True]


def test_a_session_id_that_is_in_use_is_resumed(fake):
    fake.launch(do.stderr("Error: Session ID 1 is already in use."), do.exit(1))
    with Command.open(fake.provider()) as command:
        assert (command.ask("hi")).text == "echo: hi"
    assert fake.option("--session-id", 0) == fake.option("--resume", 1) == command.session_id


def test_the_clis_own_spending_limit_has_its_error(fake):
    fake.turn(do.result(subtype="error_max_budget_usd", is_error=True, terminal_reason="budget_exhausted"))
    with Command.open(fake.provider()) as command:
        with pytest.raises(BudgetExceededError, match="max_budget_usd"):
            command.ask("hi")


def test_commands_whose_login_fails_together_each_raise_once(fake):
    def ask():
        with Command.open(fake.provider(), retry=RetryPolicy(initial_backoff=0)) as command:
            command.ask("hi")

    for _ in range(20):
        fake.turn(do.fail(401, "Invalid API key"))
    assert [type(error) for error in Tools.gather(*[ask] * 5)] == [AuthError] * 5
    assert len(fake.prompts) == 5
