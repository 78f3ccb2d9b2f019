"""The installed files of a package and of all that it requires, bytecode left out."""

from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

import activecli
from benchmarks.harness import Figures

ROUNDS = 1
CONTENDERS = ["activecli", "claude-agent-sdk", "openai-codex"]


def measure(package: str) -> Figures:
    # An editable install lists none of its own files.
    files = set(Path(activecli.__file__).parent.rglob("*")) if package == "activecli" else set()
    waiting, seen = [(package, "")], set()
    while waiting:
        if (wanted := waiting.pop()) in seen:
            continue
        seen.add(wanted)
        found = metadata.distribution(wanted[0])
        files |= {Path(file.locate()) for file in found.files}
        for need in map(Requirement, found.requires or ()):
            if need.marker is None or need.marker.evaluate({"extra": wanted[1]}):
                waiting += [(need.name, extra) for extra in ("", *need.extras)]
    return {"MB": sum(file.stat().st_size for file in files if file.is_file() and file.suffix != ".pyc") / 1e6}
