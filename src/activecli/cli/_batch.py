"""Run each prompt of a file as a job of its own, and print the outcomes as JSON Lines."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from activecli.budget import BudgetTracker
from activecli.cli._exit import UsageError
from activecli.cli._options import add_agent_options, add_schema_option, in_flags, read_schema
from activecli.cli._screen import Screen, literal
from activecli.errors import ActiveCliError

if TYPE_CHECKING:
    from activecli.jobs import Outcome

_FAILURES_SHOWN = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Nobody is asked for permission: what would be asked is denied."
    add = parser.add_argument
    add("file", metavar="FILE", help="one prompt a line, or JSON Lines; - reads stdin")
    add("--format", choices=["text", "jsonl"], help="how to read FILE (default: by its suffix, then its first line)")
    add_agent_options(parser)
    add("--concurrency", type=int, default=4, metavar="N", help="jobs at once (default: %(default)s)")
    add("--warm", type=int, metavar="N", help="more processes, started ahead of their turn (default: as many again)")
    add("--max-usd", type=float, metavar="USD", help="stop once this much is spent")
    add("--max-tokens", type=int, metavar="N", help="stop once this many tokens are used")
    add("--journal", metavar="PATH", help="record jobs here, and skip those that it has as done")
    add_schema_option(parser)
    add("--worktree", action="store_true", help="run each job in a git worktree of its own, and print its diff")
    add("--ordered", action="store_true", help="print in the order of the file, and not as jobs end")
    add("--progress", action="store_true", help="draw a progress bar on stderr")


def run(args: argparse.Namespace, screen: Screen) -> None:
    from activecli._batch.worktree import locate
    from activecli._sync.batch.batch import Batch
    from activecli.cli._jobs_file import read_jobs
    from activecli.jobs import JournalError, WorktreeError

    folder = Path(args.dir or ".").expanduser().absolute()
    if not folder.is_dir():
        raise UsageError(f"the working directory {folder} does not exist")
    jobs = read_jobs(args.file, args.format, folder)
    limited = args.max_usd is not None or args.max_tokens is not None
    passed = (
        *("model", "permissions", "allow", "trust_project", "timeout"),
        *("concurrency", "warm", "journal", "worktree", "progress"),
    )
    try:
        budget = BudgetTracker(max_usd=args.max_usd, max_tokens=args.max_tokens) if limited else None
        batch = Batch(args.provider, working_dir=folder, budget=budget, **{key: getattr(args, key) for key in passed})
        outcomes = batch.map(list(jobs.values()), output=read_schema(args.schema), ordered=args.ordered)
        for each in {folder / (job.working_dir or "") for job in jobs.values()} if args.worktree else ():
            locate(str(each.expanduser()))
        batch.__enter__()
    except (ValueError, ImportError, JournalError, WorktreeError) as error:
        raise UsageError(error) from None
    lines, failures, denied = list(jobs), [], 0
    try:
        with batch:
            for outcome in outcomes:
                screen.json({"line": lines[outcome.index], **outcome.to_dict()})
                denied += bool(outcome.result and outcome.result.denials)
                if not outcome.ok:
                    failures.append((lines[outcome.index], _reason(outcome)))
    finally:
        stats = batch.stats
        for line, reason in sorted(failures)[:_FAILURES_SHOWN]:
            screen.warn(f"line {line}: {reason}")
        if denied:
            screen.warn(f"{denied:,} of the jobs had a tool call denied: see --permissions and --allow")
        left = len(jobs) - stats.done - stats.failed
        screen.warn(f"{stats}{f', {left:,} not run' if left else ''}")
    if failures:
        raise ActiveCliError(f"{len(failures):,} of {len(jobs):,} jobs failed")


def _reason(outcome: "Outcome[Any]") -> str:
    error = outcome.error
    if error is None:
        return "interrupted"
    return literal(in_flags(f"{type(error).__name__}: {error}").partition("\n")[0][:400])
