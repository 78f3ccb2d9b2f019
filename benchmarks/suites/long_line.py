"""One tool result of 100 MB, in one line."""

from benchmarks.harness import Figures, replay
from benchmarks.replay.workload import Workload

ROUNDS = 3


def measure(contender: str) -> Figures:
    [small] = replay(contender, Workload(tool_output=25_000_000))
    before, whole = replay(contender, Workload(), Workload(tool_output=100_000_000))
    return {
        "CPU, ms": whole.cpu * 1e3,
        "For 25 MB": small.cpu * 1e3,
        "Peak, MB": whole.peak_mb,
        "Gained, MB": whole.peak_mb - before.peak_mb,
    }
