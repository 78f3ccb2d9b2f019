"""Deadlines and retries."""

import pytest

from activecli import (
    AsyncCommand,
    CliExitedError,
    DeadlineError,
    RateLimitError,
    ResultEvent,
    RetryEvent,
    RetryPolicy,
    TextDeltaEvent,
    ToolCallEvent,
    TurnFailedError,
    TurnFailedEvent,
)
from tests.support.fakes import do, only
from tests.support.twins import AsyncTools

RATE_LIMIT = do.fail(429, "slow down", "rate_limit")
AT_ONCE = RetryPolicy(initial_backoff=0)


async def first(kind, turn):
    while not isinstance(await turn.next_event(), kind):
        pass


async def test_a_timeout_ends_a_turn_that_keeps_talking_though_nobody_waits(fake):
    fake.turn(do.stream(*"x" * 3000, gap=0.01))
    async with AsyncCommand.open(fake.provider(), timeout=0.15) as command:
        await command.start()
        turn = await command.send("one")
        await AsyncTools.until(lambda: turn.done)
        with pytest.raises(DeadlineError, match="timeout"):
            await turn.result()
        assert (await command.ask("two", timeout=20)).text == "echo: two"
    assert len(fake.launches) == 1


async def test_idle_timeout_bounds_silence_only(fake):
    fake.turn(*(step for word in "abc" for step in (do.gate(word), do.stream(word))), do.hang())
    async with AsyncCommand.open(fake.provider(), idle_timeout=600) as command:
        turn = await command.send("hi")
        for word in "abc":
            fake.release(word)
            await first(TextDeltaEvent, turn)
            await AsyncTools.elapse(command, 400)
        assert not turn.done
        await AsyncTools.elapse(command, 200)
        with pytest.raises(DeadlineError, match="idle_timeout") as caught:
            await turn.result()
    assert caught.value.result.text == "abc"


async def test_idle_timeout_stands_still_while_a_tool_runs(fake):
    fake.turn(do.tool(), do.gate(), do.tool_result(), do.stream("after"), do.hang())
    async with AsyncCommand.open(fake.provider(), idle_timeout=600) as command:
        turn = await command.send("hi")
        await first(ToolCallEvent, turn)
        await AsyncTools.elapse(command, 900)
        fake.release()
        await first(TextDeltaEvent, turn)
        assert "interrupt" not in fake.controls
        await AsyncTools.elapse(command, 600)
        with pytest.raises(DeadlineError) as caught:
            await turn.result()
    assert caught.value.result.text == "after"


async def test_timeout_runs_on_while_a_tool_runs(fake):
    fake.turn(do.tool(), do.hang())
    async with AsyncCommand.open(fake.provider()) as command:
        with pytest.raises(DeadlineError):
            await command.ask("hi", timeout=0.1)


async def test_both_clocks_stand_still_while_a_person_thinks(fake):
    async def think_it_over(event):
        await AsyncTools.elapse(command, 900)
        event.approve()

    fake.turn(do.ask(), do.stream("after"), do.hang())
    options = {"timeout": 600, "idle_timeout": 600, "on_permission": think_it_over}
    async with AsyncCommand.open(fake.provider(), **options) as command:
        turn = await command.send("hi")
        await first(TextDeltaEvent, turn)
        assert "interrupt" not in fake.controls
        await AsyncTools.elapse(command, 600)
        with pytest.raises(DeadlineError) as caught:
            await turn.result()
    assert (fake.behaviors, caught.value.result.text) == (["allow"], "after")


async def test_no_clock_runs_between_turns(fake):
    async with AsyncCommand.open(fake.provider(), timeout=600, idle_timeout=600) as command:
        turn = await command.send("one")
        await turn.result()
        await AsyncTools.elapse(command, 900)
        assert (await command.ask("two")).status == "completed"
    assert fake.controls == ["initialize"]


@pytest.mark.parametrize(
    "fault",
    [RATE_LIMIT, do.fail(529, "overloaded", "server_error"), do.exit(1)],
    ids=["rate-limit", "server-error", "crash"],
)
async def test_a_passing_fault_is_retried_within_one_turn(fake, fault):
    fake.turn(do.say("first try"), fault)
    async with AsyncCommand.open(fake.provider(), retry=AT_ONCE) as command:
        events = [event async for event in await command.send("hi")]
        assert [result.text for result in command.history] == ["echo: hi"]
    assert [type(event) for event in only(RetryEvent | ResultEvent | TurnFailedEvent, events)] == [
        RetryEvent,
        ResultEvent,
    ]
    assert fake.prompts == ["hi", "hi"]
    assert len({frame["uuid"] for frame in fake.received("user")}) == 2  # Claude drops a message whose id it has seen.


async def test_the_last_error_is_raised_and_every_attempt_is_charged(fake):
    for attempt in "123":
        fake.turn(do.fail(429, "slow down " + attempt, "rate_limit", cost=1))
    seen = []
    policy = RetryPolicy(max_attempts=3, initial_backoff=0.01, strategy="exponential")
    async with AsyncCommand.open(fake.provider(), retry=policy, on_event=seen.append) as command:
        with pytest.raises(RateLimitError, match="slow down 3"):
            await command.ask("hi")
        assert command.total_cost_usd == 3
    assert [event.delay for event in only(RetryEvent, seen)] == [0.01, 0.02]


@pytest.mark.parametrize(
    ("steps", "error"),
    [
        ([do.tool(), do.tool_result(), RATE_LIMIT], RateLimitError),
        ([do.tool(), do.exit(1)], CliExitedError),
        ([do.request("can_use_tool", tool_name="Bash", input={}), do.await_answer(), RATE_LIMIT], RateLimitError),
        ([do.fail(400, "bad request")], TurnFailedError),
    ],
    ids=["after-a-tool", "crash-in-a-tool", "after-a-request", "lasting-error"],
)
async def test_what_may_have_had_effects_or_cannot_pass_is_not_retried(fake, steps, error):
    fake.turn(*steps)
    async with AsyncCommand.open(fake.provider(), retry=AT_ONCE) as command:
        with pytest.raises(error):
            await command.ask("hi")
    assert fake.prompts == ["hi"]


@pytest.mark.parametrize("how", ["interrupt", "stop"])
async def test_the_wait_before_a_retry_can_be_ended(fake, how):
    fake.turn(RATE_LIMIT)
    async with AsyncCommand.open(fake.provider(), retry=RetryPolicy(initial_backoff=600, max_backoff=600)) as command:
        turn = await command.send("one")
        await first(RetryEvent, turn)
        await getattr(command, how)()
        assert (await turn.result()).status == "interrupted"
        await command.ask("two")
    assert fake.prompts == ["one", "two"]
