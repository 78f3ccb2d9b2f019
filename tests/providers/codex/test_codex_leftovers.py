"""A sandboxed command that is stopped leaves none of its sandbox's mount points behind, on the real Codex."""

import os
import signal
import sys
from contextlib import suppress

import pytest

from activecli import CliExitedError, ToolCallEvent
from activecli.testing import call, say
from tests.support import codex
from tests.support.codex import WORKSPACE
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
