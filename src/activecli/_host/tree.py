"""Ends the tree of a CLI that another host started, and that nobody ended."""

from __future__ import annotations

import sys
from contextlib import suppress


def kill_orphan(pid: int | None, marker: str, *, keep_daemons: bool = False) -> None:
    """Return once nothing is left. The caller has checked whose `pid` is; it is `None` if the CLI has exited."""
    if sys.platform == "win32":
        import psutil

        found: set[psutil.Process] = set()
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process.pid == pid or (not keep_daemons and marker in process.environ()):
                    found.update([process, *process.children(recursive=True)])
        for process in found:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(found, timeout=2)
    else:
        from activecli._host import processes
        from activecli._host.posix_tree import Tree

        table = processes.table()
        root = table.process(pid) if pid else None
        born, leads = (root.born, root.session == pid) if root else (None, False)
        Tree(table, pid or 0, born, marker, leads=leads, keep_daemons=keep_daemons).kill()
