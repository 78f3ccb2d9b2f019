# Generated from tests/_async/test_faults_endings.py by build_sync.py. Do not edit.
"""Every turn is finished once, in order, and with its error, whatever goes wrong around its end."""

import asyncio
import threading
import time
from dataclasses import dataclass

import pytest

from activecli import BudgetTracker, Client, Command, ResultEvent, RetryPolicy, TextEvent
from activecli._command.conversation import Transcript
from activecli._sync.command import attempts
from activecli.claude import Conversation, DuplexSession, Session
from tests.support.fakes import do, only
from tests.support.leaks import is_running
from tests.support.twins import Tools

OWN_TURN = do.init(), do.say("unasked"), do.result(0.5)
TYPED = do.say("{}"), do.result(0.25, structured_output={"count": 1})


@dataclass
class Count:
    count: int


def origins(history):
    return [(result.origin, result.cost_usd) for result in history]


@pytest.mark.parametrize("then", [[], [do.exit(0)]], ids=["stays", "exits"])
def test_a_typed_turn_comes_before_an_agent_turn_in_the_same_chunk(fake, then):
    fake.turn(do.at_once(*TYPED, *OWN_TURN), *then)
    with Command.open(fake.provider(), background=True) as command:
        observer = command.events()
        events = [event for event in command.send("go", output=Count)]
        assert command.wait_idle(20)
    assert (events[-1].result.output, [event.text for event in only(TextEvent, events)]) == (Count(1), ["{}"])
    assert origins(command.history) == [("user", 0.25), ("agent", 0.5)]
    seen = [event for event in observer]
    assert [getattr(event, "text", None) or event.result.origin for event in only(TextEvent | ResultEvent, seen)] == [
        "{}",
        "user",
        "unasked",
        "agent",
    ]


def test_a_one_shot_turn_comes_before_an_agent_turn_in_the_same_chunk(fake):
    fake.turn(do.at_once(*TYPED, *OWN_TURN))
    session = Session(Client(fake.provider()))
    assert (session.ask("go")).cost_usd == 0.25
    session.ask("next")
    assert origins(session.history)[:2] == [("user", 0.25), ("agent", 0.5)]


def test_an_agent_turn_between_two_attempts_is_no_part_of_the_answer(fake):
    fake.turn(do.at_once(do.fail(500, "API Error: 500"), *OWN_TURN))
    with Command.open(fake.provider(), background=True, retry=RetryPolicy(initial_backoff=0)) as command:
        assert (command.ask("go")).text == "echo: go"
    assert origins(command.history) == [("agent", 0.5), ("user", 0.01)]


@pytest.mark.parametrize("stop", [StopIteration, StopIteration])
@pytest.mark.parametrize("where", ["on_event", "on_permission", "budget"])
def test_a_handler_that_raises_the_end_of_an_iteration_fails_the_loop(fake, stop, where):
    def handler(_):
        raise stop

    fake.turn(do.ask(), do.say("done"))
    options = {where: BudgetTracker(warn_at_usd=1e-9, on_warning=handler) if where == "budget" else handler}
    with Command.open(fake.provider(), **options) as command:
        with pytest.raises(RuntimeError, match="Stop") as raised:
            for _ in command.send("go"):
                pass
    assert isinstance(raised.value.__cause__, stop)


@pytest.mark.parametrize(("raised", "seen"), [(SystemExit, SystemExit), (asyncio.CancelledError, RuntimeError)])
@pytest.mark.parametrize("where", ["validator", "budget", "on_spawn"])
def test_a_callback_that_exits_or_is_cancelled_fails_its_turn(fake, raised, seen, where):
    def callback(*_):
        raise raised

    @dataclass
    class Checked(Count):
        __post_init__ = callback

    fake.turn(*TYPED)
    provider = fake.provider(on_spawn=callback if where == "on_spawn" else None)
    budget = BudgetTracker(warn_at_usd=1e-9, on_warning=callback) if where == "budget" else None
    with Command.open(provider, budget=budget) as command:
        with pytest.raises(RuntimeError if where == "on_spawn" else seen):
            command.ask("go", output=Checked if where == "validator" else Count)
        assert command.wait_idle(0)


@pytest.mark.runtimes("blocking")
def test_a_command_is_not_idle_before_its_turn_is_done(fake, monkeypatch):
    recording, add = threading.Event(), Transcript.add

    def add_slowly(*args):
        recording.set()
        time.sleep(0.1)
        add(*args)

    monkeypatch.setattr(Transcript, "add", add_slowly)
    fake.turn(do.gate(), do.say("done"))
    with Command.open(fake.provider()) as command:
        turn = command.send("go")
        fake.release()
        Tools.until(recording.is_set)
        assert (command.wait_idle(20), turn.done, len(command.history)) == (True, True, 1)


def test_a_fault_in_recording_a_turn_still_ends_it(fake, monkeypatch):
    def fail(*_):
        raise MemoryError

    with Command.open(fake.provider()) as command:
        with monkeypatch.context() as patched:
            patched.setattr(Transcript, "add", fail)
            with pytest.raises(MemoryError):
                command.ask("go")
        command.stop()
        assert not is_running(fake.pids[0])
        assert (command.ask("next")).text == "echo: next"


def test_a_driver_that_fails_after_the_end_of_a_turn_keeps_its_typed_answer(fake, monkeypatch):
    monkeypatch.setattr(attempts, "read_answer", lambda turn: 1 / 0)
    fake.turn(*TYPED)
    with Command.open(fake.provider()) as command:
        assert (command.ask("go", output=Count)).output == Count(1)


def test_a_budget_that_is_given_to_a_running_session_is_charged(fake):
    with DuplexSession(Client(fake.provider())) as session:
        session.ask("before")
        Conversation(session, budget=(budget := BudgetTracker())).ask("after")
    assert (budget.total_usd, len(fake.launches)) == (pytest.approx(0.01), 1)
