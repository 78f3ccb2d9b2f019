"""What the tests of checkpoints and worktrees look at."""

import os
import subprocess
import sys
import time
from pathlib import Path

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
