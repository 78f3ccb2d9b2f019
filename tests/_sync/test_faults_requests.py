# Generated from tests/_async/test_faults_requests.py by build_sync.py. Do not edit.
"""Requests fail closed and never hang by accident."""

import pytest

from activecli import (
    CliExitedError,
    ClosedError,
    Command,
    PermissionRequestEvent,
    Permissions,
    PlanEvent,
    RequestResolvedEvent,
)
from tests.support.fakes import do, only
from tests.support.leaks import is_running
from tests.support.twins import Tools

PLAN = do.ask("ExitPlanMode", {"plan": "1. Paint it."})
OPTIONS = [{"label": "Red"}, {"label": "Blue"}]
QUESTION = do.ask("AskUserQuestion", {"questions": [{"question": "Colour?", "header": "Paint", "options": OPTIONS}]})


def outcomes(events):
    return [event.outcome for event in only(RequestResolvedEvent, events)]


def deferred(turn):
    """Read up to the turn's next request and defer it."""
    for event in turn:
        if isinstance(event, PermissionRequestEvent):
            event.defer()
            return event
    raise AssertionError("no request came")


def test_ask_denies_every_kind_of_request_and_warns_once(fake, caplog):
    fake.turn(do.ask(), QUESTION, PLAN, do.say("done"))
    with Command.open(fake.provider()) as command:
        result = command.ask("hi")
    assert fake.behaviors == ["deny"] * 3
    assert result.denials[0].command == "touch a"
    assert [record.levelname for record in caplog.records].count("WARNING") == 1


def test_an_unknown_request_gets_an_error_reply(fake):
    fake.turn(do.request("launch_rocket"), do.await_answer(), do.say("done"))
    with Command.open(fake.provider()) as command:
        assert (command.ask("hi")).text == "done"
    assert [frame["response"]["subtype"] for frame in fake.received("control_response")] == ["error"]


def test_a_malformed_permission_request_is_not_left_waiting(fake):
    fake.turn(do.request("can_use_tool", tool_name=7, input="x"), do.await_answer(), do.say("done"))
    with Command.open(fake.provider(), timeout=20) as command:
        assert (command.ask("hi")).text == "done"
    assert "allow" not in str(fake.answers)


def test_moving_on_from_a_request_denies_it(fake):
    fake.turn(do.ask())
    with Command.open(fake.provider()) as command:
        events = [event for event in command.send("hi")]
        assert only(PermissionRequestEvent, events)[0].approve() is False
    assert (fake.behaviors, outcomes(events)) == (["deny"], ["denied"])


def test_result_denies_the_request_at_which_iteration_stopped(fake):
    fake.turn(do.ask())
    with Command.open(fake.provider()) as command:
        turn = command.send("hi")
        for event in turn:
            if isinstance(event, PermissionRequestEvent):
                break
        assert len((turn.result()).denials) == 1


def test_a_deferred_request_waits_and_the_first_answer_wins(fake):
    fake.turn(do.ask())
    with Command.open(fake.provider()) as command:
        turn = command.send("hi")
        request = deferred(turn)
        assert turn.next_event(timeout=0.05) is None
        assert dict(command.pending_requests) == {request.request_id: request}
        assert request.approve({"command": "touch b"}) is True
        assert (request.deny(), request.approve()) == (False, False)
        assert outcomes([event for event in turn]) == ["approved"]
        assert not command.pending_requests
    assert [answer["updatedInput"] for answer in fake.answers] == [{"command": "touch b"}]


def test_input_that_cannot_be_sent_raises_and_leaves_the_request_pending(fake):
    fake.turn(do.ask())
    with Command.open(fake.provider()) as command:
        turn = command.send("hi")
        request = deferred(turn)
        with pytest.raises(TypeError):
            request.approve({"command": object()})
        assert request.deny("not today") is True
        turn.result()
    assert [answer["message"] for answer in fake.answers] == ["not today"]


def test_a_request_behind_unread_events_is_seen_at_once(fake):
    fake.turn(do.say("x", repeat=10_000), do.ask(), do.say("done"))
    with Command.open(fake.provider()) as command:
        turn = command.send("hi")
        (request,) = (Tools.until(lambda: command.pending_requests)).values()
        request.approve()
        Tools.until(lambda: turn.done)
        assert (turn.result()).denials == []


def test_observers_do_not_keep_a_request_waiting(fake):
    fake.turn(do.ask())
    seen = []
    with Command.open(fake.provider(), on_event=seen.append) as command:
        observer = command.events()
        assert len((command.ask("hi")).denials) == 1
    assert outcomes(seen) == outcomes([event for event in observer]) == ["denied"]


def test_a_handler_has_the_request_though_the_iterator_moves_on(fake):
    def approve_slowly(event):
        Tools.sleep(0.05)
        event.approve()

    fake.turn(do.ask())
    with Command.open(fake.provider(), on_permission=approve_slowly) as command:
        events = [event for event in command.send("hi")]
    assert (fake.behaviors, outcomes(events)) == (["allow"], ["approved"])


def test_a_handler_that_does_not_answer_denies(fake):
    fake.turn(do.ask(), do.say("done"))
    with Command.open(fake.provider(), on_permission=lambda event: None) as command:
        assert (command.ask("hi")).text == "done"
    assert fake.behaviors == ["deny"]


@pytest.mark.parametrize(("handler", "error"), [(lambda event: 1 / 0, ZeroDivisionError), (lambda _: True, TypeError)])
def test_a_faulty_handler_denies_interrupts_and_is_raised_from_the_turn(fake, handler, error):
    fake.turn(do.ask(), do.hang())
    with Command.open(fake.provider(), on_permission=handler) as command:
        with pytest.raises(error):
            command.ask("one")
        assert (command.ask("two")).text == "echo: two"
    assert (fake.behaviors, fake.controls.count("interrupt")) == (["deny"], 1)


@pytest.mark.thorough
def test_an_interrupt_withdraws_a_pending_request(fake):
    fake.turn(do.ask())
    with Command.open(fake.provider()) as command:
        turn = command.send("hi")
        request = deferred(turn)
        command.interrupt()
        assert request.approve() is False
        assert not command.pending_requests
        assert outcomes([event for event in turn]) == ["withdrawn"]
    assert "allow" not in fake.behaviors


def test_a_request_dies_with_its_process(fake):
    fake.turn(do.propose(), do.gate(), do.exit(1))
    with Command.open(fake.provider()) as command:
        turn = command.send("one")
        request = deferred(turn)
        fake.release()
        with pytest.raises(CliExitedError):
            turn.result()
        command.ask("two")
        assert request.approve() is False
    assert fake.answers == []


def test_a_request_between_turns_with_no_handler_is_denied(fake):
    fake.turn(do.result(), do.gate(), do.ask())
    with Command.open(fake.provider(), background=True) as command:
        command.ask("hi")
        fake.release()
        assert Tools.until(lambda: fake.behaviors) == ["deny"]


def test_a_handler_may_ask_for_an_interrupt(fake):
    def handler(event):
        command.interrupt()

    fake.turn(do.ask(), do.hang())
    with Command.open(fake.provider(), on_permission=handler) as command:
        assert (command.ask("hi")).status == "interrupted"
    assert "allow" not in fake.behaviors


def test_a_handler_may_ask_for_a_close(fake):
    def handler(event):
        command.close()

    fake.turn(do.ask(), do.hang())
    with Command.open(fake.provider(), on_permission=handler) as command:
        (error,) = Tools.gather(lambda: command.ask("hi"))
        assert isinstance(error, ClosedError)
        Tools.until(lambda: not is_running(fake.pids[0]))


def test_a_handler_cannot_wait_on_its_own_command(fake):
    def handler(event):
        for wait in (command.turn.result, command.turn.next_event, command.wait_idle, lambda: command.ask("again")):
            with pytest.raises(RuntimeError):
                wait()
        event.approve()

    fake.turn(do.ask())
    with Command.open(fake.provider(), on_permission=handler) as command:
        command.ask("hi")
    assert fake.behaviors == ["allow"]


def test_remember_covers_the_same_call_and_no_other(fake):
    asked = []

    def handler(event):
        asked.append(event.command)
        event.approve(remember=True)

    fake.turn(do.ask(), do.ask()).turn(do.ask(), do.ask("Bash", {"command": "touch a; rm b"}))
    with Command.open(fake.provider(), on_permission=handler) as command:
        command.ask("one")
        command.stop()
        command.ask("two")
    assert asked == ["touch a", "touch a; rm b"]
    assert fake.behaviors == ["allow"] * 4
    assert "updatedPermissions" not in str(fake.answers)


@pytest.mark.parametrize("mode", ["plan", "dont-ask"])
def test_a_refusing_mode_holds_even_if_the_cli_asks(fake, mode):
    fake.turn(do.ask("Write", {"file_path": "a.txt", "content": "x"}))
    with Command.open(fake.provider(), permissions=mode, on_permission=lambda e: e.approve()) as command:
        assert [call.name for call in (command.ask("hi")).denials] == ["Write"]
    assert fake.behaviors == ["deny"]


@pytest.mark.parametrize("answers", [{"Colour?": "Blue"}, ["Blue"]])
def test_a_question_is_answered_by_text_or_in_order(fake, answers):
    def handler(event):
        assert [(each.text, each.options) for each in event.questions] == [("Colour?", ("Red", "Blue"))]
        for wrong in ({"Size?": "Large"}, ["Red", "Blue"]):
            with pytest.raises(ValueError):
                event.answer(wrong)
        event.answer(answers)

    fake.turn(QUESTION)
    with Command.open(fake.provider(), on_question=handler) as command:
        command.ask("hi")
    assert fake.answers[0]["updatedInput"]["answers"] == {"Colour?": "Blue"}


def test_a_plan_changes_the_mode_only_when_approved(fake):
    fake.turn(PLAN).turn(PLAN, do.ask())
    with Command.open(fake.provider(), permissions="plan", on_permission=lambda e: e.approve()) as command:
        assert (command.ask("one")).plan == "1. Paint it."
        assert command.permissions == Permissions.PLAN
        for event in command.send("two"):
            if isinstance(event, PlanEvent):
                event.approve("auto-edit")
        assert command.permissions == Permissions.AUTO_EDIT
        command.ask("three")
    assert fake.behaviors == ["deny", "allow", "allow"]
    assert len(fake.launches) == 1
