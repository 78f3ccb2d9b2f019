"""Host CPU for each text delta from a CLI in the sandbox, against a local one."""

import json
import os

from benchmarks.harness import Figures, python

ROUNDS = 1
_RATES = {"burst": 0, "1,000 a second": 1000, "100 a second": 100}
CONTENDERS = [f"{runtime}: {pace}" for pace in _RATES for runtime in ("asyncio", "threads")]


def measure(contender: str) -> Figures:
    runtime, pace = contender.split(": ")
    return json.loads(python("-m", "benchmarks.confined", "events", runtime, str(_RATES[pace]), path=os.defpath))
