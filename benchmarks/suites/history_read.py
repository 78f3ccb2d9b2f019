"""Read every message of a 100 MB transcript, from the page cache."""

from benchmarks.harness import Figures
from benchmarks.stored import ONE_LONG, READERS, read

ROUNDS = 5
CONTENDERS = READERS


def measure(contender: str) -> Figures:
    return read(contender, ONE_LONG, "read")
