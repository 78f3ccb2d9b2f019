"""A turn goes on with the next provider after a usage limit or an outage."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest

from activecli import (
    Acp,
    AsyncCommand,
    AuthError,
    BudgetTracker,
    DeadlineError,
    NoticeEvent,
    ProviderChangedEvent,
    RateLimitError,
    RetryEvent,
    RetryPolicy,
    UnsupportedError,
)
from activecli._providers import resolve
from activecli.testing import answer, fail, hang, run, say, tool, usage_limit
from tests.support.agents import of_type
from tests.support.twins import AsyncTools


@dataclass
class Count:
    lines: int


@pytest.fixture
def scripted(real_cli, agent_script):
    return lambda name: agent_script.provider(resolve(name).replace(binary=real_cli(name), kill_grace=10))


@pytest.fixture
def open_stand_in(agent_script, project):
    """Each fallback is the stand-in with a model of its own."""
    provider = agent_script.provider()

    def open_command(*models, **options):
        fallback = [(provider, model) if isinstance(model, str) else model for model in models]
        return AsyncCommand.open(provider, working_dir=project, model="first", fallback=fallback, **options)

    return open_command


@pytest.mark.thorough
async def test_the_next_provider_is_told_what_was_done(open_command, provider, scripted, agent_script, project):
    def lookup() -> str:
        """Look it up."""
        return "found-it"

    other, events = scripted("codex" if provider.name == "claude" else "claude"), []
    agent_script.add(run("mktemp -p . made-XXXX"), usage_limit(), tool("lookup"), answer(Count(1)), say("later"))
    options = {"allow": ["mktemp *"], "permissions": "dont-ask", "tools": [lookup], "on_event": events.append}
    async with open_command(fallback=[other], budget=(budget := BudgetTracker(max_tokens=10**6)), **options) as command:
        result = await command.ask("Count the herons", output=Count)
        assert command.provider == other
        await command.ask("And then?")

    [made], [change] = project.glob("made-*"), of_type(ProviderChangedEvent, events)
    told = agent_script.requests[2].transcript
    assert (told.count("Count the herons"), "(done)" in told, made.name in told) == (1, True, True)
    assert (change.provider, result.provider, result.output) == (other.name, other.name, Count(1))
    assert [call.name for call in result.tool_calls][1:2] == ["lookup"]
    assert result.usage.total_tokens == 330 == budget.total_tokens - 110
    assert (result.cost_usd is not None) == (provider.name == "opencode")
    assert [one.provider for one in command.history] == [other.name] * 2


async def test_an_outage_is_retried_first_and_the_command_stays(open_stand_in, agent_script):
    agent_script.add(fail(500), fail(529), fail(500), say("done"))
    events, retry = [], RetryPolicy(max_attempts=2, initial_backoff=0)
    async with open_stand_in("second", retry=retry, on_event=events.append) as command:
        result = await command.ask("go")
        await command.ask("more")
    assert [request.model for request in agent_script.requests] == ["first"] * 2 + ["second"] * 3
    assert (result.text, result.model, command.model) == ("done", "second", "second")
    steps = [type(event) for event in of_type(RetryEvent | ProviderChangedEvent, events)]
    assert steps == [RetryEvent, ProviderChangedEvent, RetryEvent]


async def test_with_none_left_the_earliest_reset_is_raised(open_stand_in, agent_script):
    agent_script.add(usage_limit(9000), usage_limit(3600), usage_limit(90_000), usage_limit(80_000))
    async with open_stand_in("second", "third") as command:
        for _ in "first turn", "second turn, which passes over those that are known to be limited":
            with pytest.raises(RateLimitError) as caught:
                await command.ask("go")
            assert abs(caught.value.resets_at - datetime.now(UTC) - timedelta(hours=1)) < timedelta(minutes=5)
    assert [request.model for request in agent_script.requests] == ["first", "second", "third", "third"]
    assert caught.value.result.model == "third"


async def test_a_fallback_that_cannot_start_or_log_in_is_passed_over(open_stand_in, agent_script, tmp_path):
    agent_script.add(usage_limit(), fail(401), say("done"))
    missing, events = resolve("codex").replace(binary=tmp_path / "missing"), []
    async with open_stand_in(missing, "second", "third", on_event=events.append) as command:
        assert (await command.ask("go")).model == "third"
    assert any("codex is passed over" in notice.text for notice in of_type(NoticeEvent, events))
    assert [event.provider for event in of_type(ProviderChangedEvent, events)] == ["claude"] * 2


async def test_the_limit_is_raised_if_no_fallback_starts(open_stand_in, agent_script, tmp_path):
    agent_script.add(run("ls"), usage_limit())
    async with open_stand_in(resolve("codex").replace(binary=tmp_path / "missing")) as command:
        with pytest.raises(RateLimitError, match="CliNotFoundError") as caught:
            await command.ask("go")
        assert (command.provider.name, caught.value.result.provider) == ("claude", "claude")
        assert len(caught.value.result.tool_calls) == 1
        assert pytest.approx(command.total_cost_usd) == caught.value.result.cost_usd > 0


async def test_other_failures_do_not_fall_back(open_stand_in, agent_script):
    agent_script.add(fail(401))
    async with open_stand_in("second") as command:
        with pytest.raises(AuthError):
            await command.ask("go")
    assert command.model == "first"


async def test_the_timeout_spans_all_attempts(open_stand_in, agent_script):
    agent_script.add(usage_limit(), hang())
    async with open_stand_in("second") as command:
        turn = await command.send("go", timeout=600)
        began = turn._state.attempt.started
        await AsyncTools.until(lambda: len(agent_script.requests) == 2)
        await AsyncTools.elapse(command, 600)
        with pytest.raises(DeadlineError):
            await turn.result()
    assert (turn._state.attempt.spec.setup.model, turn._state.attempt.started) == ("second", pytest.approx(began - 600))


def test_open_checks_each_fallback(project):
    with pytest.raises(UnsupportedError, match="gemini does not support the mode auto"):
        AsyncCommand.open("claude", permissions="auto", fallback=["codex", "gemini"])
    with pytest.raises(UnsupportedError, match="codex reports no cost"):
        AsyncCommand.open("claude", budget=BudgetTracker(max_usd=1), fallback=["codex"])
    with pytest.raises(UnsupportedError, match="background"):
        AsyncCommand.open("claude", background=True, fallback=[Acp(["agent"])])
    with pytest.raises(TypeError, match="a list of providers"):
        AsyncCommand.open("claude", fallback="codex")
