"""Approvals, judged by what reaches the disk."""

import pytest

from activecli import PermissionRequestEvent, RequestResolvedEvent
from activecli.testing import run, say, write
from activecli.testing._conformance.helpers import of_type
from activecli.testing._conformance.needs import needs
from activecli.testing._conformance.waiting import AsyncTools


@pytest.fixture
def open_asking(open_command):
    return lambda **options: open_command(permissions="ask-before-edit", **options)


@pytest.fixture
def writing(project):
    return lambda name: write(str(project / name), "text\n")


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@needs("ask-before-edit")
async def test_a_handler_decides_each_request_and_its_first_answer_wins(open_asking, agent_script, project, writing):
    agent_script.add(writing("yes.txt"), writing("no.txt"), writing("ignored.txt"), say("done"))
    late = []

    async def decide(event):
        await AsyncTools.sleep(0)
        if event.paths[0].endswith("yes.txt"):
            event.approve()
            late.append(event.deny())
        elif event.paths[0].endswith("no.txt"):
            event.deny("not that one")
            late.append(event.approve())

    async with open_asking(on_permission=decide) as command:
        turn = await command.send("go")
        events = [event async for event in turn]
        result = await turn.result()

    assert names(project) == ["yes.txt"]
    assert late == [False, False]
    assert [event.outcome for event in of_type(RequestResolvedEvent, events)] == ["approved", "denied", "denied"]
    assert [call.paths for call in result.denials] == [(str(project / "no.txt"),), (str(project / "ignored.txt"),)]


@needs("ask-before-edit")
async def test_a_request_that_nobody_answers_is_denied(open_asking, agent_script, project, writing, caplog):
    agent_script.add(writing("a"), say("passed over"), writing("b"), writing("c"), say("never seen"))
    async with open_asking() as command:
        events = [event async for event in await command.send("iterate")]
        assert len(of_type(PermissionRequestEvent, events)) == 1
        caplog.clear()
        await command.ask("ask")

    assert names(project) == []
    assert [len(result.denials) for result in command.history] == [1, 2]
    assert [record.levelname for record in caplog.records if record.name == "activecli"] == ["WARNING"]


@needs("ask-before-edit")
async def test_a_deferred_request_waits_and_stops_the_clocks(open_asking, agent_script, project, writing):
    agent_script.add(writing("later.txt"), say("done"))
    async with open_asking() as command:
        turn = await command.send("go", timeout=600)
        async for event in turn:
            if isinstance(event, PermissionRequestEvent):
                event.defer()
                break
        while await turn.next_event(timeout=0) is not None:
            pass
        await AsyncTools.elapse(command, 900)

        assert list(command.pending_requests) == [event.request_id]
        assert command.pending_requests[event.request_id].approve()
        assert (await turn.result()).text == "done"
        assert not command.pending_requests
    assert names(project) == ["later.txt"]


@needs("ask-before-edit")
async def test_a_remembered_approval_covers_only_the_same_command(open_asking, agent_script, project):
    agent_script.add(run("echo x >> log"), say("1"), run("echo x >> log"), run("echo y >> log"), say("2"))
    asked = []

    def decide(event):
        asked.append(event.command)
        if len(asked) == 1:
            event.approve(remember=True)

    async with open_asking(on_permission=decide) as command:
        await command.ask("once")
        await command.stop()
        await command.ask("again, in a new process")

    assert ["echo x" in text for text in asked] == [True, False]
    assert (project / "log").read_text() == "x\nx\n"
    assert names(project) == ["log"]


@needs("ask-before-edit")
async def test_a_faulty_handler_denies_and_its_error_comes_from_the_turn(open_asking, agent_script, project, writing):
    def reply(request):
        return say("still here") if "third" in request.text else writing("never.txt")

    agent_script.add(*[reply] * 10)
    handlers = [lambda event: 1 / 0, lambda event: True]
    async with open_asking(on_permission=lambda event: handlers[0](event)) as command:
        with pytest.raises(ZeroDivisionError):
            await command.ask("first")
        del handlers[0]
        with pytest.raises(TypeError):
            await command.ask("second")
        assert (await command.ask("third")).text == "still here"
    assert names(project) == []


@needs("ask-before-edit")
async def test_a_handler_may_interrupt_but_not_wait(open_asking, agent_script, project, writing):
    agent_script.add(writing("never.txt"))

    async def handle(event):
        event.defer()
        with pytest.raises(RuntimeError):
            await command.turn.result()
        await command.interrupt()

    async with open_asking(on_permission=handle) as command:
        assert (await command.ask("go")).status == "interrupted"
    assert names(project) == []


@needs("ask-before-edit")
async def test_an_interrupt_withdraws_a_pending_request(open_asking, agent_script, project, writing):
    agent_script.add(writing("never.txt"))
    async with open_asking() as command:
        turn = await command.send("go")
        async for request in turn:
            if isinstance(request, PermissionRequestEvent):
                request.defer()
                break
        await command.interrupt()

        resolved = of_type(RequestResolvedEvent, [event async for event in turn])
        assert [(event.request_id, event.outcome) for event in resolved] == [(request.request_id, "withdrawn")]
        assert request.approve() is False
        assert not command.pending_requests
        assert (await turn.result()).status == "interrupted"
    assert names(project) == []
