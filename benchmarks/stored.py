"""What the benchmarks of stored history share: each history is generated once, and removed at exit."""

import atexit
import json
import shutil
import tempfile
from functools import cache
from pathlib import Path

from benchmarks.harness import Figures, python
from benchmarks.history import SESSIONS, write_session

READERS = ["activecli", "claude-agent-sdk"]
MANY = tuple((20_000, 70_000, 150_000, 400_000)[number % 4] for number in range(SESSIONS))
ONE_LONG = (100_000_000,)


@cache
def _history(sizes: tuple[int, ...]) -> str:
    root = tempfile.mkdtemp(prefix="activecli-history-")
    atexit.register(shutil.rmtree, root)
    for number, size in enumerate(sizes):
        write_session(Path(root), number, size)
    return root


def read(contender: str, sizes: tuple[int, ...], job: str) -> Figures:
    return json.loads(python("-m", "benchmarks.history", contender, _history(sizes), job))
