"""From SIGKILL to the host to the end of the real Claude Code, its command, a `nohup` daemon and the guardian."""

from benchmarks.harness import Figures, python

ROUNDS = 5
CONTENDERS = ["asyncio", "threads"]


def measure(contender: str) -> Figures:
    return {"Time, ms": float(python("-m", "benchmarks.stopping", "kill", contender))}
