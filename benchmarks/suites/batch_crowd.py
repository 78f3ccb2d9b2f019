"""200 commands at once on asyncio, each with 1,000 text deltas."""

import json

from benchmarks.harness import Figures, python

ROUNDS = 3
CONTENDERS = ["commands", "batch", "claude-agent-sdk"]


def measure(contender: str) -> Figures:
    return json.loads(python("-m", "benchmarks.batches", "crowd", contender))
