"""2,000 text deltas at 1,000 a second."""

from benchmarks.harness import Figures, per_delta
from benchmarks.replay.workload import Workload

CONTENDERS = ["asyncio", "trio", "threads", "claude-agent-sdk", "floor", "floor on asyncio", "floor on trio"]
ROUNDS = 5


def measure(contender: str) -> Figures:
    return per_delta(contender, Workload(deltas=2_000, rate=1_000))
