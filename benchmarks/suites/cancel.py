"""From cancelling a turn on the real Claude Code to the end of the `sleep 300` that it is running."""

from benchmarks.harness import Figures, python

ROUNDS = 5
CONTENDERS = ["asyncio", "trio", "threads", "claude-agent-sdk"]


def measure(contender: str) -> Figures:
    return {"Time, ms": float(python("-m", "benchmarks.stopping", "cancel", contender))}
