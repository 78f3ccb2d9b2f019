"""Finds the project's own name for a path that a caller has under another, by a second mount or another root."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

from activecli._places.sandbox.warden import paths

_ESCAPES = {b"\\040": b" ", b"\\011": b"\t", b"\\012": b"\n", b"\\134": b"\\"}
_MOST_KEPT = 64


class Aliases:
    def __init__(self, project: str) -> None:
        self._project, self._device = project, os.stat(project).st_dev
        self._known = [("", "")]
        """Pairs of a caller's folder and the warden's. Each use is checked by the inode."""

    def resolved(self, thread: int, path: str) -> str:
        """`path` has no links on the way. It is returned as it is if it has no other name."""
        folder, name = os.path.split(path)
        there = paths.status(f"/proc/{thread}/root{folder}/")
        if there is None or there.st_dev != self._device:
            return path
        for pair in self._candidates(thread, folder):
            if paths.within(folder, pair[0]) and (own := _real(pair[1] + folder[len(pair[0]) :], there)):
                if pair not in self._known:
                    self._known[_MOST_KEPT:] = []
                    self._known.insert(1, pair)
                return os.path.join(own, name)
        return path

    def _candidates(self, thread: int, folder: str) -> Iterator[tuple[str, str]]:
        yield from self._known
        yield "", os.readlink(f"/proc/{thread}/root").rstrip("/")
        ours = [one for one in _mounts("self") if paths.within(self._project, one[2])]
        for device, root, point in reversed(_mounts(str(thread))):
            for own_device, own_root, own_point in reversed(ours):
                if device == own_device and paths.within(folder, point) and paths.within(root, own_root):
                    yield point, own_point + root[len(own_root) :]


def _real(folder: str, wanted: os.stat_result) -> str | None:
    """Its real path, if it is the one wanted. A container has a second mount where this machine has a link."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_PATH)
        try:
            if os.path.samestat(os.fstat(descriptor), wanted):
                return os.readlink(f"/proc/self/fd/{descriptor}")
        finally:
            os.close(descriptor)
    return None


def _mounts(process: str) -> list[list[str]]:
    """The device of each, its folder on that device, and where it is mounted. The root is the empty string."""
    with suppress(OSError), open(f"/proc/{process}/mountinfo", "rb") as file:
        return [list(map(_unescaped, line.split(b" ")[2:5])) for line in file]
    return []


def _unescaped(field: bytes) -> str:
    for escape, character in _ESCAPES.items():
        field = field.replace(escape, character)
    return os.fsdecode(field).rstrip("/")
