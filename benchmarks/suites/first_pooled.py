"""A new conversation's first result from a pool against that from cold, on each real CLI, in alternating pairs."""

import json
import os

from benchmarks.harness import Figures, python

ROUNDS = 1
CONTENDERS = ["claude", "codex", "gemini", "opencode", "opencode2", "copilot", "qwen"]


def measure(provider: str) -> Figures:
    return json.loads(python("-m", "benchmarks.pooling", provider, path=os.environ["PATH"]))
