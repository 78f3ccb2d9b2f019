"""Compares a command in the sandbox with a local one, in turns, and prints the figures as JSON.

Run as `python -m benchmarks.confined start` or `python -m benchmarks.confined events RUNTIME RATE`. The CLI is the
replay child, whose own start is short and steady.
"""

import asyncio
import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from activecli import AsyncCommand, Claude, Command, Sandbox, TextDeltaEvent
from benchmarks.replay.workload import Workload

_ROOT = Path(__file__).resolve().parents[1]
_CLI = Claude(
    [os.path.realpath(sys.executable), "-S", "-m", "benchmarks.replay", "claude"], env={"PYTHONPATH": str(_ROOT)}
)
_PLACES = None, Sandbox(read=[_ROOT / "benchmarks", sys.base_prefix])
_STARTS, _TURNS = 21, 5


def _cpu() -> float:
    """Seconds, of this process and of all below it that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def start(folder: str) -> dict[str, float]:
    def once(place: Sandbox | None) -> tuple[float, float]:
        began, used = time.perf_counter(), _cpu()
        with Command.open(_CLI, working_dir=folder, place=place) as command:
            command.start()
            wall = time.perf_counter() - began
        return wall * 1e3, (_cpu() - used) * 1e3

    once(None)
    first = once(_PLACES[1])[0]  # It imports the code, and makes the sandbox's state folder.
    pairs = [[once(place) for place in _PLACES] for _ in range(_STARTS)]
    local = median(here[0] for here, _ in pairs)
    return {
        "Added, ms": median(there[0] - here[0] for here, there in pairs),
        "CPU added, with the close, ms": median(there[1] - here[1] for here, there in pairs),
        "Local, ms": local,
        "Added to the very first, ms": first - local,
    }


def on_threads(options: dict, prompts: list[str]) -> tuple[float, int]:
    with Command.open(_CLI, **options) as command:
        for prompt in prompts:
            began = time.process_time()
            chars = sum(len(event.text) for event in command.send(prompt) if isinstance(event, TextDeltaEvent))
        return time.process_time() - began, chars


async def on_asyncio(options: dict, prompts: list[str]) -> tuple[float, int]:
    async with AsyncCommand.open(_CLI, **options) as command:
        for prompt in prompts:
            began, chars = time.process_time(), 0
            async for event in await command.send(prompt):
                chars += len(event.text) if isinstance(event, TextDeltaEvent) else 0
        return time.process_time() - began, chars


def events(folder: str, runtime: str, rate: str) -> dict[str, float]:
    workload = Workload(deltas=2 * int(rate) or 100_000, rate=int(rate))

    def once(place: Sandbox | None) -> float:
        given = {"working_dir": folder, "place": place}, [Workload(deltas=100).to_prompt(), workload.to_prompt()]
        cpu, chars = asyncio.run(on_asyncio(*given)) if runtime == "asyncio" else on_threads(*given)
        if chars != workload.chars:
            sys.exit(f"{chars:,} characters came, of {workload.chars:,}.")
        return cpu / workload.deltas * 1e6

    pairs = [[once(place) for place in _PLACES] for _ in range(_TURNS)]
    return {
        "Host CPU, % of local": median(there / here * 100 for here, there in pairs),
        "Local, µs a delta": median(here for here, _ in pairs),
        "Sandbox, µs a delta": median(there for _, there in pairs),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as project:
        print(json.dumps({"start": start, "events": events}[sys.argv[1]](project, *sys.argv[2:])))
