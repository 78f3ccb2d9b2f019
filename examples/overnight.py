"""Works through a file of tasks, one a line, with nobody watching. At a usage limit or an outage, Codex takes over.

Each task gets a copy of the repository, and leaves a patch in `overnight/` for the morning. A rerun does the rest.

python overnight.py tasks.txt
"""

import logging
import sys
from pathlib import Path

from activecli import Batch, BudgetTracker, Claude, Codex, RateLimitError

logging.basicConfig(format="%(asctime)s %(message)s")  # The warnings say when and why the provider changed.

tasks = [line for line in Path(sys.argv[1]).read_text(encoding="utf-8").splitlines() if line.strip()]
results = Path("overnight")
results.mkdir(exist_ok=True)
(results / ".gitignore").write_text("*\n")  # So that no task's copy has the patches of the others.

with Batch(
    Claude,
    fallback=[Codex],
    permissions="auto-edit",
    worktree=True,
    concurrency=1,
    timeout=3600,
    budget=BudgetTracker(max_tokens=20_000_000),  # Codex reports tokens, and no dollars.
    journal=results / "journal.jsonl",
) as batch:
    try:
        for outcome in batch.map(tasks, ordered=True):
            number = outcome.index + 1
            if outcome.diff:
                (results / f"{number}.patch").write_bytes(outcome.diff.encode("utf-8", "surrogateescape"))
            print(f"{number}: done by {outcome.unwrap().provider}" if outcome.ok else f"{number}: {outcome.error!r}")
    except RateLimitError as error:
        sys.exit(f"Both are at their limits. Run this again after {error.resets_at or 'a while'}.")
print(batch.stats)
sys.exit(1 if batch.stats.failed else 0)
