"""Times checkpoints of a large repository, and `git status` there. Prints one run's figures as JSON."""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

FILES = 50_000
_PER_FOLDER = 10
_REPEATS = 9


def make_tree(root: Path) -> None:
    for number in range(FILES):
        folder = root / f"package{number // 500}" / f"module{number // _PER_FOLDER}"
        if number % _PER_FOLDER == 0:
            folder.mkdir(parents=True)
        (folder / f"file{number}.py").write_text(f"value = {number}\n" * 60)
    (root / ".gitignore").write_text("*.pyc\nbuild/\n")
    time.sleep(1.1)  # Or git would take the newest files for possibly changed, and read them each time.
    author = "-c", "user.name=a", "-c", "user.email=a@example.invalid", "-c", "gc.auto=0"
    for args in ("init", "-q"), ("add", "."), (*author, "commit", "-qm", "first"):
        subprocess.run(["git", *args], cwd=root, check=True)


def _timed(work: Callable[[], object]) -> tuple[float, float]:
    """The milliseconds that it takes, and those of CPU, git's too."""

    def clocks() -> tuple[float, float]:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime

    wall, cpu = clocks()
    work()
    return (clocks()[0] - wall) * 1e3, (clocks()[1] - cpu) * 1e3


def measure(root: Path) -> dict[str, float]:
    from activecli._workspace.checkpoints import Checkpoints

    checkpoints, ids = Checkpoints(str(root)), []

    def begin() -> None:
        ids.append(checkpoints.begin(bool))

    def end() -> None:
        assert len(checkpoints.end(ids[-1], bool, bool)) == 1

    def status() -> None:
        subprocess.run(["git", "status"], cwd=root, check=True, capture_output=True)

    first = _timed(begin)
    checkpoints.end(ids[-1], bool, bool)
    times: dict[str, list[tuple[float, float]]] = {"After a turn": [], "Before": [], "git status": []}
    for number in range(_REPEATS):
        times["Before"].append(_timed(begin))
        (root / "package0/module0/file0.py").write_text(f"value = {os.getpid()} + {number}\n")
        times["After a turn"].append(_timed(end))
        times["git status"].append(_timed(status))
    figures = {f"{name}, ms": median(wall for wall, _ in runs) for name, runs in times.items()}
    figures |= {f"{name}, CPU": median(cpu for _, cpu in runs) for name, runs in times.items()}
    record = max(path.stat().st_size for path in Path.home().glob(".local/state/activecli/checkpoints/live/*.zip"))
    return {**figures, "The first, ms": first[0], "The first, CPU": first[1], "Record, bytes": record}


if __name__ == "__main__":
    print(json.dumps(measure(Path(sys.argv[1]))))
