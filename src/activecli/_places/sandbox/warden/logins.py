"""Keeps one login for all projects. The CLIs replace and delete such files, which a mount would not let them.

Each project has a copy, and beside its folder a note of what that copy last was. A copy that differs from its note has
been renewed, or logged out of, and goes to the shared twin. Otherwise the twin comes to the copy.
"""

from __future__ import annotations

import fcntl
import os

from activecli._places.sandbox.warden import paths
from activecli._places.sandbox.warden.paths import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


def share(own: str, shared: str, keys: Sequence[str], *, fresh: bytes | None = None) -> None:
    """With `keys`, only that part of a JSON object is shared, and `fresh` replaces the rest of it."""
    paths.make_private(os.path.dirname(shared))
    lock = os.open(os.path.dirname(shared), os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        note = f"{os.path.dirname(own)}.{os.path.basename(own)}"
        whole, last, theirs = paths.read(own), paths.read(note), paths.read(shared)
        if whole is not None and not whole.rstrip().endswith(b"}"):  # It is being written, or is broken.
            if fresh is None and theirs == last:
                return
            ours = last
        else:
            ours = _part(whole, keys) if keys else whole
        if ours != last and (theirs == last or _changed_at(own) > _changed_at(shared)):
            _store(shared, theirs := ours)
        if not keys and whole != theirs:
            _store(own, theirs)
        elif fresh is not None:
            paths.write(own, fresh if theirs is None else theirs[:-1] + b"," + fresh.lstrip()[1:])
        elif keys and ours != theirs:  # The CLI has the file open for much else. The next start brings the login.
            theirs = ours
        if theirs != last:
            _store(note, theirs)
    finally:
        os.close(lock)


def _part(whole: bytes | None, keys: Sequence[str]) -> bytes | None:
    if whole is not None and any(key.encode() in whole for key in keys):
        import json

        with suppress(ValueError, RecursionError, TypeError):
            record = json.loads(whole)
            if part := {key: record[key] for key in keys if key in record}:
                return json.dumps(part, sort_keys=True).encode()
    return None


def _changed_at(path: str) -> int:
    return found.st_ctime_ns if (found := paths.status(path)) else 0


def _store(path: str, data: bytes | None) -> None:
    if data is None:
        paths.remove_drafts(path)
        paths.remove(path)
    else:
        paths.write(path, data)
