"""Checkpoints of a repository with 50,000 files, around a turn that changes one, in turns with `git status`."""

import atexit
import json
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

from benchmarks.checkpoints import make_tree
from benchmarks.harness import Figures, python

ROUNDS = 3
CONTENDERS = ["activecli"]


@cache
def _tree() -> str:
    root = tempfile.mkdtemp(prefix="activecli-tree-")
    atexit.register(shutil.rmtree, root)
    make_tree(Path(root))
    return root


def measure(contender: str) -> Figures:
    return json.loads(python("-m", "benchmarks.checkpoints", _tree(), path=os.defpath))
