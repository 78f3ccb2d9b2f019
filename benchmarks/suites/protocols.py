"""The burst of 100,000 text deltas in each protocol, on asyncio."""

from benchmarks.harness import Figures, replay
from benchmarks.replay.workload import Workload

ROUNDS = 5
CONTENDERS = ["claude", "codex", "acp"]
_DELTAS = 100_000


def measure(protocol: str) -> Figures:
    [reading] = replay("asyncio", Workload(deltas=_DELTAS), protocol=protocol)
    return {"CPU, µs a delta": reading.cpu / _DELTAS * 1e6}
