"""100,000 text deltas, as fast as the pipe takes them."""

from benchmarks.harness import Figures, per_delta
from benchmarks.replay.workload import Workload

ROUNDS = 11


def measure(contender: str) -> Figures:
    return per_delta(contender, Workload(deltas=100_000))
