"""10,000 turns of one delta each on one process. What a warm turn adds is its time less the floor's."""

from statistics import median

from benchmarks.harness import Figures, replay
from benchmarks.replay.workload import Workload

ROUNDS = 1


def measure(contender: str) -> Figures:
    turns = replay(contender, *[Workload(deltas=1)] * 10_000)
    return {
        "First 1,000, µs a turn": median(turn.wall for turn in turns[:1000]) * 1e6,
        "Last 1,000": median(turn.wall for turn in turns[-1000:]) * 1e6,
        "Growth, kB a turn": (turns[-1].peak_mb - turns[1000].peak_mb) * 1e3 / 9000,
    }
