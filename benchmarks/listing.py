"""The process that is measured listing one project's Claude Code sessions, and prints its figures as JSON.

Run as `python -m benchmarks.listing CONTENDER CONFIG_DIR PROJECT`. Imports are not measured.
"""

import json
import os
import sys
import time


def _activecli(project: str):
    from activecli import Claude, Client

    client = Client(Claude, working_dir=project)
    client.sessions(limit=1)  # It imports the store.
    return lambda: [(each.id, each.title, each.preview) for each in client.sessions()]


def _peer(project: str):
    from claude_agent_sdk import list_sessions

    return lambda: [
        (each.session_id, each.custom_title, each.first_prompt)
        for each in list_sessions(directory=project, include_worktrees=False)
    ]


def main(contender: str, root: str, project: str) -> None:
    os.environ["CLAUDE_CONFIG_DIR"] = root
    listing = (_activecli if contender == "activecli" else _peer)(project)
    began, cpu = time.perf_counter(), time.process_time()
    found = sum(map(all, listing()))
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    print(json.dumps({"CPU, ms": cpu * 1e3, "Time, ms": seconds * 1e3, "Found": found}))


if __name__ == "__main__":
    main(*sys.argv[1:])
