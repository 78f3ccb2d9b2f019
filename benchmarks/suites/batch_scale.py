"""A batch with a journal and then its replay, on an agent that answers at once. Each job attaches the same file."""

import json

from benchmarks.harness import Figures, python

ROUNDS = 1
CONTENDERS = ["1,000 jobs", "10,000 jobs"]


def measure(contender: str) -> Figures:
    return json.loads(python("-m", "benchmarks.batches", "scale", contender))
