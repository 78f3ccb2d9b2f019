"""The process that is measured: it runs one contender and prints a reading for each turn. Linux only."""

import importlib
import json
import resource
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.replay.workload import Workload


class Reading(NamedTuple):
    cpu: float  # seconds, of all threads, without the child
    wall: float
    sleeps: int  # voluntary context switches
    peak_mb: float  # since the process began
    deltas: int


class Meter:
    """Yields prompts. A contender reads the whole answer to each, then calls `received`."""

    def __init__(self, prompts: list[str]) -> None:
        self._prompts = prompts
        self.readings: list[Reading] = []

    def __iter__(self) -> Iterator[str]:
        for prompt in self._prompts:
            self._expected = Workload.from_prompt(prompt).chars
            self._start = _counters()
            yield prompt

    def received(self, deltas: int, chars: int) -> None:
        cpu, wall, sleeps = (now - then for now, then in zip(_counters(), self._start, strict=True))
        if chars != self._expected:
            raise RuntimeError(f"the contender received {chars:,} characters of {self._expected:,}")
        self.readings.append(Reading(cpu, wall, sleeps, _peak_mb(), deltas))


def _counters() -> tuple[float, float, int]:
    return time.process_time(), time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw


def _peak_mb() -> float:
    # ru_maxrss would start from the parent's peak.
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def main(entry: str, protocol: str, cli: str, *prompts: str) -> None:
    module, function = entry.split(":")
    meter = Meter(list(prompts))
    getattr(importlib.import_module(f"benchmarks.contenders.{module}"), function)(protocol, cli, meter)
    print(json.dumps(meter.readings))


if __name__ == "__main__":
    main(*sys.argv[1:])
