"""The first result of a native fork against that of a resume, on each real CLI that can fork, in alternating pairs."""

import json
import os

from benchmarks.harness import Figures, python

ROUNDS = 1
CONTENDERS = ["claude", "codex", "opencode"]


def measure(provider: str) -> Figures:
    return json.loads(python("-m", "benchmarks.forking", provider, path=os.environ["PATH"]))
