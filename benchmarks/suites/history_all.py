"""List 2,000 sessions of 20 to 400 kB, each with its title and first prompt, from the page cache."""

from benchmarks.harness import Figures
from benchmarks.stored import MANY, READERS, read

ROUNDS = 5
CONTENDERS = READERS


def measure(contender: str) -> Figures:
    return read(contender, MANY, "all")
