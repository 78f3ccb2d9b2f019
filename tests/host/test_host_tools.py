"""`activecli.host`, and the refusal of a second writer."""

import gc
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from activecli import Claude, Codex, Command, DeadlineError, Gemini, SessionBusyError, UnsupportedError
from activecli._host.identity import identity
from activecli.host import CliRegistry, SweepResult, WslUncPath, find_executable
from tests.support import FIXTURES
from tests.support.fakes import do
from tests.support.hosts import posix_only
from tests.support.leaks import is_running
from tests.support.twins import Tools

FORMATS = FIXTURES / "formats"


@pytest.mark.parametrize(
    ("path", "parsed", "linux"),
    [
        (r"\\wsl.localhost\Ubuntu-22.04\home\a b", ("Ubuntu-22.04", "/home/a b"), "/home/a b"),
        ("//WSL$/Debian", ("Debian", "/"), "/"),
        (r"\\server\share", None, "//server/share"),
        (r"\\wsl$", None, "//wsl$"),
        (r"C:\a\b", None, "/mnt/c/a/b"),
        ("D:a", None, "/mnt/d/a"),
        (r"/home/odd\name", None, r"/home/odd\name"),
        (r"a\b", None, "a/b"),
        ("", None, ""),
    ],
)
def test_wsl_paths(path, parsed, linux):
    assert WslUncPath.parse(path) == (parsed and WslUncPath(*parsed))
    assert WslUncPath.to_linux(path) == linux


def test_a_wsl_working_dir_is_converted(fake, project):
    with Command.open(fake.provider(), working_dir=r"\\wsl$\Ubuntu" + str(project).replace("/", "\\")) as command:
        command.ask("hi")
    assert fake.launches[0]["cwd"] == str(project)


def test_a_providers_own_install_folder_is_searched_for_it_alone(tmp_path, monkeypatch):
    program = tmp_path / ".claude" / "local" / ("scripted-agent" + ".exe" * (sys.platform == "win32"))
    program.parent.mkdir(parents=True)
    program.touch(0o755)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert find_executable(Claude("scripted-agent")) == str(program)
    assert find_executable(Codex("scripted-agent")) is find_executable("scripted-agent") is None
    assert find_executable(Claude("scripted-agent", env={"PATH": str(tmp_path)})) is None
    assert find_executable(Claude, str(tmp_path)) is None


@posix_only
@pytest.mark.parametrize(("default", "version"), [("lts/*", "v20.10.0"), ("v20.9.0", "v20.9.0"), ("node", "v22.1.0")])
def test_nvms_default_version_is_searched_after_path(tmp_path, monkeypatch, default, version):
    nvm, own = tmp_path / "nvm", tmp_path / "bin"
    folders = {name: nvm / "versions/node" / name / "bin" for name in ("v20.9.0", "v20.10.0", "v22.1.0")}
    for folder in own, nvm / "alias/lts", *folders.values():
        folder.mkdir(parents=True)
        (folder / "scripted-agent").touch(0o755)
    for alias, target in {"default": default, "lts/*": "lts/iron", "lts/iron": "20"}.items():
        (nvm / "alias" / alias).write_text(f"{target}\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("NVM_DIR", str(nvm))
    assert find_executable("scripted-agent") == str(folders[version] / "scripted-agent")
    monkeypatch.setenv("PATH", str(own))
    assert find_executable("scripted-agent") == str(own / "scripted-agent")


def test_a_frozen_program_is_not_run_as_the_relay_for_tools(fake, project, monkeypatch):
    def lookup() -> str:
        """Find it."""

    monkeypatch.setattr(sys, "frozen", True, raising=False)
    with (
        Command.open(Gemini(fake.argv), working_dir=project, tools=[lookup]) as command,
        pytest.raises(UnsupportedError, match="frozen"),
    ):
        command.start()
    assert fake.launches == []


def test_the_watchdog_fires_when_the_parent_has_gone_unless_stopped(project):
    child = """
import pathlib, threading
from activecli.host import ParentWatchdog
gone, unwanted = threading.Event(), threading.Event()
ParentWatchdog(gone.set, 0.02)
ParentWatchdog(unwanted.set, 0.02).stop()
print("early" if gone.wait(0.2) else "watching", flush=True)
print("fired" if gone.wait(20) and not unwanted.wait(0.1) else "silent")
"""
    parent = "import subprocess, sys; subprocess.run([sys.executable, '-c', sys.argv[1]])"
    with subprocess.Popen([sys.executable, "-c", parent, child], stdout=subprocess.PIPE, cwd=project) as process:
        assert process.stdout.readline().strip() == b"watching"
        process.kill()
        assert process.stdout.read().strip() == b"fired"


def test_a_cli_is_registered_while_it_runs(fake, project):
    registry = CliRegistry()
    with Command.open(fake.provider(), working_dir=project) as command:
        command.ask("hi")
        [entry] = registry.entries()
        assert (entry.pid, entry.session_id, entry.owner_pid) == (command.pid, command.session_id, os.getpid())
        assert registry.sweep() == SweepResult(killed=0, skipped=1)
        assert command.ask("again").text == "echo: again"
    assert os.listdir(registry.root) == []


def test_the_registrys_folder_may_be_given_under_home(tmp_path, monkeypatch):
    monkeypatch.setenv("USERPROFILE" if sys.platform == "win32" else "HOME", str(tmp_path))
    monkeypatch.setenv("ACTIVECLI_STATE_DIR", "~/state")
    assert Path(CliRegistry().root).is_relative_to(tmp_path / "state")


def test_a_registry_that_cannot_be_written_costs_no_turn(fake, project, monkeypatch):
    (project / "file").touch()
    monkeypatch.setenv("ACTIVECLI_STATE_DIR", str(project / "file"))
    with Command.open(fake.provider(), working_dir=project) as command:
        assert command.ask("hi").text == "echo: hi"


def test_a_second_writer_is_refused_until_the_first_has_stopped(fake, project):
    with Command.open(fake.provider(), working_dir=project) as first:
        first.ask("one")
        with Command.load(first.save(), fake.provider()) as second:
            with pytest.raises(SessionBusyError, match=f"process {first.pid}") as caught:
                second.ask("two")
            assert (caught.value.cli_pid, caught.value.owner_pid) == (first.pid, os.getpid())
            assert len(fake.launches) == 1
            first.stop()
            assert second.ask().session_id == first.session_id


def test_a_dropped_command_hands_its_session_over(fake, project):
    command = Command.open(fake.provider(), working_dir=project)
    command.ask("one")
    command = Command.load(command.save(), fake.provider())
    with command:
        assert command.ask("two").text == "echo: two"


@pytest.fixture
def sleeper(project):
    with subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"], start_new_session=True) as process:
        yield process
        process.kill()


def store(pid, **changes):
    """Register a process as release 1 did, under an owner that has ended."""
    entry = json.loads((FORMATS / "registry-entry-1.json").read_bytes()) | {"pid": pid, "started": identity(pid)}
    path = Path(CliRegistry().root, f"{pid}.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(entry | changes))
    return path


def test_the_sweep_ends_an_orphan(sleeper):
    path = store(sleeper.pid)
    assert [entry.orphaned for entry in CliRegistry().entries()] == [True]
    assert CliRegistry().sweep() == SweepResult(killed=1, skipped=0)
    assert not is_running(sleeper.pid)
    assert not path.exists()


def test_an_orphaned_writer_is_ended_and_its_session_resumed(sleeper, fake, project):
    session = json.loads(store(sleeper.pid).read_bytes())["session_id"]
    with Command.open(fake.provider(), working_dir=project, resume=session) as command:
        assert command.ask("hi").session_id == session
    assert not is_running(sleeper.pid)


@pytest.mark.parametrize("changes", [{"started": "another start"}, {"started": ""}, {"marker": 5}, {"version": None}])
def test_a_reused_pid_or_a_broken_entry_is_dropped_and_never_signalled(sleeper, changes):
    path = store(sleeper.pid, **changes)
    assert CliRegistry().sweep() == SweepResult(killed=0, skipped=0)
    assert is_running(sleeper.pid)
    assert not path.exists()


@pytest.mark.parametrize("marker", ["", "PATH"])
def test_an_entry_whose_marker_any_process_could_carry_is_dropped(sleeper, marker):
    store(sleeper.pid, marker=marker)
    assert CliRegistry().entries() == []  # Not `sweep()`: if this failed, it would end other programs.


def test_a_later_version_is_left_alone(sleeper):
    path = store(sleeper.pid, version=2)
    assert CliRegistry().sweep() == SweepResult(killed=0, skipped=0)
    assert is_running(sleeper.pid)
    assert path.exists()


def test_a_command_that_is_dropped_after_a_failed_turn_ends_its_process(fake, project):
    def fail():
        command = Command.open(fake.provider(), working_dir=project)
        with pytest.raises(DeadlineError):
            command.ask("hi", timeout=0.1)
        assert is_running(command.pid)

    fake.turn(do.await_interrupt())
    fail()
    Tools.until(lambda: gc.collect() >= 0 and not is_running(fake.pids[0]))
