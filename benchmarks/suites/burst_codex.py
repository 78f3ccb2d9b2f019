"""The burst of 100,000 text deltas in Codex's protocol."""

from benchmarks.harness import Figures, per_delta
from benchmarks.replay.workload import Workload

ROUNDS = 11
CONTENDERS = ["asyncio", "trio", "threads", "openai-codex"]


def measure(contender: str) -> Figures:
    return per_delta(contender, Workload(deltas=100_000), "codex")
