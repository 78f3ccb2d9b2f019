"""What the guardian runs, for a host that has died or that asks. It starts in a bare Python, so it imports little."""

from __future__ import annotations

import json
import os
import signal
import sys
import time
from typing import TypedDict

assert sys.platform != "win32"

from activecli._host import processes
from activecli._host.posix_tree import Tree

_LONGEST_GRACE = 0.4  # nobody is watching the agent any more


class Entry(TypedDict):
    """A line of the ledger is a target, a marker and this, as JSON."""

    table: str
    born: float | None
    whole_tree: bool
    keep_daemons: bool
    signal: int
    grace: float
    folder: str | None
    holder: tuple[int, float] | None
    """The pid and start time of the process that keeps the CLI's stdin open."""


def main() -> None:
    """Take the one step that a living host asks for, or else end all that the ledger on stdin names."""
    if question := os.environ.get("QUESTION"):
        token, target, marker, entry, known, step, since = json.loads(question)
        tree = _tree(target, marker, entry)
        tree.known.update(map(tuple, known))
        print(json.dumps([token, tree.sweep(step, since), list(tree.known)]))
        return
    trees: list[tuple[Tree, Entry]] = []
    for line in sys.stdin.buffer:
        try:
            target, marker, details = line.decode().split(None, 2)
            entry = json.loads(details)
        except ValueError:  # a free slot
            continue
        trees.append((_tree(int(target), marker, entry), entry))
    began = time.monotonic()
    for tree, entry in trees:
        tree.sweep("survey")
        if entry["holder"]:
            processes.table(entry["table"]).kill(*entry["holder"])
        if entry["grace"]:
            tree.signal(entry["signal"])
    for tree, entry in trees:
        while tree.root_is_running and time.monotonic() < began + min(entry["grace"], _LONGEST_GRACE):
            time.sleep(0.005)
        if entry["whole_tree"] or entry["born"] is None:
            tree.kill()
        else:
            tree.signal(signal.SIGKILL)
    for _, entry in trees:
        if entry["folder"] and os.path.isdir(entry["folder"]):
            import shutil

            shutil.rmtree(entry["folder"], ignore_errors=True)


def _tree(target: int, marker: str, entry: Entry) -> Tree:
    table = processes.table(entry["table"])
    return Tree(table, abs(target), entry["born"], marker, leads=target < 0, keep_daemons=entry["keep_daemons"])
