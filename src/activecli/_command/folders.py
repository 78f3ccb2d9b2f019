"""Which commands of this program are in a turn, by folder. A checkpoint cannot tell their changes apart."""

from __future__ import annotations

import os
import threading
import weakref

_lock = threading.RLock()
_visits: weakref.WeakSet[Visit] = weakref.WeakSet()


class Visit:
    """One turn's time in a folder, which is a real path. `owner` stands for its command."""

    def __init__(self, folder: str, owner: object) -> None:
        self.folder, self.owner = os.path.join(folder, ""), id(owner)
        with _lock:
            others = _others(self.folder, self.owner)
            _visits.add(self)
            self.shared = bool(others)
            """Whether another command has had a turn in the folder, above it or below it, meanwhile."""
            for other in others:
                other.shared = True

    def leave(self) -> None:
        with _lock:
            _visits.discard(self)


def is_visited(folder: str, owner: object) -> bool:
    """Whether another command is in a turn there now."""
    with _lock:
        return bool(_others(os.path.join(folder, ""), id(owner)))


def _others(folder: str, owner: int) -> list[Visit]:
    nested = (one for one in _visits if one.folder.startswith(folder) or folder.startswith(one.folder))
    return [one for one in nested if one.owner != owner]


def _forget_all() -> None:
    global _lock
    _lock = threading.RLock()
    _visits.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)
