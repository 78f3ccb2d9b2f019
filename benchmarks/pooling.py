"""Times a new conversation's first result from a real CLI, from a pool and from cold, and prints both as JSON.

Run as `python -m benchmarks.pooling CLI`. The time from a pool includes `open()`, and the refill runs meanwhile.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from statistics import median

from activecli import Command, Pool
from activecli.testing import Script
from benchmarks.starting import SETTLE, Times, isolate, real_provider

_PAIRS = 7


def first_result(open_command: Callable[[], Command]) -> Times:
    began = Times.now()
    with open_command() as command:
        if command.ask("hi").text != "ok":
            sys.exit("The answer is not the script's.")
        return began.elapsed()


def main(name: str) -> None:
    isolate()
    cold, pooled = [], []
    with Script() as script, tempfile.TemporaryDirectory() as folder:
        provider = real_provider(name, script)
        for _ in range(_PAIRS + 1):  # The first pair is not counted, as a CLI's first run fills its home.
            cold.append(first_result(lambda: Command.open(provider, working_dir=folder)).wall)
            with Pool(provider, warm=1, working_dir=folder) as pool:
                pool.wait_ready()
                time.sleep(SETTLE)
                pooled.append(first_result(pool.open).wall)
    ratios = [one / other for one, other in zip(cold[1:], pooled[1:], strict=True)]
    figures = {"From cold, ms": median(cold[1:]), "From a pool, ms": median(pooled[1:]), "Times sooner": median(ratios)}
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
