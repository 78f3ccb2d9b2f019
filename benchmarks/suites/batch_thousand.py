"""1,000 jobs on the stand-in, four at a time, with a journal."""

import json

from benchmarks.harness import Figures, python

ROUNDS = 1
CONTENDERS = ["asyncio", "trio", "threads"]


def measure(contender: str) -> Figures:
    return json.loads(python("-m", "benchmarks.batches", "thousand", contender))
