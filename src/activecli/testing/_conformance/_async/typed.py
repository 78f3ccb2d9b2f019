"""Typed answers, Python tools, steering and the list of models."""

import json
import threading
from dataclasses import dataclass
from typing import Literal

import pytest

from activecli import (
    AsyncCommand,
    Attachment,
    RetryEvent,
    StructuredOutputError,
    ToolCallEvent,
    ToolResultEvent,
    UnsupportedError,
)
from activecli.testing import answer, say, tool
from activecli.testing._conformance.helpers import PNG, if_declared, of_type, trusting
from activecli.testing._conformance.needs import needs
from activecli.testing._conformance.waiting import AsyncTools


@dataclass
class Finding:
    span: tuple[int, int]
    severity: Literal["low", "high"]
    note: str = "none"

    def __post_init__(self):
        if self.span[0] > self.span[1]:  # No CLI can know this from the schema.
            raise ValueError("the span ends before it begins")


GOOD = {"span": [1, 2], "severity": "low"}
BACKWARDS = {"span": [2, 1], "severity": "low"}


async def test_answers_are_typed_checked_and_repaired_once(open_command, provider, agent_script):
    async with open_command(permissions=if_declared(provider, "plan")) as command:
        agent_script.add(answer([GOOD]))
        first = await command.ask("list them", output=list[Finding])
        assert first.output == [Finding((1, 2), "low")]

        agent_script.add(answer({"value": [GOOD, BACKWARDS]}), answer([]))
        events = [event async for event in await command.send("again", output=list[Finding])]
        repaired = events[-1].result
        assert (repaired.output, len(of_type(RetryEvent, events))) == ([], 1)
        assert "ends before it begins, at $[1]" in agent_script.requests[-1].transcript
        if provider.capabilities.usage:
            assert repaired.usage.output_tokens == 2 * first.usage.output_tokens
        assert of_type(ToolCallEvent, events) == []

        agent_script.add(answer([BACKWARDS]), answer([BACKWARDS]))
        with pytest.raises(StructuredOutputError) as caught:
            await command.ask("once more", output=list[Finding])
        assert (caught.value.path, "[2,1]" in caught.value.text.replace(" ", "")) == ("$[0]", True)

        agent_script.add(answer({"a": 1}), say("plain"))
        assert (await command.ask("count", output=dict[str, int])).output == {"a": 1}
        plain = await command.ask("and in words")
        assert (plain.text, plain.output) == ("plain", None)


@needs("tools")
async def test_python_tools_run_unasked_and_survive_a_restart(open_command, provider, agent_script, caplog, place):
    seen = []

    def lookup(order_id: int, loud: bool = False) -> dict:
        """Find an order."""
        seen.append((order_id, threading.current_thread() is threading.main_thread()))
        if order_id == 13:
            raise KeyError("unlucky")
        return {"status": f"shipped-{order_id}"}

    def photo() -> Attachment:
        return Attachment(PNG, "image/png")

    def refund(amount: int) -> str:
        return f"refunded-{amount}"

    agent_script.add(tool("lookup", order_id=7), tool("lookup", order_id=13), tool("photo"), say("done"))
    async with open_command(
        tools=[lookup, photo], permissions=if_declared(provider, "plan"), **trusting(provider)
    ) as command:
        events = [event async for event in await command.send("where is it")]
        calls, results = of_type(ToolCallEvent, events), of_type(ToolResultEvent, events)
        assert [(call.name, call.input) for call in calls] == [
            ("lookup", {"order_id": 7}),
            ("lookup", {"order_id": 13}),
            ("photo", {}),
        ]
        assert [(result.id, result.is_error) for result in results] == [(call.id, call is calls[1]) for call in calls]
        assert seen == [(7, False), (13, False)]
        assert "shipped-7" in agent_script.requests[1].transcript
        assert "unlucky" in agent_script.requests[2].transcript
        assert "unlucky" in caplog.text
        assert "iVBORw0KGgo" in json.dumps(agent_script.requests[3].body)
        assert (events[-1].result.text, events[-1].result.denials) == ("done", [])

        await command.stop()
        agent_script.add(tool("lookup", order_id=8), say("again"))
        command.permissions = if_declared(provider, "ask-before-edit")
        assert (await command.ask("and this")).tool_calls[0].output == '{"status":"shipped-8"}'

    agent_script.add(tool("refund", amount=5), say("refunded"))
    async with AsyncCommand.load(command.save(), provider, tools=[refund], place=place, **trusting(provider)) as loaded:
        [call] = (await loaded.ask("refund it")).tool_calls
    assert (call.name, call.output) == ("refund", "refunded-5")


@needs("tools")
async def test_interrupt_and_close_leave_a_stuck_tool_behind(open_command, provider, agent_script):
    entered, release = [], threading.Event()

    def stuck() -> str:
        entered.append(1)
        return str(release.wait(60))

    agent_script.add(tool("stuck"), tool("stuck"))
    try:
        async with open_command(tools=[stuck], **trusting(provider)) as command:
            turn = await command.send("go")
            await AsyncTools.until(lambda: len(entered) == 1)
            pid = command.pid
            await turn.interrupt()
            assert ((await turn.result()).status, command.pid) == ("interrupted", pid)
            await command.send("go again")
            await AsyncTools.until(lambda: len(entered) == 2)
        assert command.pid is None
    finally:
        release.set()


@needs("models")
async def test_steering_and_the_list_of_models(open_command, provider, agent_script):
    def reply(request):
        steered.wait(60)
        return say("turned" if "go left" in request.transcript else "a b c d", gap=0.2)

    agent_script.default, steered = reply, threading.Event()
    async with open_command() as command:
        models = await command.models()
        assert len({model.id for model in models if model.id and model.name}) == len(models) > 0
        assert agent_script.requests == []

        turn = await command.send("walk")
        try:
            await AsyncTools.until(lambda: agent_script.requests, timeout=60)
            if not provider.capabilities.steer:
                with pytest.raises(UnsupportedError, match="steer"):
                    await turn.steer("go left")
                return
            assert await turn.steer("go left")
        finally:
            steered.set()
        assert (await turn.result()).text.endswith("turned")
        assert not await turn.steer("too late")
        await command.set_model(models[-1].id).ask("next")
    assert [result.origin for result in command.history] == ["user", "user"]
    assert "too late" not in agent_script.requests[-1].transcript
    assert "go left" in command.save()
