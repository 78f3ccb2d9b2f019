"""List the 2,000 Claude Code sessions of one project, of 20 to 400 kB each, through `Client.sessions()`."""

import atexit
import json
import shutil
import tempfile
from functools import cache
from pathlib import Path

from benchmarks.harness import Figures, python
from benchmarks.history import write_session
from benchmarks.stored import MANY, READERS

ROUNDS = 5
CONTENDERS = READERS


@cache
def _history() -> tuple[str, str]:
    root = Path(tempfile.mkdtemp(prefix="activecli-sessions-")).resolve()
    atexit.register(shutil.rmtree, root)
    (project := root / "project").mkdir()
    for number, size in enumerate(MANY):
        write_session(root, number, size, str(project))
    return str(root), str(project)


def measure(contender: str) -> Figures:
    return json.loads(python("-m", "benchmarks.listing", contender, *_history()))
