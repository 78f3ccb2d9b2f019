"""Keeps `os.fork()` in another thread out of the moments when a pipe exists but is not yet written down."""

from __future__ import annotations

import os
import sys
import threading

lock = threading.RLock()
"""Take it before a `Child`'s own lock, and never after."""

if sys.platform != "win32":
    os.register_at_fork(
        before=lock.acquire,
        after_in_parent=lock.release,
        after_in_child=lock._at_fork_reinit,  # type: ignore[attr-defined]
    )
