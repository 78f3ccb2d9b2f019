"""Whoever waits, and whatever else is going on, the wait ends and the answer is the turn's own."""

import json

import pytest

from activecli import (
    ActiveCliError,
    AsyncCommand,
    AuthError,
    BudgetExceededError,
    BudgetTracker,
    DeadlineError,
    RetryPolicy,
    TextEvent,
    TurnFailedError,
)
from activecli._providers.claude.adapter import ClaudeAdapter
from tests.support.agents import approve
from tests.support.fakes import do
from tests.support.twins import AsyncTools

SECRET = "sk-dummy-0123456789abcdef"
OWN_TURN = do.say("a"), do.result(), do.init(), do.say("by itself"), do.mark(), do.hang()


@pytest.fixture(autouse=True)
def _readers_are_soon_missed(monkeypatch):
    monkeypatch.setattr("activecli._command.turn.READER_AWAY", 0.1)


async def test_result_denies_a_request_once_the_other_reader_has_left(fake):
    async def read_a_little():
        async for event in turn:
            if isinstance(event, TextEvent):
                break

    async def wait():
        await AsyncTools.until(lambda: turn._state.reader.present)
        fake.release()
        return await turn.result()

    fake.turn(do.gate(), do.say("hi"), do.ask(), do.say("done"))
    async with AsyncCommand.open(fake.provider()) as command:
        turn = await command.send("go")
        _, result = await AsyncTools.gather(read_a_little, wait)
    assert (result.status, fake.behaviors) == ("completed", ["deny"])


@pytest.mark.parametrize(("handler", "behavior"), [(None, "deny"), (approve, "allow")])
async def test_wait_idle_sees_to_the_requests_of_a_turn_that_nobody_reads(fake, handler, behavior):
    fake.turn(do.ask(), do.say("done"))
    async with AsyncCommand.open(fake.provider(), on_permission=handler) as command:
        await AsyncTools.gather(lambda: command.send("go"))  # In another task or thread.
        assert await command.wait_idle(20)
    assert fake.behaviors == [behavior]


@pytest.mark.runtimes("blocking")
async def test_a_budgets_callback_may_close_the_command(fake):
    budget = BudgetTracker(max_usd=1e-6, on_exceeded=lambda total: command.aclose())
    async with AsyncCommand.open(fake.provider(), budget=budget) as command:
        assert (await command.ask("go")).text == "echo: go"
        await AsyncTools.until(lambda: command.pid is None)


async def test_start_and_a_timeout_do_not_wait_out_the_agents_own_turn(fake):
    fake.turn(*OWN_TURN)
    async with AsyncCommand.open(fake.provider()) as command:
        await command.ask("go")
        await AsyncTools.until(lambda: command._state.status.agent_turn)
        await command.start()
        with pytest.raises(DeadlineError, match="turn of its own"):
            await command.ask("next", timeout=0.1)
        assert (command.message, fake.prompts) == ("next", ["go"])


async def test_steering_does_not_hide_a_failure(fake):
    fake.turn(do.gate(), do.fail(500, "API Error: 500"))
    async with AsyncCommand.open(fake.provider()) as command:
        turn = await command.send("the job")
        assert await turn.steer("and this")
        fake.release()
        with pytest.raises(TurnFailedError, match="500"):
            await turn.result()


async def test_a_fault_in_an_adapter_does_not_give_its_turns_answer_to_the_next(fake, monkeypatch):
    monkeypatch.setattr(ClaudeAdapter, "answer", lambda *_: 1 / 0)
    fake.turn(do.ask(), do.say("the first answer"))
    async with AsyncCommand.open(fake.provider(), on_permission=approve) as command:
        with pytest.raises(ActiveCliError, match="ZeroDivisionError"):
            await command.ask("first")
        assert (await command.ask("second")).text == "echo: second"


async def test_a_secret_in_a_failure_to_start_is_masked(fake):
    fake.launch(do.frame(type="result", is_error=True, errors=[f"bad key {SECRET}"]), do.sleep(5))
    async with AsyncCommand.open(fake.provider(env={"ANTHROPIC_API_KEY": SECRET})) as command:
        with pytest.raises(TurnFailedError, match=r"bad key \*\*\*"):
            await command.ask("go")


async def test_interrupting_a_turn_also_stops_its_background_commands(fake):
    fake.turn(do.system("background_tasks_changed", tasks=[{"task_id": "t1"}]), do.say("a"), do.hang())
    async with AsyncCommand.open(fake.provider(), background=True) as command:
        async for event in await command.send("go"):
            if isinstance(event, TextEvent):
                break
        await command.interrupt()
    assert "stop_task" in fake.controls


async def test_missed_turns_are_told_again_after_a_crash(fake):
    fake.turn().turn().turn(do.exit(1))
    async with AsyncCommand.open(fake.provider()) as command:
        await command.ask("one")
        await command.ask("the missed one")
    state = json.loads(command.save())
    state["sessions"]["claude"]["told"] = 1
    async with AsyncCommand.load(json.dumps(state), fake.provider(), retry=RetryPolicy(initial_backoff=0)) as command:
        await command.ask("three")
    assert ["the missed one" in prompt for prompt in fake.prompts[2:]] == [True, True]


async def test_a_session_id_that_is_in_use_is_resumed(fake):
    fake.launch(do.stderr("Error: Session ID 1 is already in use."), do.exit(1))
    async with AsyncCommand.open(fake.provider()) as command:
        assert (await command.ask("hi")).text == "echo: hi"
    assert fake.option("--session-id", 0) == fake.option("--resume", 1) == command.session_id


async def test_the_clis_own_spending_limit_has_its_error(fake):
    fake.turn(do.result(subtype="error_max_budget_usd", is_error=True, terminal_reason="budget_exhausted"))
    async with AsyncCommand.open(fake.provider()) as command:
        with pytest.raises(BudgetExceededError, match="max_budget_usd"):
            await command.ask("hi")


async def test_commands_whose_login_fails_together_each_raise_once(fake):
    async def ask():
        async with AsyncCommand.open(fake.provider(), retry=RetryPolicy(initial_backoff=0)) as command:
            await command.ask("hi")

    for _ in range(20):
        fake.turn(do.fail(401, "Invalid API key"))
    assert [type(error) for error in await AsyncTools.gather(*[ask] * 5)] == [AuthError] * 5
    assert len(fake.prompts) == 5
