"""The memory of each real CLI and its children after one short turn. Own is what one more process adds."""

import json

from benchmarks.harness import Figures, python

ROUNDS = 1
CONTENDERS = ["claude", "codex", "gemini", "opencode"]


def measure(contender: str) -> Figures:
    return json.loads(python("-m", "benchmarks.batches", "footprint", contender))
