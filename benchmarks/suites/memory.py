"""Peak resident memory over a turn of 1,000,000 deltas, and its growth since a turn of 100,000."""

from benchmarks.harness import Figures, replay
from benchmarks.replay.workload import Workload

ROUNDS = 1


def measure(contender: str) -> Figures:
    short, long = replay(contender, Workload(deltas=100_000), Workload(deltas=1_000_000))
    return {"Peak, MB": long.peak_mb, "Growth, MB": long.peak_mb - short.peak_mb}
