"""What `Sandbox()` adds to the time until a CLI is ready."""

import json
import os

from benchmarks.harness import Figures, python

ROUNDS = 3
CONTENDERS = ["threads"]


def measure(contender: str) -> Figures:
    return json.loads(python("-m", "benchmarks.confined", "start", path=os.defpath))
