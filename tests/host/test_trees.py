"""What goes with a CLI and what stays: at close, and when the host is killed outright. It runs on every system."""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from activecli import AsyncCommand, Command
from activecli._host.child import stop_all
from activecli.testing import run, say
from tests.support.agents import approve, sleeper_pid
from tests.support.fakes import Fake, do
from tests.support.hosts import WINDOWS, guardians, host, posix_only, windows_only
from tests.support.leaks import is_running
from tests.support.twins import Tools

STUBBORN = do.ignore("signals", "eof", "interrupt")
FAMILY = [do.grandchild(), do.grandchild(detached=True), do.daemon()]
ASK = "Command.open(provider).ask('hi')\n"
START = "command = Command.open(provider)\ncommand.start()\n"
USE_PSUTIL = "from activecli._host import processes\nprocesses.table = processes.PsutilTable\n"


def everyone(fake):
    return fake.pids + fake.grandchildren + fake.daemons


def wait_until_gone(pids):
    assert pids
    Tools.until(lambda: not any(map(is_running, pids)), timeout=10)


def end(pid):
    """End a process that was rightly left running."""
    assert is_running(pid)
    psutil.Process(pid).kill()
    wait_until_gone([pid])


@pytest.fixture(params=["native", "psutil"] if sys.platform == "linux" else ["native"])
def sweep(request, monkeypatch):
    """On Linux, also what macOS uses: psutil, and a thread to wait for the exit. Gives a host's lines for the same."""
    if request.param == "native":
        return ""
    from activecli._host import processes

    monkeypatch.setattr(processes, "table", processes.PsutilTable)
    monkeypatch.delattr(os, "pidfd_open")
    return USE_PSUTIL


def test_close_ends_the_whole_tree_and_no_other(fake, tmp_path, sweep):
    other = Fake(tmp_path / "other").launch(do.daemon())
    fake.launch(*FAMILY, STUBBORN)
    with Command.open(fake.provider()) as command, Command.open(other.provider()) as bystander:
        command.start()
        bystander.start()
        with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as sibling:
            command.close()
            assert list(map(is_running, everyone(fake))) == [False] * 4
            assert all(map(is_running, [sibling.pid, *everyone(other)]))
            sibling.communicate(b"\n")
        assert bystander.ask("hi").text == "echo: hi"
    assert not any(map(is_running, everyone(other)))


def test_an_interrupt_ends_the_command_that_the_cli_left_running(fake):
    fake.launch(do.grandchild(detached=True))
    fake.turn(do.sleep(0.1), do.tool(), do.sleep(0.3), do.grandchild(detached=True), do.mark(), do.hang())
    with Command.open(fake.provider()) as command:
        command.send("hi")
        Tools.until(fake.reached)
        command.interrupt()
        assert list(map(is_running, everyone(fake))) == [True, True, False]


def test_the_stand_in_runs_a_command_in_the_systems_shell_and_an_interrupt_ends_it(agent_script, project):
    source = "import os, time\nwith open('sleeper.pid', 'w') as file: print(os.getpid(), file=file)\ntime.sleep(300)"
    (project / "sleeper.py").write_text(source, encoding="utf-8")
    agent_script.add(run(f'"{sys.executable}" sleeper.py'), say("back"))
    with Command.open(agent_script.provider(), working_dir=project, on_permission=approve) as command:
        turn = command.send("sleep")
        while not sleeper_pid(project):
            turn.next_event(timeout=0.02)
        pid = command.pid
        turn.interrupt()
        assert not is_running(sleeper_pid(project))
        assert (command.ask("again").text, command.pid) == ("back", pid)


def test_keep_daemons_spares_only_what_was_left_behind(fake, sweep):
    fake.launch(*FAMILY, STUBBORN)
    with Command.open(fake.provider(keep_daemons=True)) as command:
        command.start()
    end(fake.daemons[0])
    assert not any(map(is_running, everyone(fake)))


def test_a_daemon_that_clears_its_environment_escapes_except_on_windows(fake):
    fake.launch(do.daemon(clear_env=True))
    with Command.open(fake.provider()) as command:
        command.start()
    if WINDOWS:
        assert not is_running(fake.daemons[0])
    else:
        end(fake.daemons[0])


def test_a_nested_cli_keeps_the_outer_marker_through_clear_env(fake, monkeypatch):
    monkeypatch.setenv("ACTIVECLI_TREE_OUTER", "1")
    with Command.open(fake.provider(clear_env=True)) as command:
        command.start()
    assert "ACTIVECLI_TREE_OUTER" in fake.launches[0]["env"]


def test_a_killed_host_takes_its_tree_along_and_spares_a_second_host(fake, tmp_path, project, sweep):
    other = Fake(tmp_path / "other").turn(do.daemon(), do.mark(), do.gate(), do.say("fine"))
    fake.turn(*FAMILY, STUBBORN, do.mark(), do.hang())
    with (
        host(fake.provider(), sweep + ASK, project) as first,
        host(other.provider(), "print(Command.open(provider).ask('hi'))", project) as second,
    ):
        Tools.until(lambda: fake.reached() and other.reached())
        helpers = [each.pid for each in guardians(first.pid)]
        first.kill()
        wait_until_gone(everyone(fake) + helpers)
        assert all(map(is_running, everyone(other)))
        other.release()
        assert second.communicate(timeout=30) == ("fine\n", "")
    assert fake.signals == ([] if WINDOWS else [signal.SIGTERM])


def test_stop_all_ends_every_tree_and_the_command_resumes(fake):
    fake.launch(*FAMILY, STUBBORN)
    with Command.open(fake.provider()) as command:
        command.start()
        stop_all()
        assert not any(map(is_running, everyone(fake)))
        assert command.ask("hi").text == "echo: hi"


@posix_only
def test_a_host_can_stop_all_from_its_own_handler_and_the_library_installs_none(fake, project):
    fake.turn(*FAMILY, STUBBORN, do.mark(), do.hang())
    body = f"""
handlers = lambda: list(map(signal.getsignal, signal.valid_signals()))
from activecli._host.child import stop_all
def on_term(*_):
    stop_all(0.2)
    print(before == handlers(), flush=True)
    input()
signal.signal(signal.SIGTERM, on_term)
before = handlers()
{ASK}"""
    with host(fake.provider(), body, project) as process:
        Tools.until(fake.reached)
        process.terminate()
        assert process.stdout.readline() == "True\n"
        assert not any(map(is_running, everyone(fake)))
    assert fake.signals == [signal.SIGTERM]


@posix_only
def test_the_guardian_honours_each_clis_settings_and_removes_its_private_files(fake, project):
    fake.launch(do.daemon()).launch(*FAMILY, STUBBORN).launch(do.grandchild(), STUBBORN).launch(do.daemon())
    body = """
closed = Command.open(provider)
closed.start()
keeps = Command.open(provider.replace(keep_daemons=True), mcp_servers={"a": {"command": "a"}})
keeps.start()
closed.close()
commands = [Command.open(provider.replace(process_group=False)), Command.open(provider)]
for command in commands:
    command.start()
print(flush=True)
input()
"""
    with host(fake.provider(), body, project) as process:
        assert process.stdout.readline() == "\n"
        (guardian,) = guardians(process.pid)
        config = Path(fake.option("--mcp-config", 1))
        assert config.exists()
        process.kill()
        wait_until_gone([guardian.pid])
    end(fake.daemons[1])
    end(fake.grandchildren[2])
    assert not any(map(is_running, everyone(fake)))
    assert not config.parent.exists()


@posix_only
def test_the_guardian_lasts_as_long_as_any_cli_and_is_replaced_if_it_dies(fake):
    with Command.open(fake.provider()) as first, Command.open(fake.provider()) as second:
        first.start()
        (guardian,) = guardians(os.getpid())
        end(guardian.pid)
        second.start()
        first.close()
        assert len(guardians(os.getpid())) == 1
    assert guardians(os.getpid()) == []


@posix_only
def test_a_frozen_host_is_never_run_as_python_and_its_cli_is_still_signalled(fake, project):
    fake.turn(do.ignore("eof"), do.mark(), do.hang())
    with host(fake.provider(), "sys.frozen = True\n" + ASK, project) as process:
        Tools.until(fake.reached)
        assert sys.executable not in guardians(process.pid)[0].cmdline()
        process.kill()
        wait_until_gone(fake.pids)


@posix_only
def test_a_forked_process_neither_ends_the_cli_nor_hides_the_hosts_death(fake, project):
    fake.launch(*FAMILY, STUBBORN)
    body = """
with Command.open(provider) as command:
    command.start()
    if not (pid := os.fork()):
        sys.exit()  # through the block, the finalisers and atexit
    os.waitpid(pid, 0)
    answer = command.ask("hi")
    if not os.fork():
        print(answer, os.getpid(), flush=True)
    sys.stdin.read()
    os._exit(0)
"""
    with host(fake.provider(), body, project) as process:
        answer, _, forked = process.stdout.readline().rpartition(" ")
        assert (answer, len(fake.launches)) == ("echo: hi", 1)
        process.kill()
        wait_until_gone(everyone(fake))
        end(int(forked))


@posix_only
def test_a_forked_process_does_not_hold_the_clis_stdin_open(fake, project):
    fake.launch(do.ignore("signals"))
    body = START + "if not os.fork():\n    input()\n    os._exit(0)\ncommand.close()\nprint('closed', flush=True)"
    with host(fake.provider(kill_grace=600), body, project) as process:
        assert process.stdout.readline() == "closed\n"


@pytest.mark.parametrize("method", ["spawn"] if WINDOWS else ["fork", "forkserver", "spawn"])
def test_a_multiprocessing_worker_has_a_guardian_of_its_own(fake, project, method):
    fake.launch().launch(*FAMILY, STUBBORN)
    (project / "work.py").write_text(
        "import activecli\ndef work(provider):\n    activecli.Command.open(provider).ask('hi')", encoding="utf-8"
    )
    fake.turn(do.mark("working"), do.hang())
    body = f"""{START}
import multiprocessing, work
worker = multiprocessing.get_context({method!r}).Process(target=work.work, args=[provider])
worker.start()
print(worker.pid, flush=True)
input()
print(command.ask("hi"))
"""
    with host(fake.provider(), body, project) as process:
        worker = int(process.stdout.readline())
        Tools.until(lambda: fake.reached("working"))
        end(worker)
        wait_until_gone(everyone(fake)[1:])
        assert process.communicate("\n", timeout=30)[0] == "echo: hi\n"
    assert len(fake.launches) == 2


@posix_only
def test_a_process_that_has_taken_over_the_pid_is_not_touched(sweep):
    """The tree is that of a root with the same pid and an earlier start, which is all that reuse looks like."""
    from activecli._host import processes
    from activecli._host.posix_tree import Tree

    table = processes.table()
    script = "cat <&3 & echo $!; wait"
    with subprocess.Popen(["sh", "-c", f"exec 3<&0; {script}"], stdin=-1, stdout=-1, start_new_session=True) as heir:
        pids = [heir.pid, int(heir.stdout.readline())]
        born = table.process(heir.pid).born
        stale = Tree(table, heir.pid, born - 1, "ACTIVECLI_TREE_STALE", leads=True, keep_daemons=False)
        stale.signal(signal.SIGTERM)
        stale.kill()
        table.kill(heir.pid, born - 1)
        with pytest.raises(subprocess.TimeoutExpired):
            heir.wait(0.1)
        assert all(map(is_running, pids))
        Tree(table, heir.pid, born, "ACTIVECLI_TREE_STALE", leads=True, keep_daemons=False).kill()
        assert not any(map(is_running, pids))


@posix_only
def test_a_host_that_ignores_sigchld_still_ends_its_tree(fake, project):
    fake.launch(*FAMILY)
    body = (
        f"signal.signal(signal.SIGCHLD, signal.SIG_IGN)\n{START}command.close()\nprint('closed', flush=True)\ninput()"
    )
    with host(fake.provider(), body, project) as process:
        assert process.stdout.readline() == "closed\n"
        assert not any(map(is_running, everyone(fake)))


@windows_only
@pytest.mark.parametrize("loop", ["SelectorEventLoop", "ProactorEventLoop"])
def test_both_of_windowss_loops_will_do(fake, loop):
    async def main():
        async with AsyncCommand.open(fake.provider()) as command:
            return await command.ask("x" * 1_000_000)

    fake.turn(do.daemon(), do.say("y", repeat=5000))
    with asyncio.Runner(loop_factory=getattr(asyncio, loop)) as runner:
        assert runner.run(main()).text == "y" * 5000
    assert not any(map(is_running, everyone(fake)))


@windows_only
def test_without_a_job_object_there_is_a_warning_and_the_cli_still_ends(fake, monkeypatch, caplog):
    def refuse(job, process):
        raise PermissionError("this job forbids nested ones")

    monkeypatch.setattr("activecli._host.win32.Job.add", refuse)
    fake.launch(STUBBORN)
    with Command.open(fake.provider()) as command:
        assert command.ask("hi").text == "echo: hi"
    assert "Job Object" in caplog.text
    assert not is_running(fake.pids[0])


FORKS_IN_PYTHON = {
    "gevent": "from gevent import monkey\nmonkey.patch_all()\n",
    "preexec_fn": (
        "import functools, subprocess\n"
        "subprocess.Popen.__init__ = functools.partialmethod(subprocess.Popen.__init__, preexec_fn=int)\n"
    ),
}


@posix_only
@pytest.mark.parametrize("patch", FORKS_IN_PYTHON)
def test_a_killed_host_takes_its_tree_along_when_popen_runs_the_fork_hooks(fake, project, patch):
    fake.turn(do.say("first")).turn(*FAMILY, STUBBORN, do.mark(), do.hang())
    body = "print(Command.open(provider).ask('hi'), flush=True)\n" + ASK
    with host(fake.provider(), body, project, before=FORKS_IN_PYTHON[patch]) as process:
        assert process.stdout.readline() == "first\n"
        Tools.until(fake.reached)
        process.kill()
        wait_until_gone(everyone(fake))
