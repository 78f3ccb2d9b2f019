"""Whatever is built on a command runs in its place, and cannot leave it."""

import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import psutil
import pytest

from activecli import (
    Batch,
    Client,
    Codex,
    Command,
    Container,
    DeadlineError,
    Job,
    PlaceError,
    RawCommand,
    Sandbox,
    Ssh,
    UnsupportedError,
    WorkingDirError,
)
from activecli.claude import DuplexSession, QueryCommand
from activecli.integrations._delegate import Delegate
from activecli.integrations.web import Conversations
from activecli.testing import say, usage_limit, write
from tests.support.hosts import argv_of
from tests.support.nearby import Nearby, stalling

BOX, NESTED = Ssh("box"), Ssh("box", place=Sandbox())
BROKEN = Nearby(["/bin/false"])


@pytest.fixture
def agent(agent_script):
    return agent_script.provider()


@pytest.fixture
def made(apart, project):
    """Gives the files in the place's project and in this machine's."""
    there = apart.hide(project)
    return lambda: (sorted(os.listdir(there)), os.listdir(project))


@pytest.mark.parametrize(
    ("saved", "good", "bad"),
    [
        (None, [None, Sandbox(), BOX], []),
        (Sandbox(), [Sandbox(read=["/srv"]), Container("image"), NESTED], [None, BOX]),
        (Container("image"), [Sandbox(), Container("other")], [None, BOX]),
        (BOX, [Ssh("other"), NESTED], [None, Sandbox()]),
        (NESTED, [NESTED], [None, BOX, Sandbox()]),
    ],
    ids=repr,
)
def test_a_save_loads_only_into_as_strong_a_kind_of_place(project, saved, good, bad):
    state = Command.open("claude", working_dir=project, place=saved).save()
    for place in good:
        assert bool(json.loads(Command.load(state, working_dir=project, place=place).save())["place"]) is (
            place is not None
        )
    for place in bad:
        with pytest.raises(ValueError, match="was saved in a place"):
            Command.load(state, place=place)


@pytest.mark.thorough
def test_a_conversation_that_moves_into_a_place_is_told_its_turns(claude, agent_script, project, apart):
    apart.hide(claude.env["HOME"], copied=True)
    with Command.open(claude, working_dir=project) as command:
        command.ask("Remember word-amber")
    with Command.load(command.save(), claude, place=apart.place) as loaded:
        loaded.ask("What do you know?")
    assert "word-amber" in agent_script.requests[-1].transcript


def test_a_fork_and_a_job_cannot_replace_a_place(project):
    with Command.open("claude", working_dir=project, place=Sandbox()) as command:
        for same in None, Sandbox():
            assert json.loads(command.fork(place=same).save())["place"]["kinds"] == ["Sandbox"]
        with pytest.raises(ValueError, match="a fork stays in Sandbox"):
            command.fork(place=Sandbox(write=["/"]))
    with Batch("claude", working_dir=project, place=Sandbox()) as batch, pytest.raises(ValueError, match="stays in"):
        list(batch.map([Job("Go", place=Sandbox(write=["/"]))]))


def test_a_folder_on_another_machine_is_not_looked_for_here():
    for make in Command.open, Client, Batch, Conversations:
        for folder in None, "app":
            with pytest.raises(WorkingDirError, match="absolute path there"):
                make("claude", working_dir=folder, place=BOX)
        make("claude", working_dir="/no/such/folder", place=BOX)
    state = Command.open("claude", working_dir="~/app", place=BOX).save()
    assert Command.load(state, place=BOX).fork().working_dir == "~/app"
    with pytest.raises(WorkingDirError, match="absolute path there"):
        Command.load(Command.open("claude").save(), place=BOX)
    for make, name in (Command.open, "checkpoints"), (Command.open, "worktree"), (Batch, "worktree"):
        with pytest.raises(UnsupportedError, match=f"{name}=True needs the project on this machine"):
            make("claude", working_dir="/app", place=BOX, **{name: True})


def test_a_fallback_and_a_switch_stay_there(agent, agent_script, project, apart, made):
    other = agent.replace(kill_grace=9)
    agent_script.add(usage_limit(), write("a", "text"), say("Done"), write("b", "text"), say("Done"))
    options = {"working_dir": project, "permissions": "auto-edit", "fallback": [(other, "haiku")]}
    with Command.open(agent, place=apart.place, **options) as command:
        command.ask("Go")
        assert command.provider == other
        command.set_provider(agent.replace(kill_grace=8)).ask("Go on")
    assert made() == (["a", "b"], [])


@pytest.mark.parametrize("how", ["batch", "job", "executor", "tool"])
def test_jobs_and_tools_run_there(agent, agent_script, project, apart, made, how):
    agent_script.add(write("a", "text"), say("Done"))
    options = {"working_dir": project, "permissions": "auto-edit", "place": None if how == "job" else apart.place}
    if how == "tool":
        Delegate(agent, "agent", None, None, options).run("Go")
    else:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            if how == "executor":
                pool.submit(int).result()  # It forks before any thread is there.
            with Batch(agent, executor=pool if how == "executor" else None, **options) as batch:
                [outcome] = batch.map([Job("Go", place=apart.place if how == "job" else None)])
        outcome.unwrap()
    assert made() == (["a"], [])


def test_a_client_runs_subcommands_there_or_refuses_them(agent, project):
    client = Client(agent, working_dir=project, place=Nearby())
    assert client.version() == Client(agent).version()
    with pytest.raises(PlaceError):
        client.replace(place=BROKEN).replace(timeout=60).version()
    with pytest.raises(UnsupportedError, match="needs a terminal"):
        client.execute(RawCommand("doctor", interactive=True))
    with pytest.raises(UnsupportedError, match="device_auth=True"):
        client.replace(provider=Codex("/no/such/cli")).login()
    with pytest.raises(UnsupportedError, match="from_pr"):
        DuplexSession(client, from_pr=1)
    with pytest.raises(TypeError, match="give it to the Client"):
        QueryCommand("Go", place=Nearby())


def test_a_clients_timeout_covers_the_way_there(agent, project, tmp_path):
    client = Client(agent, working_dir=project, place=stalling("handshake", tmp_path)[0], timeout=0.2)
    for call in client.version, client.sessions:
        with pytest.raises(DeadlineError, match="client's timeout"):
            call()


def test_previews_leave_nothing_running_and_opening_enters_no_place(agent, project):
    def supervisors():
        return [one for one in psutil.Process().children(recursive=True) if "-ISc" in argv_of(one)[:3]]

    before = supervisors()
    command = Command.open(agent, working_dir=project, place=Nearby()).set_message("Hello")
    client = Client(agent, working_dir=project, place=Nearby())
    for preview in command.to_argv, command.to_payload, command.inspect, lambda: client.to_argv(QueryCommand("Go")):
        assert preview()
        assert supervisors() == before
    assert "place:       Nearby()" in command.inspect()
    Conversations(agent, working_dir=project, place=BROKEN).open()
    Delegate(agent, "agent", None, None, {"working_dir": project, "place": BROKEN})


def test_a_stored_conversation_never_comes_back_less_confined(project):
    def service(**options):
        return Conversations("claude", working_dir=project, store=store, **options)

    def place_of(conversations, key):
        return conversations[key]._state.options.place

    store, wide = {}, Sandbox(write=["/srv"])
    confined = service(place=Sandbox())
    inherited, own, free = confined.open(place=None), service().open(place=Sandbox()), service().open()
    with pytest.raises(ValueError, match="stays in Sandbox"):
        confined.open(place=wide)
    assert place_of(service(place=Sandbox()), inherited) == place_of(confined, free) == Sandbox()
    for conversations, key in (service(), inherited), (service(place=wide), inherited), (service(), own):
        for take in conversations.__getitem__, lambda key, one=conversations: one.reopen(key, place=None):
            with pytest.raises(Exception, match=r"409.*place"):
                take(key)
    with pytest.raises(Exception, match=r"409.*saved in a place"):
        service().reopen(own, place=BOX)
    assert service().reopen(own, place=Sandbox())._state.options.place == Sandbox()
