"""What the guardian runs once its host has died. It starts in a bare Python, so it imports little."""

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


def main() -> None:
    trees: list[tuple[Tree, Entry]] = []
    for line in sys.stdin.buffer:
        try:
            target, marker, details = line.decode().split(None, 2)
            entry: Entry = json.loads(details)
        except ValueError:  # a free slot
            continue
        table, root = processes.table(entry["table"]), int(target)
        tree = Tree(table, abs(root), entry["born"], marker, leads=root < 0, keep_daemons=entry["keep_daemons"])
        trees.append((tree, entry))
    began = time.monotonic()
    for tree, entry in trees:
        tree.survey()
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
