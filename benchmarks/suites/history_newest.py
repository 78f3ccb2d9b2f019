"""List the newest 20 of 2,000 sessions, each with its title and first prompt, from the page cache."""

from benchmarks.harness import Figures
from benchmarks.stored import MANY, READERS, read

ROUNDS = 5
CONTENDERS = READERS


def measure(contender: str) -> Figures:
    return read(contender, MANY, "20")
