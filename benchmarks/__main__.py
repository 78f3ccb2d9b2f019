"""Run the named benchmarks, or all of them, and print a Markdown table for each."""

import argparse
import importlib
import os
import pkgutil
import platform

from benchmarks import harness, suites


def main() -> None:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(known)}")
    parser.add_argument("--rounds", type=int, help="runs of each contender (default: each benchmark has its own)")
    parser.add_argument("--only", action="append", help="run only this contender")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"no benchmark is named {', '.join(unknown)}; there are: {', '.join(known)}")
    if args.rounds is not None and args.rounds < 1:
        parser.error("--rounds must be at least 1")

    names = args.only or list(harness.CONTENDERS)
    print(f"Python {platform.python_version()}, {platform.system()} {platform.machine()}, {os.cpu_count()} cores")
    print(harness.versions([name for name in names if name in harness.CONTENDERS]))
    for name in args.names or known:
        suite = importlib.import_module(f"{suites.__name__}.{name}")
        chosen = [one for one in getattr(suite, "CONTENDERS", names) if one in names or not args.only]
        if not chosen:
            print(f"\n{name} has none of the contenders that --only names.")
            continue
        rounds = args.rounds or suite.ROUNDS
        print(f"\n{name}: {suite.__doc__} Median of {rounds}.\n", flush=True)
        print(harness.table(harness.interleave(suite.measure, chosen, rounds)), flush=True)


if __name__ == "__main__":
    main()
