"""What all benchmarks share: the contenders, a fresh process for each run, interleaving, and the table."""

import json
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from statistics import median

from benchmarks.meter import Reading
from benchmarks.replay.workload import Workload

_ROOT = Path(__file__).resolve().parent.parent
_PEER = "claude-agent-sdk"

Figures = dict[str, float]


@dataclass(frozen=True)
class Contender:
    entry: str  # module:function, under benchmarks.contenders
    package: str
    imports: str  # what a user's program begins with


_ASYNC_IMPORT = "from activecli import AsyncCommand, Claude"
CONTENDERS = {
    "asyncio": Contender("active:on_asyncio", "activecli", _ASYNC_IMPORT),
    "trio": Contender("active:on_trio", "trio", _ASYNC_IMPORT),
    "threads": Contender("active:on_threads", "activecli", "from activecli import Claude, Command"),
    _PEER: Contender("claude_sdk:converse", _PEER, "from claude_agent_sdk import ClaudeSDKClient"),
    "floor": Contender("floor:converse", "msgspec", "import msgspec, subprocess"),
}
# These run only in the benchmarks that name them.
OTHERS = {
    "openai-codex": Contender("codex_sdk:converse", "openai-codex", "from openai_codex import Codex"),
    "floor on asyncio": Contender("floor:on_asyncio", "msgspec", "import asyncio, msgspec"),
    "floor on trio": Contender("floor:on_trio", "msgspec", "import msgspec, trio"),
}


def versions(names: list[str]) -> str:
    try:
        return ", ".join(f"{name} {metadata.version(name)}" for name in sorted({CONTENDERS[n].package for n in names}))
    except metadata.PackageNotFoundError as error:
        sys.exit(f"{error.name} is not installed. Run `pip install -e . --group bench`, or choose others with --only.")


def python(*args: str, path: str | None = None) -> str:
    """Run a fresh interpreter and return what it printed. It has no login, and without `path` an empty PATH."""
    with tempfile.TemporaryDirectory() as empty:
        env = {"HOME": empty, "PATH": path or empty, "CLAUDE_AGENT_SDK_SKIP_VERSION_CHECK": "1"}
        argv = [sys.executable, *args]
        return subprocess.run(
            argv, cwd=_ROOT, env=env, stdout=subprocess.PIPE, text=True, check=True, timeout=600
        ).stdout


def replay(name: str, *turns: Workload, protocol: str = "claude") -> list[Reading]:
    """Have a contender read `turns` from the replay child, after one short turn that is not measured."""
    with tempfile.TemporaryDirectory() as folder:
        # The peer takes one executable path and no arguments, so every contender is given a launcher.
        cli = Path(folder, "replay")
        child = shlex.join([sys.executable, "-S", "-m", "benchmarks.replay", protocol])
        cli.write_text(f'#!/bin/sh\nPYTHONPATH={shlex.quote(str(_ROOT))} exec {child} "$@"\n')
        cli.chmod(0o700)
        prompts = [turn.to_prompt() for turn in (Workload(deltas=100), *turns)]
        output = python("-m", "benchmarks.meter", (CONTENDERS | OTHERS)[name].entry, protocol, str(cli), *prompts)
    return [Reading(*fields) for fields in json.loads(output)[1:]]


def per_delta(name: str, workload: Workload, protocol: str = "claude") -> Figures:
    [reading] = replay(name, workload, protocol=protocol)
    return {
        "CPU, µs a delta": reading.cpu / workload.deltas * 1e6,
        "Delivered singly, %": reading.deltas / workload.deltas * 100,
    }


def interleave(measure: Callable[[str], Figures], names: list[str], rounds: int) -> dict[str, list[Figures]]:
    """Run the contenders in rotation, so that a busy spell on the machine falls on all alike."""
    runs: dict[str, list[Figures]] = {name: [] for name in names}
    for round_ in range(rounds):
        first = round_ % len(names)
        for name in names[first:] + names[:first]:
            runs[name].append(measure(name))
    return runs


def table(runs: dict[str, list[Figures]]) -> str:
    """Tabulate medians. The range and the ratio are those of the first figure."""
    main, *others = next(iter(runs.values()))[0]
    middle = {name: median(run[main] for run in figures) for name, figures in runs.items()}
    peer, floor = middle.get(_PEER) or middle.get("openai-codex"), middle.get("floor")
    rows = [["Contender", main, "Range", *["Peer / this"] * bool(peer), *["This / floor"] * bool(floor), *others]]
    for name, figures in runs.items():
        values = [run[main] for run in figures]
        ratios = ([peer / middle[name]] if peer else []) + ([middle[name] / floor] if floor else [])
        rest = [*ratios, *(median(run[other] for run in figures) for other in others)]
        rows.append(
            [name, f"{middle[name]:.1f}", f"{min(values):.1f} to {max(values):.1f}", *(f"{x:.1f}" for x in rest)]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)
