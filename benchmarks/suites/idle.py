"""A whole turn in which the CLI is silent for 3 seconds."""

from benchmarks.harness import Figures, replay
from benchmarks.replay.workload import Workload

ROUNDS = 3


def measure(contender: str) -> Figures:
    [reading] = replay(contender, Workload(silence=3))
    return {"CPU, µs": reading.cpu * 1e6, "Wake-ups": reading.sleeps}
