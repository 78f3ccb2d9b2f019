"""The operating system refuses something. Every wait ends, with a result or a typed error, and nothing is left."""

import errno
import os
import pickle
import random
import tempfile
from functools import partial
from itertools import cycle, product
from pathlib import Path

import pytest

from activecli import ActiveCliError, AsyncBatch, AsyncClient, AsyncCommand, CliNotFoundError, ClosedError
from activecli.host import CliRegistry, stop_all
from activecli.toolkit import VersionCommand
from tests.support.agents import approve
from tests.support.fakes import do
from tests.support.hosts import posix_only
from tests.support.leaks import is_running
from tests.support.refusals import CALLS, Refusal, no_descriptors
from tests.support.twins import AsyncTools

STUBBORN = do.ignore("signals", "eof")
COMMAND = [do.tool(), do.sleep(0.05), do.grandchild(detached=True), do.mark()]
SERVERS = {"a": {"command": "a"}}


def survivors(fake):
    return [pid for pid in fake.pids + fake.grandchildren + fake.daemons if is_running(pid)]


def assert_names_the_cause(error, number):
    assert isinstance(error, ActiveCliError) and isinstance(error, OSError), repr(error)
    assert not isinstance(error, CliNotFoundError) and "Install" not in str(error)
    assert error.errno == number and error.strerror in str(error)
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), copy.errno, str(copy)) == (type(error), number, str(error))


async def outcome(function, number):
    """What the function returns, or `None` if it raised the error that names the refusal."""
    try:
        return await function()
    except Exception as error:
        assert_names_the_cause(error, number)
        return None


async def run_a_job(provider, project):
    async with AsyncBatch(provider, working_dir=project) as batch:
        (one,) = [one async for one in batch.map(["hi"])]
    if one.error:
        raise one.error


async def queued(command, fake, refusal):
    fake.turn(do.say("done"))
    refusal.begin()
    return (await command.ask("one")).text == "done"


async def running(command, fake, refusal):
    fake.turn(do.mark(), do.gate(), do.ask(), do.say("done"))
    turn = await command.send("one")
    await AsyncTools.until(fake.reached)
    refusal.begin()
    fake.release()
    return (await turn.result()).text == "done"


async def interrupting(command, fake, refusal):
    fake.turn(*COMMAND, do.hang())
    turn = await command.send("one")
    await AsyncTools.until(fake.reached)
    refusal.begin()
    await turn.interrupt()
    assert not is_running(fake.grandchildren[0])
    return (await turn.result()).status == "interrupted"


async def settling(command, fake, refusal):
    fake.turn(*COMMAND, do.await_interrupt(), do.mark("told"), do.gate())
    turn = await command.send("one")
    await AsyncTools.until(fake.reached)

    async def end_the_turn():
        await AsyncTools.until(lambda: fake.reached("told"))
        refusal.begin()
        fake.release()

    assert await AsyncTools.gather(turn.interrupt, end_the_turn) == [None, None]
    assert not is_running(fake.grandchildren[0])
    await turn.result()
    return turn.done


async def idle(command, fake, refusal):
    await command.ask("one")
    refusal.begin()
    return (await command.ask("two")).text == "echo: two"


async def closing(command, fake, refusal):
    fake.turn(*COMMAND, do.hang())
    turn = await command.send("one")
    await AsyncTools.until(fake.reached)
    refusal.begin()
    await command.aclose()
    assert survivors(fake) == []
    with pytest.raises(ClosedError):
        await turn.result()
    return True


def cases():
    """Each call fails at each phase, once and for a while. A seeded few, with each call among them, run by default."""
    chance, phases = random.Random(15), [queued, running, interrupting, settling, idle, closing]
    quick = set(zip(cycle(CALLS), chance.sample(phases, 6), cycle([True, False])))
    for case in product(CALLS, phases, [True, False]):
        call, phase, once = case
        marks = [] if case in quick else [pytest.mark.thorough]
        name = f"{call}-{phase.__name__}-{'once' if once else 'for_a_while'}"
        yield pytest.param(call, phase, chance.randrange(2) if once else None, id=name, marks=marks)


@posix_only
@pytest.mark.parametrize(("call", "phase", "only"), list(cases()))
async def test_a_refused_call_ends_every_wait_and_leaves_nothing(fake, project, monkeypatch, call, phase, only):
    fake.launch(do.daemon(), STUBBORN)
    refusal = Refusal(call, monkeypatch, only)
    options = {"working_dir": project, "on_permission": approve, "on_event": lambda event: None}
    async with (
        AsyncCommand.open(fake.provider(kill_grace=0.05), **options) as first,
        AsyncCommand.open(fake.provider(kill_grace=0.05), **options) as second,
    ):
        try:
            assert await outcome(lambda: phase(first, fake, refusal), refusal.errno) in (True, None)
            await first.stop()
            assert survivors(fake) == []
            command = second if phase is closing else first
            for _ in range(2):  # A restart makes each call that the phase did not.
                await outcome(lambda: command.ask("again"), refusal.errno)
                await command.stop()
                assert survivors(fake) == []
                if refusal.count:
                    break
        finally:
            refusal.end()
        assert refusal.count
        assert (await command.ask("last")).text.endswith(("last", "done"))
    assert survivors(fake) == []


@posix_only
@pytest.mark.parametrize("how", ["full", "zero"])
async def test_with_no_free_descriptor_a_turn_is_interrupted_and_a_tree_is_ended(fake, project, how):
    fake.launch(do.daemon(), do.grandchild(detached=True), STUBBORN)
    fake.turn(do.sleep(0.05), *COMMAND, do.hang())
    async with AsyncCommand.open(fake.provider(), working_dir=project, mcp_servers=SERVERS) as command:
        turn = await command.send("one")
        await AsyncTools.until(fake.reached)
        with no_descriptors(how):
            await turn.interrupt()
            answer = await command.ask("two", timeout=10)
        assert ((await turn.result()).status, answer.text) == ("interrupted", "echo: two")
        assert survivors(fake) == [*fake.pids, fake.grandchildren[0], *fake.daemons]
        with no_descriptors(how):
            await command.aclose()
        assert survivors(fake) == []
    assert not Path(fake.option("--mcp-config")).parent.exists()


@posix_only
async def test_with_no_free_descriptor_a_command_a_client_and_a_batch_name_the_cause(fake, project):
    provider = fake.provider()
    client, job = AsyncClient(provider, working_dir=project), partial(run_a_job, provider, project)

    async with AsyncCommand.open(provider, working_dir=project) as command:
        await job()
        with no_descriptors("full"):
            errors = await AsyncTools.gather(lambda: command.ask("hi"), lambda: client.execute(VersionCommand()), job)
        for error in errors:
            assert_names_the_cause(error, errno.EMFILE)
            assert "ulimit -n" in str(error)
        assert (await command.ask("hi")).text == "echo: hi"


@posix_only
@pytest.mark.parametrize("call", ["spawn", "thread"])
async def test_a_client_and_a_batch_end_when_no_process_or_thread_can_be_had(fake, project, monkeypatch, runtime, call):
    refusal = Refusal(call, monkeypatch)

    job = partial(run_a_job, fake.provider(), project)
    fake.launch(do.raw("2.1.0"), do.exit(0))
    refusal.begin()
    for function in lambda: AsyncClient(fake.provider(), working_dir=project).execute(VersionCommand()), job:
        (error,) = await AsyncTools.gather(function)
        if call == "thread" and runtime != "blocking":  # a loop does without
            assert not isinstance(error, Exception)
        else:
            assert_names_the_cause(error, errno.EAGAIN)


@posix_only
@pytest.mark.parametrize("number", [errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM, errno.E2BIG])
async def test_a_failed_exec_that_is_no_fault_of_the_cli_does_not_say_to_install_it(fake, monkeypatch, number):
    def execute(args, *rest, **options):
        raise OSError(number, os.strerror(number), args[0])

    async with AsyncCommand.open(fake.provider()) as other, AsyncCommand.open(fake.provider()) as command:
        await other.start()  # so that the guardian is there
        monkeypatch.setattr("activecli._host.posix.Popen", execute)
        (error,) = await AsyncTools.gather(command.start)
    assert_names_the_cause(error, number)


async def test_a_private_file_that_cannot_be_written_is_named(fake, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    async with AsyncCommand.open(fake.provider(), mcp_servers=SERVERS) as command:
        (error,) = await AsyncTools.gather(command.start)
    assert_names_the_cause(error, errno.ENOENT)
    assert "private file" in str(error)


async def test_an_os_error_of_a_callback_stays_as_it_is(fake):
    mine = OSError(errno.EMFILE, "mine")

    def fail(*_):
        raise mine

    for provider, options in (fake.provider(on_spawn=fail), {}), (fake.provider(), {"on_event": fail}):
        async with AsyncCommand.open(provider, **options) as command:
            with pytest.raises(OSError) as raised:
                await command.ask("hi")
        assert raised.value is mine


@posix_only
async def test_a_registry_that_cannot_be_read_is_not_taken_for_empty(fake):
    async with AsyncCommand.open(fake.provider()) as command:
        await command.start()
        (entry,) = CliRegistry().entries()
        for look in CliRegistry().entries, lambda: entry.orphaned:
            with no_descriptors("zero"), pytest.raises(OSError) as raised:
                look()
            assert_names_the_cause(raised.value, errno.EMFILE)


@posix_only
async def test_a_cli_that_nobody_may_kill_makes_close_raise_and_not_hang(fake, monkeypatch):
    monkeypatch.setattr("activecli._host.guardian.ask", lambda *_: None)
    monkeypatch.setattr("activecli._host.posix.PATIENCE", 0.1)
    fake.launch(STUBBORN)
    refusal = Refusal("kill", monkeypatch)
    command = AsyncCommand.open(fake.provider(kill_grace=0))
    await command.start()
    refusal.begin()
    (error,) = await AsyncTools.gather(command.aclose)
    assert survivors(fake) == fake.pids  # while the refusal lasts, since the driver tries once more as it leaves
    refusal.end()
    stop_all()
    assert_names_the_cause(error, errno.EPERM)
    assert survivors(fake) == []


@posix_only
async def test_a_request_between_turns_is_answered_when_no_thread_can_be_had(fake, monkeypatch, runtime):
    fake.turn(do.result(), do.gate(), do.init(), do.ask(), do.result())
    refusal = Refusal("thread", monkeypatch)
    async with AsyncCommand.open(fake.provider(), on_permission=approve, on_event=lambda event: None) as command:
        await command.ask("one")
        refusal.begin()
        fake.release()
        assert await AsyncTools.until(lambda: fake.behaviors) == ["deny" if runtime == "blocking" else "allow"]
        assert ((await command.ask("two")).text, len(fake.launches)) == ("echo: two", 1)


@posix_only
async def test_a_process_that_could_not_be_killed_is_not_forgotten(fake, monkeypatch):
    def refuse(self):
        raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))

    fake.launch(do.ignore("signals", "eof", "interrupt")).turn(do.hang())
    async with AsyncCommand.open(fake.provider()) as command:
        with monkeypatch.context() as patched:
            patched.setattr("activecli._host.posix.Keeper.kill", refuse)
            with pytest.raises(ActiveCliError):
                await command.ask("one", timeout=0.01)
            for call in command.stop, command.start, partial(command.ask, "two"):
                with pytest.raises(OSError, match="end the CLI"):
                    await call()
        assert (await command.ask("three")).text == "echo: three"
        assert survivors(fake) == fake.pids[1:]


async def test_a_shortage_cannot_hide_a_projects_settings(fake, project, monkeypatch):
    def refuse(path, *_):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE), path)

    (project / ".claude").mkdir()
    (project / ".claude" / "settings.json").write_text('{"permissions": {"deny": ["Bash"]}}')
    monkeypatch.setattr("activecli._files.open", refuse, raising=False)
    async with AsyncCommand.open(fake.provider(), working_dir=project) as command:
        assert await outcome(partial(command.ask, "go"), errno.EMFILE) is None
    assert fake.launches == []
