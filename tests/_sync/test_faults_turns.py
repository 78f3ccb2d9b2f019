# Generated from tests/_async/test_faults_turns.py by build_sync.py. Do not edit.
"""Each turn gets its own events and nobody else's, whatever the consumer does."""

import gc

import pytest

from activecli import (
    BudgetExceededError,
    BudgetTracker,
    Command,
    LaggedEvent,
    RateLimitError,
    ResultEvent,
    TextDeltaEvent,
    TextEvent,
    TurnInFlightError,
)
from tests.support.fakes import do, only
from tests.support.twins import Tools

TASK = do.system("background_tasks_changed", tasks=[{"task_id": "t1", "task_type": "local_agent"}])
NO_TASKS = do.system("background_tasks_changed", tasks=[])


def assert_next_turn_is_clean(command):
    events = [event for event in command.send("next")]
    assert [event.text for event in only(TextDeltaEvent | TextEvent, events)] == ["echo: next"] * 2
    assert [(event.result.text, event.result.status) for event in only(ResultEvent, events)] == [
        ("echo: next", "completed")
    ]


def first(kind, events):
    for event in events:
        if isinstance(event, kind):
            return event
    raise AssertionError(f"no {kind.__name__} came")


def test_break_loses_nothing(fake):
    fake.turn(do.say("a", "b", "c"))
    with Command.open(fake.provider()) as command:
        turn = command.send("hi")
        assert (first(TextDeltaEvent, turn)).text == "a"
        gc.collect()
        rest = [event for event in turn]
        assert [event.text for event in only(TextDeltaEvent, rest)] == ["b", "c"]
        assert [event.seq for event in rest] == sorted({event.seq for event in rest})
        assert rest[-1].result == turn.result() == command.history[0]
        assert [event for event in turn] == []


def test_unread_events_stay_with_their_turn(fake):
    fake.turn(do.say("a", "b"))
    with Command.open(fake.provider()) as command:
        turn = command.send("hi")
        Tools.until(lambda: turn.done)
        assert_next_turn_is_clean(command)
        assert (first(TextEvent, turn)).text == "ab"


def test_result_discards_unread_events(fake):
    with Command.open(fake.provider()) as command:
        turn = command.send("hi")
        turn.result()
        assert [event for event in turn] == []


def test_next_event_gives_none_when_the_time_passes(fake):
    fake.turn(do.stream("a"), do.gate(), do.say("b"))
    with Command.open(fake.provider()) as command:
        turn = command.send("hi")
        first(TextDeltaEvent, turn)
        assert turn.next_event(timeout=0) is None
        assert turn.next_event(timeout=0.02) is None
        fake.release()
        assert (turn.next_event(timeout=20)).text == "b"
        turn.result()
        with pytest.raises(StopIteration):
            turn.next_event()


def test_leaving_a_turns_block_early_interrupts_it(fake):
    fake.turn(do.stream("partial"), do.hang())
    with Command.open(fake.provider()) as command:
        with command.send("hi") as turn:
            first(TextDeltaEvent, turn)
        assert turn.done
        assert [(result.status, result.text) for result in command.history] == [("interrupted", "partial")]
        assert_next_turn_is_clean(command)
    assert len(fake.launches) == 1


def test_a_late_end_of_an_interrupted_turn_stays_in_that_turn(fake):
    fake.turn(do.stream("a"), do.await_interrupt(), do.sleep(0.1), do.say("late"))
    with Command.open(fake.provider()) as command:
        turn = command.send("hi")
        command.interrupt()
        assert turn.done
        assert_next_turn_is_clean(command)
        assert (turn.result()).text == "alate"


def test_an_interrupt_before_init_is_held_until_then(fake):
    fake.turn(do.sleep(0.1), do.init(), do.hang())
    with Command.open(fake.provider(kill_grace=10)) as command:
        turn = command.send("hi")
        Tools.gather(turn.interrupt, command.interrupt)
        assert (turn.result()).status == "interrupted"
        assert_next_turn_is_clean(command)
    assert fake.controls == ["initialize", "interrupt"]


def test_an_ignored_interrupt_falls_back_to_stop(fake):
    fake.launch(do.ignore("interrupt")).turn(do.hang())
    with Command.open(fake.provider()) as command:
        turn = command.send("hi")
        command.interrupt()
        assert (turn.result()).status == "interrupted"
        assert_next_turn_is_clean(command)
    assert len(fake.launches) == 2


def test_an_interrupt_with_nothing_to_end_touches_no_other_turn(fake):
    fake.turn(do.say("one")).turn(do.gate(), do.say("two"))
    with Command.open(fake.provider()) as command:
        command.interrupt()
        assert fake.launches == []
        old = command.send("one")
        old.result()
        command.interrupt()
        new = command.send("two")
        old.interrupt()
        fake.release()
        assert (new.result()).status == "completed"


def test_unread_events_stall_neither_the_agent_nor_an_interrupt(fake):
    fake.turn(do.say("x", repeat=40_000), do.say("second"), do.mark(), do.hang())
    with Command.open(fake.provider(kill_grace=10)) as command:
        turn = command.send("hi")
        Tools.until(fake.reached)
        command.interrupt()
        events = [event for event in turn]
        assert len(events) < 20_000
        assert "".join(event.text for event in only(TextDeltaEvent, events)) == "x" * 40_000 + "second"
        assert [len(event.text) for event in only(TextEvent, events)] == [40_000, 6]
        assert_next_turn_is_clean(command)
    assert len(fake.launches) == 1


def test_of_two_sends_at_once_one_is_refused(fake):
    fake.turn(do.gate(), do.say("done"))
    with Command.open(fake.provider()) as command:
        outcomes = Tools.gather(lambda: command.send("0"), lambda: command.send("1"))
        (refused,) = only(TurnInFlightError, outcomes)
        winner = 1 - outcomes.index(refused)
        fake.release()
        assert (outcomes[winner].result()).text == "done"
    assert fake.prompts == [str(winner)]


def test_a_chunk_after_the_result_reaches_observers_and_no_turn(fake):
    fake.turn(do.say("done"), do.result(), do.gate(), do.say("straggler"))
    with Command.open(fake.provider()) as command:
        result = command.ask("hi")
        with command.events() as events:
            fake.release()
            assert (first(TextEvent, events)).text == "straggler"
        assert_next_turn_is_clean(command)
        assert result.text == "done"


@pytest.mark.parametrize("background", [False, True])
def test_a_turn_that_nobody_asked_for_answers_no_prompt(fake, background):
    fake.turn(do.say("done"), do.result(), do.gate("a"), do.init(), do.stream("un"), do.gate("b"), do.say("asked"))
    with Command.open(fake.provider(), background=background) as command:
        command.ask("hi")
        with command.events() as events:
            fake.release("a")
            first(TextDeltaEvent, events)

        def let_it_end():
            Tools.sleep(0.05)
            fake.release("b")

        assert Tools.gather(lambda: assert_next_turn_is_clean(command), let_it_end) == [None, None]
        assert [(result.origin, result.text) for result in command.history] == [
            ("user", "done"),
            ("agent", "unasked"),
            ("user", "echo: next"),
        ]


def test_an_unasked_turn_that_crosses_a_prompt_on_the_wire_is_not_its_answer(fake):
    fake.turn(do.say("done"), do.result(), do.gate(), do.init(), do.say("unasked"))
    with Command.open(fake.provider(), background=True) as command:
        command.ask("hi")
        turn = command.send("next")
        fake.release()
        events = [event for event in turn]
        assert [event.text for event in only(TextEvent, events)] == ["echo: next"]
        assert [result.origin for result in command.history] == ["user", "agent", "user"]


def test_background_work_is_served_and_charged_after_its_turn(fake):
    later = [do.gate(), do.ask(), NO_TASKS, do.init(), do.say("noted"), do.result(0.5)]
    fake.turn(TASK, do.say("launched"), do.result(0.25), *later)
    budget = BudgetTracker()
    options = {"background": True, "budget": budget, "on_permission": lambda event: event.approve()}
    with Command.open(fake.provider(), **options) as command:
        assert (command.ask("hi")).text == "launched"
        assert command.wait_idle(timeout=0.02) is False
        fake.release()
        assert command.wait_idle(timeout=20) is True
        assert [(result.origin, result.text) for result in command.history] == [
            ("user", "launched"),
            ("agent", "noted"),
        ]
        assert command.total_cost_usd == budget.total_usd == 0.75
    assert fake.behaviors == ["allow"]


def test_an_observer_sees_every_turn_across_a_restart_until_close(fake):
    seen = []
    with Command.open(fake.provider(), on_event=seen.append) as command:
        observer = command.events()
        command.ask("one")
        command.stop()
        command.ask("two")
    events = [event for event in observer]
    assert [event.result.text for event in only(ResultEvent, events)] == ["echo: one", "echo: two"]
    assert [event.seq for event in events] == list(range(events[0].seq, events[-1].seq + 1))
    assert [event.seq for event in seen] == [event.seq for event in events]


def test_events_are_replayed_after_a_sequence_number(fake):
    fake.turn(do.say("a", "b", "c"))
    with Command.open(fake.provider()) as command:
        events = [event for event in command.send("hi")]
        replay, fresh = command.events(after=events[1].seq), command.events()
    assert [event.seq for event in replay] == [event.seq for event in events[2:]]
    assert [event for event in fresh] == []


def test_a_gap_in_a_replay_is_reported(fake):
    fake.turn(do.say("x", repeat=20_000))
    with Command.open(fake.provider()) as command:
        turn = command.send("hi")
        start = (turn.next_event()).seq
        turn.result()
        replay = command.events(after=start)
    lagged, *events = [event for event in replay]
    assert isinstance(lagged, LaggedEvent)
    assert lagged.missed == events[0].seq - start - 1 > 0
    assert isinstance(events[-1], ResultEvent)


@pytest.mark.parametrize("total", [4, 10], ids=["total-restarts", "total-carries-on"])
def test_each_turn_has_its_own_cost(fake, total):
    fake.turn(do.result(1)).turn(do.result(2)).turn(do.result(3)).turn(do.result(4, total_cost_usd=total))
    with Command.open(fake.provider()) as command:
        for prompt in "abc":
            command.ask(prompt)
        command.stop()
        command.ask("d")
        assert [result.cost_usd for result in command.history] == [1, 2, 3, 4]
        assert command.total_cost_usd == 10


def test_figures_that_the_cli_leaves_out_are_none(fake):
    fake.turn(do.result(omit=["usage", "total_cost_usd", "model_usage_since_last_result"]))
    with Command.open(fake.provider()) as command:
        result = command.ask("one")
        assert (result.cost_usd, result.usage.input_tokens, result.usage.total_tokens) == (None, None, None)
        command.ask("two")
        assert command.total_cost_usd is None


def test_failed_and_interrupted_turns_count_against_the_budget(fake):
    fake.turn(do.fail(429, "slow down", "rate_limit", cost=0.995)).turn(do.hang())
    budget = BudgetTracker(max_usd=1)
    with Command.open(fake.provider(), budget=budget) as command:
        with pytest.raises(RateLimitError):
            command.ask("one")
        (command.send("two")).interrupt()
        with pytest.raises(BudgetExceededError):
            command.set_message("three").send()
        assert command.message == "three"
        assert command.total_cost_usd == budget.total_usd == pytest.approx(1.005)
    assert fake.prompts == ["one", "two"]
