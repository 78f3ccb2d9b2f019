# Generated from tests/_async/test_faults_process.py by build_sync.py. Do not edit.
"""A CLI that dies, will not die, or leaves children."""

import os
import signal

import pytest

from activecli import CliExitedError, ClosedError, Command, DeadlineError, TextDeltaEvent, TurnFailedEvent
from tests.support.fakes import do, only
from tests.support.leaks import is_running
from tests.support.twins import Tools


@pytest.mark.parametrize(
    ("code", "before"),
    [(1, []), (0, []), (1, [do.grandchild()]), (0, [do.raw('{"type":"result","subt')])],
    ids=["exit-1", "exit-0", "grandchild-holds-the-pipes", "torn-line"],
)
def test_death_in_a_turn_raises_with_stderr_and_the_next_send_resumes(fake, code, before):
    fake.turn(do.say("so far"), *before, do.stderr("out of memory\n"), do.exit(code))
    with Command.open(fake.provider()) as command:
        with pytest.raises(CliExitedError, match="out of memory") as caught:
            command.ask("one")
        error = caught.value
        assert (error.exit_code, error.session_id, error.result.text) == (code, command.session_id, "so far")
        assert not any(map(is_running, fake.pids + fake.grandchildren))
        assert (command.ask("two")).text == "echo: two"
    assert fake.option("--resume") == fake.option("--session-id", 0)


def test_a_failed_turn_yields_its_events_and_then_always_raises_the_same_error(fake):
    fake.turn(do.stream("a", "b"), do.exit(3))
    with Command.open(fake.provider()) as command:
        turn = command.send("hi")
        Tools.until(lambda: turn.done)
        events = []
        with pytest.raises(CliExitedError) as caught:
            for event in turn:
                events.append(event)
        assert [event.text for event in only(TextDeltaEvent, events)] == ["a", "b"]
        assert isinstance(events[-1], TurnFailedEvent)
        assert Tools.gather(turn.result) == [caught.value] == [events[-1].error]
        assert Tools.gather(turn.result) == [caught.value]


def test_a_result_just_before_the_exit_counts(fake):
    fake.turn(do.say("x", repeat=3000), do.result(), do.exit(1))
    with Command.open(fake.provider()) as command:
        assert (command.ask("hi")).text == "x" * 3000


def test_death_between_turns_is_no_error(fake):
    with Command.open(fake.provider()) as command:
        command.ask("one")
        os.kill(command.pid, signal.SIGTERM)
        Tools.until(lambda: command.pid is None)
        assert (command.ask("two")).text == "echo: two"
        assert fake.option("--resume") == command.session_id


def test_a_cli_that_closes_its_stdout_and_lives_on_fails_the_turn(fake):
    fake.turn(do.close(1), do.ignore("eof"), do.hang())
    with Command.open(fake.provider()) as command:
        with pytest.raises(CliExitedError):
            command.ask("hi")
        assert not is_running(fake.pids[0])


def test_a_cli_that_stops_reading_cannot_hold_up_a_large_prompt_forever(fake):
    fake.turn(do.ignore("stdin"), do.say("ok"))
    with Command.open(fake.provider()) as command:
        command.ask("one")
        with pytest.raises(DeadlineError):
            # The fake still reads one line, the model change.
            command.set_model("other").ask("x" * 3_000_000, timeout=0.2)
        assert (command.ask("three")).text == "echo: three"


@pytest.mark.parametrize("detached", [False, True], ids=["same-group", "own-session"])
def test_close_returns_only_when_stubborn_descendants_are_gone(fake, detached):
    fake.turn(do.grandchild(detached), do.say("done"))
    with Command.open(fake.provider()) as command:
        command.ask("hi")
        assert is_running(fake.grandchildren[0])
    assert not any(map(is_running, fake.pids + fake.grandchildren))


def test_a_deadline_interrupts_then_terminates_then_kills(fake):
    fake.launch(do.ignore("interrupt", "signals", "eof")).turn(do.stream("partial"), do.mark(), do.hang())
    with Command.open(fake.provider()) as command:
        turn = command.send("hi", timeout=600)
        Tools.until(fake.reached)
        Tools.elapse(command, 600)
        with pytest.raises(DeadlineError) as caught:
            turn.result()
        assert not is_running(fake.pids[0])
        assert (caught.value.result.text, caught.value.session_id) == ("partial", command.session_id)
    assert fake.controls.count("interrupt") == 1
    assert fake.signals[0] == signal.SIGTERM


def test_a_cli_that_lingers_after_its_result_spoils_nothing(fake):
    fake.turn(do.say("done"), do.result(), do.ignore("signals", "eof", "interrupt"), do.mark(), do.hang())
    with Command.open(fake.provider()) as command:
        turn = command.send("hi")
        assert (turn.result()).text == "done"
        Tools.until(fake.reached)
    assert (turn.result()).status == "completed"
    assert not is_running(fake.pids[0])


def test_stop_interrupts_the_turn_and_the_next_send_resumes(fake):
    fake.turn(do.stream("partial"), do.mark(), do.hang())
    with Command.open(fake.provider()) as command:
        turn = command.send("one")
        Tools.until(fake.reached)
        command.stop()
        assert turn.done
        assert command.pid is None
        assert not is_running(fake.pids[0])
        assert (turn.result()).status == "interrupted"
        assert (command.ask("two")).text == "echo: two"
        assert fake.option("--resume") == command.session_id


def test_close_from_elsewhere_wakes_the_waiter_and_is_final(fake):
    fake.turn(do.hang())
    command = Command.open(fake.provider())
    turn = command.send("hi")
    waited, *closed = Tools.gather(turn.result, command.close, command.close)
    assert isinstance(waited, ClosedError)
    assert closed == [None, None]
    assert not is_running(fake.pids[0])
    for error in Tools.gather(command.start, lambda: command.send("again")):
        assert isinstance(error, ClosedError)
    command.interrupt()
    command.stop()
    assert len(fake.launches) == 1


def test_close_during_start_up_reaps_the_child(fake):
    fake.launch(do.mark(), do.hang())
    command = Command.open(fake.provider())

    def shut():
        Tools.until(fake.reached)
        command.close()
        return is_running(fake.pids[0])

    error, running = Tools.gather(lambda: command.send("hi"), shut)
    assert isinstance(error, ClosedError)
    assert running is False


def test_a_command_belongs_to_no_task(fake):
    command = Command.open(fake.provider())
    (turn,) = Tools.gather(lambda: command.send("hi"))
    (result,) = Tools.gather(turn.result)
    assert Tools.gather(command.close) == [None]
    assert result.text == "echo: hi"
    assert not is_running(fake.pids[0])


def test_a_new_mode_waits_for_the_old_process_before_it_resumes(fake):
    old_ones_alive = []
    fake.launch(do.ignore("signals", "eof"))
    provider = fake.provider(on_spawn=lambda pid, _: old_ones_alive.extend(filter(is_running, set(fake.pids) - {pid})))
    with Command.open(provider, permissions="plan", model="opus") as command:
        command.ask("one")
        command.set_permissions("auto-edit").ask("two")
        assert fake.option("--resume") == command.session_id
    assert (fake.option("--permission-mode"), fake.option("--model")) == ("acceptEdits", "opus")
    assert old_ones_alive == []


@pytest.mark.parametrize("fault", [do.refuse("set_model"), do.ignore("set_model")], ids=["refused", "unanswered"])
def test_a_model_change_that_fails_falls_back_to_a_restart(fake, fault):
    fake.launch(fault)
    with Command.open(fake.provider(startup_timeout=1, on_spawn=fake.await_launch)) as command:
        command.ask("one")
        assert (command.set_model("opus").ask("two")).model == "opus"
        assert (fake.option("--model"), fake.option("--resume")) == ("opus", command.session_id)
    assert fake.prompts == ["one", "two"]
