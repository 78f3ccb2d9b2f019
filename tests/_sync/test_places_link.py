# Generated from tests/_async/test_places_link.py by build_sync.py. Do not edit.
"""A command in a place never hangs and leaves nothing, whatever becomes of its link."""

import os
import signal
import sys
import time
from contextlib import suppress

import anyio
import psutil
import pytest

from activecli import (
    Client,
    CliExitedError,
    CliNotFoundError,
    ClosedError,
    Command,
    DeadlineError,
    PlaceError,
    TextDeltaEvent,
    WorkingDirError,
)
from activecli._places import link
from tests.support.fakes import do
from tests.support.hosts import WINDOWS, working_in
from tests.support.leaks import is_running
from tests.support.nearby import Nearby, stalling
from tests.support.refusals import Refusal
from tests.support.twins import Tools

__test__ = not WINDOWS


@pytest.fixture
def open_nearby(fake, project):
    def open_command(place=None, provider=None, **options):
        return Command.open(provider or fake.provider(), working_dir=project, place=place or Nearby(), **options)

    return open_command


def test_closing_ends_the_cli_its_daemons_and_its_private_files(open_nearby, fake, project):
    fake.turn(do.grandchild(), do.daemon(clear_env=True), do.say("done"))
    with open_nearby(instructions="Be brief.") as command:
        assert (command.ask("go")).text == "done"
        (private,) = [word.rpartition("=")[2] for word in fake.launches[0]["argv"] if "/activecli-" in word][:1]
        assert os.stat(os.path.dirname(private)).st_mode & 0o777 == 0o700
        assert len(working_in(project)) == 3
    assert (working_in(project), os.path.exists(os.path.dirname(private))) == ({}, False)


def test_the_last_output_and_the_status_arrive_whole(open_nearby, fake):
    fake.turn(do.grandchild(), do.stream("x" * 100, repeat=5000), do.stderr("last words"), do.exit(7))
    texts = []
    with open_nearby() as command:
        with pytest.raises(CliExitedError) as raised:
            for event in command.send("go"):
                texts += [event.text] if isinstance(event, TextDeltaEvent) else []
        assert (len("".join(texts)), raised.value.exit_code, raised.value.stderr) == (500_000, 7, "last words")
        assert (command.ask("again")).text == "echo: again"


@pytest.mark.runtimes("blocking")
def test_a_cli_that_closes_its_stdin_fails_the_turn(open_nearby, fake):
    fake.launch(do.ignore("eof")).turn(do.ignore("stdin"), do.ask(), do.close(0), do.say("done"))
    with open_nearby(on_permission=lambda request: request.approve()) as command:
        command.ask("go")
        with pytest.raises(CliExitedError):
            command.ask("unheard")


@pytest.mark.runtimes("asyncio")
def test_an_interrupt_ends_only_the_commands_of_its_turn(open_nearby, fake):
    fake.turn(do.daemon(), do.sleep(0.1), do.say("done")).turn(do.tool(), do.daemon(), do.mark(), do.hang())
    with open_nearby() as command:
        command.ask("first")
        turn = command.send("second")
        Tools.until(fake.reached)
        turn.interrupt()
        assert (turn.result()).status == "interrupted"
        assert [is_running(pid) for pid in (*fake.pids, *fake.daemons)] == [True, True, False]


@pytest.mark.parametrize("stage", ["handshake", "statuses", "spawn"])
@pytest.mark.parametrize("how", ["close", "interrupt"])
def test_a_start_that_stalls_can_be_stopped(open_nearby, fake, tmp_path, monkeypatch, stage, how):
    monkeypatch.setattr(link, "_BRIEFLY", 0.1)
    place, stalled = stalling(stage, tmp_path)

    def ask():
        with suppress(ClosedError):
            return (command.ask("go")).status

    def stop():
        Tools.until(stalled)
        (command.close() if how == "close" else command.interrupt())

    with open_nearby(place, fake.provider(startup_timeout=600)) as command:
        assert Tools.gather(ask, stop) == ["interrupted" if how == "interrupt" else None, None]
    assert fake.prompts == []


@pytest.mark.runtimes("asyncio", "trio")
@pytest.mark.parametrize("stage", ["handshake", "spawn"])
def test_a_start_that_stalls_can_be_cancelled(open_nearby, fake, tmp_path, monkeypatch, stage):
    monkeypatch.setattr(link, "_BRIEFLY", 0.1)
    place, stalled = stalling(stage, tmp_path)

    def use():
        with open_nearby(place, fake.provider(startup_timeout=600)) as command:
            command.ask("go")

    with anyio.create_task_group() as group:
        group.start_soon(use)
        Tools.until(stalled)
        group.cancel_scope.cancel()
    assert not is_running(stalled())


@pytest.mark.runtimes("asyncio")
@pytest.mark.parametrize("stage", ["handshake", "statuses", "spawn"])
def test_a_start_that_stalls_runs_out_of_time(open_nearby, fake, tmp_path, stage):
    with open_nearby(stalling(stage, tmp_path)[0], fake.provider(startup_timeout=0.7)) as command:
        with pytest.raises(DeadlineError, match=r"no answer from the nearby place within 0\.7 s") as raised:
            command.ask("go")
    assert raised.value.option == "startup_timeout"


@pytest.mark.runtimes("blocking")
@pytest.mark.parametrize("stage", ["handshake", "spawn"])
def test_a_clients_timeout_covers_a_start_that_stalls(fake, project, tmp_path, monkeypatch, stage):
    monkeypatch.setattr(link, "_BRIEFLY", 0.1)
    place, provider = stalling(stage, tmp_path)[0], fake.provider(startup_timeout=600)
    with pytest.raises(DeadlineError) as raised:
        Client(provider, working_dir=project, place=place, timeout=0.7).version()
    assert raised.value.option == "timeout"


@pytest.mark.runtimes("asyncio", "trio")
def test_a_clients_start_that_stalls_can_be_cancelled(fake, project, tmp_path):
    place, stalled = stalling("handshake", tmp_path)
    with anyio.create_task_group() as group:
        group.start_soon(Client(fake.provider(startup_timeout=600), working_dir=project, place=place).version)
        Tools.until(stalled)
        group.cancel_scope.cancel()
    Tools.until(lambda: not is_running(stalled()))


@pytest.mark.runtimes("asyncio", "blocking")
@pytest.mark.parametrize("how", ["kill the first", "kill the second", "freeze"])
def test_a_lost_link_fails_the_turn_and_the_next_resumes(open_nearby, fake, project, how):
    """The supervisor is two processes."""
    fake.turn(do.grandchild(), do.mark(), do.hang())
    with open_nearby(Nearby(lease=3 if how == "freeze" else None)) as command:
        turn = command.send("go")
        Tools.until(fake.reached)
        if how == "freeze":
            os.killpg(command.pid, signal.SIGSTOP)
        else:
            os.kill(command.pid if how == "kill the first" else psutil.Process(fake.pids[0]).ppid(), signal.SIGKILL)
        with pytest.raises(PlaceError, match="nothing came from there for 3 s" if how == "freeze" else "was lost"):
            turn.result()
        assert working_in(project) == {}
        assert (command.ask("again")).text == "echo: again"


@pytest.mark.runtimes("asyncio", "blocking")
def test_a_frozen_link_with_no_lease_can_be_closed(open_nearby, fake, project, monkeypatch):
    monkeypatch.setattr(link, "_BRIEFLY", 0.2)
    with open_nearby() as command:
        command.ask("go")
        os.killpg(command.pid, signal.SIGSTOP)
    assert working_in(project) == {}


@pytest.mark.runtimes("asyncio", "trio")
def test_a_frozen_link_holds_up_an_event_loop_only_once_and_briefly(open_nearby, fake, monkeypatch):
    provider = fake.provider(startup_timeout=600)
    with open_nearby(provider=provider) as command:
        command.ask("go")
        monkeypatch.setattr(link, "_LONGEST_STALL", 0.2)
        os.killpg(command.pid, signal.SIGSTOP)
        for _ in range(2):
            with pytest.raises(PlaceError, match=r"gave no answer for 0\.2 s"):
                command._state.machine(provider).exists("/")


@pytest.mark.runtimes("asyncio")
@pytest.mark.thorough
def test_a_loop_that_is_blocked_does_not_lose_its_lease(open_nearby, fake):
    with open_nearby(Nearby(lease=2)) as command:
        command.ask("go")
        time.sleep(2.5)
        assert ((command.ask("again")).text, len(fake.pids)) == ("echo: again", 1)


@pytest.mark.runtimes("blocking")
def test_what_is_missing_there_is_named(open_nearby, fake, project):
    for provider in fake.provider().replace(binary="no-such-cli"), fake.provider().replace(binary=str(project)):
        with open_nearby(provider=provider) as command:
            with pytest.raises(CliNotFoundError, match="in the nearby place"):
                command.ask("go")
    with open_nearby() as command:
        project.rmdir()
        with pytest.raises(WorkingDirError):
            command.ask("go")


@pytest.mark.runtimes("blocking")
def test_a_transport_that_exits_is_explained_though_its_stdout_stays_open(open_nearby, fake):
    place = Nearby(["/bin/sh", "-c", "sleep 100 & echo refused >&2; exit 9"])
    with open_nearby(place, fake.provider(startup_timeout=600)) as command:
        with pytest.raises(PlaceError, match="ended with 9") as raised:
            command.ask("go")
    assert raised.value.stderr == "refused\n"


@pytest.mark.runtimes("blocking")
def test_a_banner_is_skipped_unless_it_never_ends(open_nearby):
    with open_nearby(Nearby(["/bin/sh", "-c", 'printf "Welcome"; exec "$@"', "sh"])) as command:
        assert (command.ask("go")).text == "echo: go"
    with open_nearby(Nearby([sys.executable, "-ISc", "while True: print('motd ' * 999)"])) as command:
        with pytest.raises(PlaceError, match="prints without end"):
            command.ask("go")


@pytest.mark.runtimes("asyncio", "blocking")
@pytest.mark.parametrize("call", ["pipe", "thread", "spawn"])
@pytest.mark.thorough
def test_each_refusal_of_the_system_is_an_error_and_leaves_nothing(open_nearby, monkeypatch, call):
    for index in range(100):
        with monkeypatch.context() as patched:
            refusal = Refusal(call, patched, only=index)
            with open_nearby() as command:
                refusal.begin()
                try:
                    assert (command.ask("go")).text == "echo: go"
                except OSError as error:
                    assert (error.errno, str(error)[:6]) == (refusal.errno, "Cannot")
                refusal.end()
                assert (command.ask("again")).text == "echo: again"
        if not refusal.count:
            break
    assert 0 < index < 99
