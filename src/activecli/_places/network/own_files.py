"""This machine's files, less those that a confined agent can write or redirect."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from activecli._files import LocalFiles, StrPath

_MOST_LINKS = 40


class OwnFiles(LocalFiles):
    """Such a file reads as empty."""

    def __init__(self, writable: Sequence[str]) -> None:
        self._writable = [os.path.realpath(path) for path in writable]

    def read(self, path: StrPath, limit: int = 1 << 20, *, cut: bool = False) -> bytes:
        return super().read(path, limit, cut=cut) if self._is_own(Path(path)) else b""

    def _is_own(self, path: Path) -> bool:
        """Whether no step on the way to a file is writable. A relative path starts in the project."""
        if not path.is_absolute():
            return False
        at, ahead, links = Path(path.anchor), list(path.parts[1:]), 0
        while ahead:
            at = Path(os.path.normpath(at / ahead.pop(0)))
            if links > _MOST_LINKS or any(map(at.is_relative_to, self._writable)):
                return False
            if os.path.islink(at):
                ahead[:0], at, links = at.readlink().parts, at.parent, links + 1
        return True
