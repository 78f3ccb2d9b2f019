"""What is held in memory for a turn that nobody reads, and for observers that have stopped reading."""

import gc
import json
import tracemalloc

import anyio
import pytest

from activecli import Command, LaggedEvent, ResultEvent, TextEvent, ToolResultEvent
from activecli.integrations.web import Conversations
from tests.support.fakes import do, only

KEPT = 1_000_000
OUTPUT = "x" * 100_000


@pytest.fixture
def held(monkeypatch):
    """Gives the bytes that have been allocated since the test began, and not freed."""
    monkeypatch.setattr("activecli._command.queues.REPLAY_BYTES", KEPT)

    def measure():
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    yield measure
    tracemalloc.stop()


def calls(count):
    return [do.tool(), do.tool_result(OUTPUT)] * count


async def test_a_served_conversation_does_not_keep_the_turn_that_nobody_reads(fake, project, held):
    fake.turn(*calls(100), do.propose(), do.await_answer(), do.say("Done."))
    conversations = Conversations(fake.provider(), working_dir=project, stop_after=0.05)
    async with conversations.lifespan():
        command = conversations[conversations.open()]
        await command.start()
        before = held()
        await command.send("go")
        while not command.pending_requests:
            await anyio.sleep(0.01)
        assert held() - before < 4 * KEPT
        [request] = command.pending_requests.values()
        request.approve()
        while command.pid:
            await anyio.sleep(0.01)
        assert held() - before < 4 * KEPT
        lagged, *events = [event async for event in command.turn]
    assert isinstance(lagged, LaggedEvent)
    assert [event.seq for event in events] == list(range(lagged.seq + 1, events[-1].seq + 1))
    assert (events[-1].result.text, len(events[-1].result.tool_calls)) == ("Done.", 101)


def test_a_turn_keeps_all_its_events_until_it_is_dropped(fake, held):
    fake.turn(*calls(100)).turn(*calls(100))
    with Command.open(fake.provider()) as command:
        turn = command.send("read late")
        command.wait_idle()
        assert command.turn is turn
        assert [event.text == OUTPUT for event in only(ToolResultEvent, turn)] == [True] * 100
        before = held()
        turn = command.send("never read")
        command.wait_idle()
        assert held() - before > 10 * KEPT
        del turn
        assert held() - before < 2 * KEPT


def test_the_requests_of_a_dropped_turn_are_still_denied(fake, monkeypatch):
    monkeypatch.setattr("activecli._command.queues.REPLAY_BYTES", KEPT)
    texts = [do.huge("x", KEPT, 1 << 16)] * 3
    fake.turn(do.ask(), do.say("First.")).turn(do.propose(), *texts, do.say("Waiting."), do.await_answer())
    with Command.open(fake.provider(), timeout=30) as command:
        next(event for event in command.send("dropped at its request") if event.type == "permission_request")
        assert command.turn.result().text == "First."
        with command.events() as events:
            command.send("dropped with its request far behind")
            next(event for event in events if isinstance(event, TextEvent) and event.text == "Waiting.")
        command.turn.result()
    assert fake.behaviors == ["deny", "deny"]


def test_observers_that_stop_reading_hold_little(fake, held):
    """Each stops at another moment, so they cannot share what they hold."""
    for _ in range(10):
        fake.turn(*calls(9))
    with Command.open(fake.provider()) as command:
        command.start()
        before, stalled = held(), []
        for _ in range(10):
            events, body = command.events(), command.events().sse()
            command.ask("go")
            stalled += events, body, next(events), next(body), next(body)
        assert held() - before < 8 * KEPT


def test_clients_share_a_long_event_and_each_gets_it_whole(fake, held):
    fake.turn(do.huge("é", KEPT, 1 << 16))
    with Command.open(fake.provider()) as command:
        text = command.ask("go").text
    [last] = only(ResultEvent, command.events(after=0))
    before = held()
    bodies = [command.events(after=last.seq - 1).sse() for _ in range(20)]
    begun = [next(body) + next(body) for body in bodies]
    assert held() - before < 8 * KEPT
    for start, body in zip(begun, bodies, strict=True):
        assert json.loads((start + "".join(body)).partition("data: ")[2])["result"]["text"] == text == "é" * KEPT
