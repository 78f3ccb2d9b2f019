"""From nothing to the first result of each real CLI, in alternating pairs."""

import json
import os

from benchmarks.harness import Figures, python

ROUNDS = 1
CONTENDERS = ["claude", "codex", "gemini", "opencode"]


def measure(provider: str) -> Figures:
    return json.loads(python("-m", "benchmarks.starting", provider, "cold", path=os.environ["PATH"]))
