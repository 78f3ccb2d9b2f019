"""40 jobs on the real Claude Code, two at a time, with a model that takes 1 s."""

import json

from benchmarks.harness import Figures, python

ROUNDS = 1
CONTENDERS = ["warm", "cold"]


def measure(contender: str) -> Figures:
    return json.loads(python("-m", "benchmarks.batches", "warm", contender))
