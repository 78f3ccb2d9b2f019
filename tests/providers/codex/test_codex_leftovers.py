"""What a real Codex must not leave behind when it is stopped: its sandbox's mount points, and the user's variables."""

import os
import signal
import sys
import time
from contextlib import suppress

import psutil
import pytest

from activecli import CliExitedError, ToolCallEvent
from activecli.testing import call, say
from tests.support import codex
from tests.support.codex import WORKSPACE
from tests.support.hosts import guardians, host
from tests.support.twins import Tools

user = codex.user
thorough = pytest.mark.thorough
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only the Linux sandbox makes mount points.")


@pytest.mark.parametrize(
    "how",
    [
        *("interrupt at once", "end of turn", "close"),
        *(pytest.param(how, marks=thorough) for how in ("interrupt", "close at once", "background", "crash")),
    ],
)
def test_a_stopped_command_leaves_no_mount_points_and_takes_no_folder_of_the_users(user, how):
    project, waits = user.project, how not in ("end of turn", "background")
    (project / ".agents").mkdir()
    script = "mkdir made; until [ -e never ]; do sleep 1; done"
    user.script.add(call("exec_command", cmd=script, yield_time_ms=30_000 if waits else 250))
    user.script.add(lambda request: Tools.until((project / "made").exists) and say("left it"))
    with user.open(WORKSPACE, permissions="auto", background=how == "background") as command:
        turn = command.send("go")
        if "at once" not in how:  # Codex announces a command only once it has run for a moment.
            next(event for event in turn if isinstance(event, ToolCallEvent))
        Tools.until((project / "made").exists)
        if waits:
            assert (project / ".codex").is_dir()
        if how.startswith("interrupt"):
            turn.interrupt()
        elif how == "crash":
            os.killpg(command.pid, signal.SIGKILL)
        elif how.startswith("close"):
            command.stop()
        with suppress(CliExitedError):
            assert turn.result().status == ("interrupted" if waits else "completed")
        if how == "background":
            command.interrupt()
            assert command.wait_idle(timeout=30)
        assert sorted(os.listdir(project)) == [".agents", "made"]
    assert not (user.script.home / "tmp" / ".git").exists()


def mount_points(user):
    roots = user.project, user.script.home / "tmp"
    return [root / name for root in roots for name in (".git", ".codex", ".agents", ".aws") if (root / name).exists()]


def catch_the_first_mount_point(user):
    """Bubblewrap makes them all within milliseconds, so this looks far more often than `Tools.until`."""
    deadline = time.monotonic() + 60
    while not (user.script.home / "tmp" / ".git").exists():
        assert time.monotonic() < deadline
        time.sleep(0.0002)


@thorough
@pytest.mark.parametrize("how", ["interrupt", "stop"])
def test_a_sandbox_that_is_stopped_while_it_is_being_built_leaves_no_mount_points(user, how):
    user.script.add(call("exec_command", cmd="sleep 100", yield_time_ms=30_000))
    with user.open(WORKSPACE, permissions="auto") as command:
        turn = command.send("go")
        catch_the_first_mount_point(user)
        turn.interrupt() if how == "interrupt" else command.stop()
        assert turn.result().status == "interrupted"
    assert mount_points(user) == []


@thorough
@pytest.mark.parametrize("when", ["being built", "running"])
def test_a_killed_host_leaves_no_mount_points(user, when):
    user.script.add(call("exec_command", cmd="mkdir made; sleep 100", yield_time_ms=30_000))
    body = "with Command.open(provider, permissions='auto') as command: command.ask('go')"
    with host(user.provider.replace(config=WORKSPACE), body, user.project) as program:
        Tools.until(lambda: guardians(program.pid))
        [guardian] = guardians(program.pid)
        Tools.until((user.project / "made").exists) if when == "running" else catch_the_first_mount_point(user)

    def has_swept():
        with suppress(psutil.NoSuchProcess):
            return guardian.status() == psutil.STATUS_ZOMBIE
        return True

    Tools.until(has_swept)
    assert mount_points(user) == []


@pytest.mark.safety
@pytest.mark.parametrize("wanted", [False, pytest.param(True, marks=thorough)])
def test_the_variables_are_not_written_to_a_shell_snapshot_unless_the_user_asks_for_one(user, wanted):
    def holding_the_token():
        return [path for path in user.home.glob("shell_snapshots/*.sh") if "t0ps3cret" in path.read_text()]

    user.script.add(call("exec_command", cmd="echo $MY_TOKEN > seen"), say("done"))
    config = {**WORKSPACE, "features": {"shell_snapshot": True}} if wanted else WORKSPACE
    with user.open(config, {"MY_TOKEN": "t0ps3cret"}, permissions="auto") as command:
        command.ask("go")
        assert (user.project / "seen").read_text() == "t0ps3cret\n"
        if wanted:
            Tools.until(holding_the_token)
        else:
            assert not (user.home / "shell_snapshots").exists()
