"""Tells a session that began as a fork."""

from __future__ import annotations

from contextlib import suppress

from activecli._files import StrPath
from activecli._providers.claude.home.store import find
from activecli._wire import as_object, loads
from activecli.adapter import Setup


def is_fork(setup: Setup, root: StrPath) -> bool:
    """A reply that was copied names the session that asked for it. The file is read only up to the first reply."""
    if path := find(setup.machine, str(root), setup.working_dir, setup.session_id or ""):
        with suppress(OSError), setup.machine.open(path) as file:
            for line in file:
                if b'"assistant"' in line and (record := as_object(loads(line))).get("type") == "assistant":
                    return record.get("requestSessionId") not in (None, setup.session_id)
    return False
