"""Times the first result of a fork and of a resume on a real CLI, and prints both as JSON.

Run as `python -m benchmarks.forking PROVIDER [PAIRS]`. It uses the copies that `nox` installs in `.clis`, an instant
scripted model and a scratch home. The resume is the cheapest that there is: a `send()` after `stop()`, which reads no
history. The fork is made at the same end of the same session.
"""

import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

from activecli import Command
from activecli._providers import resolve
from activecli.testing import Script
from tests.support.network import keep_to_loopback

_CLIS = Path(__file__).resolve().parents[1] / ".clis"
_PAIRS = {"claude": 31, "codex": 31, "opencode": 9}
_TURNS = 10  # before the first pair


def resume(command: Command) -> float:
    began = time.perf_counter()
    command.ask("Go on")
    elapsed = time.perf_counter() - began
    command.stop()
    return elapsed * 1e3


def fork(command: Command) -> float:
    began = time.perf_counter()
    with command.fork() as other:
        other.ask("Go on")
        return (time.perf_counter() - began) * 1e3


def main(name: str, pairs: str = "") -> None:
    binary = _CLIS / name / "node_modules" / ".bin" / name
    if not binary.exists():
        sys.exit(f"{binary} does not exist. Run `nox -s tests`, which installs it.")
    if sys.platform == "linux" and os.geteuid() == 0:
        keep_to_loopback()
    times: dict = {fork: [], resume: []}
    with Script() as script, tempfile.TemporaryDirectory() as folder:
        with Command.open(script.provider(resolve(name).replace(binary=binary)), working_dir=folder) as command:
            for turn in range(_TURNS):
                command.ask(f"Turn {turn}")
            command.stop()
            for pair in range(int(pairs or _PAIRS[name])):
                for way in list(times)[:: -1 if pair % 2 else 1]:
                    times[way].append(way(command))
        if any("took place without you" in one.transcript or "Turn 0" not in one.transcript for one in script.requests):
            sys.exit("A fork was retold, or did not know the conversation.")
    ratios, draw = [one / other * 100 for one, other in zip(*times.values(), strict=True)], random.Random(0)
    low, *_, high = quantiles((median(draw.choices(ratios, k=len(ratios))) for _ in range(2000)), n=40)
    figures = {"Fork, ms": median(times[fork]), "Resume, ms": median(times[resume])}
    print(json.dumps(figures | {"Of a resume, %": median(ratios), "From": low, "To": high}))


if __name__ == "__main__":
    main(*sys.argv[1:])
