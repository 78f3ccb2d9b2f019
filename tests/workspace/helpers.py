"""What the tests of checkpoints and worktrees look at."""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from activecli._command.authorship import _earliest_date
from activecli.events import ToolResultEvent
from activecli.testing import say
from tests.support.checkouts import shell

COMMIT = "git init -q; git add -A; git commit -qm first --allow-empty"
FORMATS = Path(__file__).parents[1] / "fixtures" / "formats"


def kinds(changes):
    return {change.path: change.kind for change in changes}


def git_apply(folder, patch):
    ceiling = {"GIT_CEILING_DIRECTORIES": os.environ["ACTIVECLI_STATE_DIR"].removesuffix("-state")}
    shell(folder, " ".join(f"{name}={value}" for name, value in ceiling.items()) + " git apply", input=patch.encode())


def everything(folder):
    """The mode and content of all in a folder, empty folders too."""

    def content(path):
        return os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None

    return {str(path.relative_to(folder)): (path.lstat().st_mode, content(path)) for path in folder.rglob("*")}


def with_checkpoint(saved, checkpoint):
    fields = json.loads(saved)
    fields["turns"][0]["checkpoint"] = checkpoint
    return json.dumps(fields)


def wait_for(condition):
    limit = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < limit
        time.sleep(0.005)


def as_user(folder, work):
    """Run a command at a time that the clock for files tells from all that came before, and from all that follows."""

    def let_the_clock_move():
        now, probe = time.time_ns(), Path(os.environ["ACTIVECLI_STATE_DIR"], "clock")
        wait_for(lambda: probe.touch() or min(probe.stat().st_ctime_ns, _earliest_date()) > now)

    let_the_clock_move()
    shell(folder, work)
    let_the_clock_move()


def after_tools(script, command, steps, act):
    """The events of a turn in which `act` is called between the last step's result and the answer."""
    acted, events = threading.Event(), []
    script.add(*steps, lambda request: acted.wait(60) and say("Done."))
    try:
        for event in command.send("Work"):
            events.append(event)
            if not acted.is_set() and sum(isinstance(x, ToolResultEvent) for x in events) == len(steps):
                act()
                acted.set()
    finally:
        acted.set()
    return events


def program(code, *args):
    """Run Python code in a program of its own."""
    return subprocess.run([sys.executable, "-c", code, *map(str, args)], capture_output=True, text=True, timeout=120)


def wait_for_next_second(folder):
    """Until what was written so far is from an earlier second, by the file system's clock."""
    probe = folder.parent / "clock"
    probe.touch()
    second = int(probe.stat().st_mtime)
    while int(probe.stat().st_mtime) == second:
        time.sleep(0.02)
        probe.touch()
