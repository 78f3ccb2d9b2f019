"""A program's import line, in a fresh interpreter, with bytecode cached."""

from benchmarks.harness import CONTENDERS, Figures, python

ROUNDS = 9

_PROGRAM = """
import sys, time
modules, began = len(sys.modules), time.perf_counter()
{}
print(time.perf_counter() - began, len(sys.modules) - modules)
"""


def measure(contender: str) -> Figures:
    seconds, modules = python("-c", _PROGRAM.format(CONTENDERS[contender].imports)).split()
    return {"Time, ms": float(seconds) * 1e3, "Modules": int(modules)}
