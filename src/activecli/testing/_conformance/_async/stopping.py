"""Interrupts, deadlines, failures and retries: the turn ends, and the next one is its own."""

import pytest

from activecli import (
    AuthError,
    DeadlineError,
    RateLimitError,
    RetryEvent,
    RetryPolicy,
    TextDeltaEvent,
    ToolCallEvent,
    TurnFailedError,
    TurnFailedEvent,
)
from activecli.testing import fail, hang, run, say
from activecli.testing._conformance.helpers import SLEEPER, approve, if_declared, of_type, sleeper_pid, streamed
from activecli.testing._conformance.leaks import is_running
from activecli.testing._conformance.needs import needs
from activecli.testing._conformance.waiting import AsyncTools


async def read_up_to(text, turn):
    events = []
    while not streamed(events).endswith(text):
        events.append(await turn.next_event())


async def first_delta(turn):
    async for event in turn:
        if isinstance(event, TextDeltaEvent):
            return event
    pytest.fail("the turn ended without text")


async def test_an_interrupt_keeps_the_partial_text_and_the_process(open_command, agent_script):
    agent_script.add(hang("partial"), hang("left"), say("afresh"))
    async with open_command() as command:
        await command.interrupt()
        turn = await command.send("first")
        pid = command.pid
        await first_delta(turn)
        await turn.interrupt()
        assert turn.done
        result = await turn.result()
        assert result.status == "interrupted"
        assert result.text
        assert "partial".startswith(result.text)

        async with await command.send("second") as left_early:
            await turn.interrupt()
            await first_delta(left_early)
            assert not left_early.done
        assert left_early.done

        await command.interrupt()
        assert streamed([event async for event in await command.send("third")]) == "afresh"
        assert command.pid == pid
    assert [result.status for result in command.history] == ["interrupted", "interrupted", "completed"]


async def test_an_interrupt_at_any_moment_ends_that_turn_alone(open_command, agent_script):
    def reply(request):
        question = f"question {number}"
        return say(f"answer {number}") if question in request.text else hang("stalling")

    agent_script.add(*[reply] * 30)
    pids = set()
    async with open_command() as command:
        for number, pause in enumerate([0, 0, 0.002, 0.01, 0.03]):
            turn = await command.send("stall")
            await AsyncTools.sleep(pause)
            await command.interrupt()
            assert turn.done
            assert (await turn.result()).status == "interrupted"
            events = [event async for event in await command.send(f"question {number}")]
            assert streamed(events) == events[-1].result.text == f"answer {number}"
            pids.add(command.pid)
    assert len(pids) == 1


@pytest.mark.parametrize("how", ["interrupt", "stop"])
@needs("ask-before-edit")
async def test_ending_a_turn_ends_its_running_command(open_command, agent_script, project, how):
    agent_script.add(run(SLEEPER), say("back"))
    async with open_command(permissions="ask-before-edit", on_permission=approve) as command:
        turn = await command.send("sleep on it")

        async def end_it():
            pid = await AsyncTools.until(lambda: sleeper_pid(project))
            await getattr(command, how)()
            return is_running(pid)

        result, still_running = await AsyncTools.gather(turn.result, end_it)
        assert (result.status, still_running) == ("interrupted", False)
        assert (await command.ask("wake up")).text == "back"
    assert "sleep on it" in agent_script.requests[-1].transcript


@needs("ask-before-edit")
async def test_close_ends_a_command_that_left_the_process_tree(open_command, agent_script, project):
    agent_script.add(
        run(f"nohup {SLEEPER} > /dev/null 2>&1 & until [ -s sleeper.pid ]; do sleep 0.1; done"), say("started")
    )
    async with open_command(permissions="ask-before-edit", on_permission=approve) as command:
        await command.ask("start a daemon")
        pid = await AsyncTools.until(lambda: sleeper_pid(project))
    assert not is_running(pid)


async def test_a_timeout_raises_with_the_partial_result(open_command, agent_script):
    agent_script.add(hang("so far"), say("in time"))
    async with open_command() as command:
        turn = await command.send("take forever", timeout=600)
        await read_up_to("so far", turn)
        await AsyncTools.elapse(command, 600)
        with pytest.raises(DeadlineError) as caught:
            await turn.result()
        assert not isinstance(caught.value, TimeoutError)
        assert (caught.value.result.text, caught.value.session_id) == ("so far", command.session_id)
        assert (await command.ask("be quick")).text == "in time"


async def test_idle_timeout_bounds_silence_but_not_a_running_tool(open_command, provider, agent_script, project):
    agent_script.add(run("touch begun; until [ -e go ]; do sleep 0.05; done; echo slept"), hang("then silence"))
    mode = if_declared(provider, "ask-before-edit")  # With none, Codex's own sandbox forbids the command to write.
    async with open_command(permissions=mode, idle_timeout=600, on_permission=approve) as command:
        turn = await command.send("go")
        while not isinstance(await turn.next_event(), ToolCallEvent):
            pass
        while not (project / "begun").exists():  # The request may follow the call, and reading runs its handler.
            await turn.next_event(timeout=0.05)
        await AsyncTools.elapse(command, 900)
        (project / "go").touch()
        await read_up_to("then silence", turn)
        while not turn.done:  # Any line from the CLI ends a silence.
            await AsyncTools.elapse(command, 600)
        with pytest.raises(DeadlineError, match="idle_timeout") as caught:
            await turn.result()
    assert "slept" in agent_script.requests[1].tool_results[0]
    assert caught.value.result.text == "then silence"


async def test_an_api_error_raises_by_its_kind_and_is_never_an_answer(open_command, agent_script):
    async with open_command() as command:
        for status, kind in [(429, RateLimitError), (500, TurnFailedError), (401, AuthError)]:
            agent_script.add(fail(status))
            turn = await command.send("go")
            events = []
            with pytest.raises(kind) as caught:
                async for event in turn:
                    events.append(event)
            with pytest.raises(kind) as again:
                await turn.result()

            assert type(caught.value) is kind
            assert isinstance(events[-1], TurnFailedEvent)
            assert again.value is caught.value is events[-1].error
            assert streamed(events) == ""

        agent_script.add(say("recovered"))
        await command.ask("once more")
    assert [result.text for result in command.history] == ["recovered"]


async def test_retry_repeats_only_what_is_safe_to_repeat(open_command, agent_script):
    policy = RetryPolicy(max_attempts=3, initial_backoff=0.01, strategy="exponential")
    async with open_command(retry=policy, on_permission=approve) as command:
        agent_script.add(fail(429), fail(500), say("third time"))
        events = [event async for event in await command.send("go")]
        assert [event.delay for event in of_type(RetryEvent, events) if event.raw is None] == [0.01, 0.02]
        assert events[-1].result.text == "third time"

        for steps, kind in [
            ([fail(429)] * 3, RateLimitError),
            ([run("echo an effect"), fail(500)], TurnFailedError),
            ([fail(401)], AuthError),
        ]:
            before = len(agent_script.requests)
            agent_script.add(*steps)
            with pytest.raises(kind):
                await command.ask("go")
            assert len(agent_script.requests) - before == len(steps)
