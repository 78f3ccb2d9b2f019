"""Run each prompt or row of a file as a job of its own, and print the outcomes as JSON Lines."""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from activecli._command import placed
from activecli.budget import BudgetTracker
from activecli.cli._exit import UsageError
from activecli.cli._options import add_agent_options, add_schema_option, in_flags, read_fallback, read_schema
from activecli.cli._places import read_place
from activecli.cli._screen import Screen
from activecli.cli._text import literal
from activecli.errors import ActiveCliError

if TYPE_CHECKING:
    from activecli.cli._jobs_file import Entry
    from activecli.jobs import Outcome

_FAILURES_SHOWN = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Nobody is asked for permission: what would be asked is denied."
    add = parser.add_argument
    add("file", metavar="FILE", help="one prompt a line, CSV, TSV, JSON Lines or a JSON array; - reads stdin")
    add(
        "--format",
        choices=["text", "csv", "tsv", "json", "jsonl"],
        help="how to read FILE (default: by its suffix, then its first line)",
    )
    add("--template", metavar="TEXT", help="build each message from the columns, as in 'Review {path} for {concern}'")
    add("--output", metavar="PATH", help="also write the outcomes to this .csv or .tsv file, as jobs end")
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
    from activecli.cli._results_file import LONGEST_EXCEL_CELL, ResultsFile, output_names
    from activecli.jobs import JournalError, Outcome, WorktreeError

    try:
        place = read_place(args)
    except ValueError as error:
        raise UsageError(error) from None
    remote = placed.is_remote(place)
    folder = Path(placed.working_dir(place, args.dir)) if remote else Path(args.dir or ".").expanduser().absolute()
    if not remote and not folder.is_dir():
        raise UsageError(f"the working directory {folder} does not exist")
    entries = read_jobs(args.file, args.format, None if remote else folder, args.template)
    jobs, schema = [entry.job for entry in entries], read_schema(args.schema)
    own = dict.fromkeys(column for entry in entries for column in entry.own)
    table = None if args.output is None else ResultsFile(args.output, schema, own, _files_in_use(args, entries))
    keys = output_names(own, {"line", *Outcome(index=0, job=jobs[0]).to_dict()}.__contains__)
    limited = args.max_usd is not None or args.max_tokens is not None
    passed = (
        *("model", "permissions", "allow", "trust_project", "timeout"),
        *("concurrency", "warm", "journal", "worktree", "progress"),
    )
    try:
        budget = BudgetTracker(max_usd=args.max_usd, max_tokens=args.max_tokens) if limited else None
        options = {key: getattr(args, key) for key in passed}
        options["place"] = place
        batch = Batch(
            args.provider, working_dir=folder, budget=budget, fallback=read_fallback(args.fallback), **options
        )
        written = args.output, "/dev/stdout", "/dev/stderr"  # the shell may have sent those two to files
        batch._state.own_files += tuple(os.path.realpath(os.path.expanduser(path)) for path in written if path)
        outcomes = batch.map(jobs, output=schema, ordered=args.ordered)
        for each in {folder / (job.working_dir or "") for job in jobs} if args.worktree else ():
            locate(str(each.expanduser()))
        batch.__enter__()
    except (ValueError, ImportError, JournalError, WorktreeError) as error:
        raise UsageError(error) from None
    failures, denied = [], 0
    try:
        with batch:
            if own and args.template is None:
                screen.warn(literal(f"copied to the output, and not given to the agent: {', '.join(own)[:400]}"))
            if table is not None:
                table.start()
            for outcome in outcomes:
                line, _, values = entries[outcome.index]
                try:
                    if table is not None:
                        table.add(outcome, values)
                finally:  # a full disk or a closed pipe leaves the outcome in the other output
                    screen.json({"line": line, **outcome.to_dict(), **{keys[key]: values[key] for key in values}})
                denied += bool(outcome.result and outcome.result.denials)
                if not outcome.ok:
                    failures.append((line, _reason(outcome)))
    finally:
        stats = batch.stats
        for line, reason in sorted(failures)[:_FAILURES_SHOWN]:
            screen.warn(f"line {line}: {reason}")
        if denied:
            screen.warn(f"{denied:,} of the jobs had a tool call denied: see --permissions and --allow")
        if table is not None and not table.begun:
            screen.warn(f"{args.output} is as it was before, since no job ran to its end")
        if table is not None and table.long_cells:
            screen.warn(f"{args.output} has cells of over {LONGEST_EXCEL_CELL:,} characters, which Excel cannot hold")
        stopped = outcomes._map.stopped
        rest = {"stopped": stopped, "not run": len(jobs) - stats.done - stats.failed - stopped}
        screen.warn(", ".join([str(stats), *(f"{count:,} {what}" for what, count in rest.items() if count)]))
    if failures:
        raise ActiveCliError(f"{len(failures):,} of {len(jobs):,} jobs failed")


def _files_in_use(args: argparse.Namespace, entries: "list[Entry]") -> Iterator[tuple[str, str | int]]:
    """What each file of this run is, and its path or descriptor."""
    yield "the input", 0 if args.file == "-" else args.file
    yield from (("stdout", 1), ("stderr", 2))
    paths = [("the journal", args.journal), ("the schema", args.schema)]
    paths += [("an attachment", item) for entry in entries for item in entry.job.attachments]
    yield from ((what, os.path.expanduser(path)) for what, path in paths if path is not None)


def _reason(outcome: "Outcome[Any]") -> str:
    error = outcome.error
    if error is None:
        return "interrupted"
    return literal(in_flags(f"{type(error).__name__}: {error}").partition("\n")[0][:400])
