"""Analyses a failing test suite once, tries three fixes side by side, and applies the best one that passes.

Run it at the root of a git repository, with the Python that has the project's dependencies and pytest:

python best_of_three.py
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from activecli import ActiveCliError, Command

IDEAS = "the smallest change that works", "a fix at the root of the problem", "a rewrite of the faulty function"


def run_tests(folder: str) -> subprocess.CompletedProcess[str]:
    """Test the code in this folder.

    An editable install leads to the original checkout from everywhere, so each copy would be judged by the old code.
    `PYTHONPATH` is searched first. If your packages are neither at the root nor in `src`, add their folder.
    """
    first = [str(Path(folder, "src")), folder, *filter(None, [os.environ.get("PYTHONPATH")])]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(first), "PYTHONDONTWRITEBYTECODE": "1"}
    argv = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    return subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True, errors="replace", timeout=600)


def attempt(fork: Command, idea: str) -> int | None:
    """The size of the fix, or `None` if it does not pass."""
    try:
        fork.ask(f"Now fix it, with {idea}. Leave the tests as they are.")
        size = len(fork.diff())
        passes = size > 0 and run_tests(fork.working_dir).returncode == 0
    except (ActiveCliError, subprocess.TimeoutExpired) as error:
        print(f"{idea}: {error}")
        return None
    print(f"{idea}: the tests {'pass' if passes else 'fail'}")
    return size if passes else None


def main() -> None:
    if (before := run_tests(os.getcwd())).returncode == 0:
        print("The tests pass already.")
        return
    # The stack unwinds first: on an error or Ctrl-C it ends the turns for which the pool would wait.
    with (
        Command.open("claude", permissions="dont-ask", timeout=900) as command,
        ThreadPoolExecutor() as pool,
        ExitStack() as stack,
    ):
        command.ask(f"Find out why these tests fail. Change nothing yet.\n\n{before.stdout[-8000:]}")
        forks = []
        for _ in IDEAS:
            forks.append(command.fork(worktree=True, permissions="auto-edit"))
            stack.callback(forks[-1].discard)  # Closing alone would keep a copy whose changes were not applied.
        sizes = pool.map(attempt, forks, IDEAS)
        passing = [(size, place) for place, size in enumerate(sizes) if size is not None]
        if not passing:
            sys.exit("No fix passes, so nothing was changed.")
        _, best = min(passing)
        changes = forks[best].apply()
        print(f"Applied {IDEAS[best]}: {', '.join(change.path for change in changes)}")


if __name__ == "__main__":
    main()
