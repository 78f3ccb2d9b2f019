"""One tool result of 100 MB, in one line."""

from benchmarks.harness import Figures, replay
from benchmarks.replay.workload import Workload

ROUNDS = 3


def measure(contender: str) -> Figures:
    [reading] = replay(contender, Workload(tool_output=100_000_000))
    return {"CPU, ms": reading.cpu * 1e3, "Peak, MB": reading.peak_mb}
