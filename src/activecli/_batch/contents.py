"""Digests of the files and folders that a batch's jobs attach. Only regular files are opened, as streams."""

from __future__ import annotations

import hashlib
import os
import stat
import time
from collections.abc import Callable

from activecli._files import DISK

_CHUNK = 1 << 18
_SETTLED_NS = 2 * 10**9
"""How old a file's last change must be before its times can vouch for its content. Some file systems count seconds."""


class Contents:
    """Reads attachments for one journal, which is itself no part of a folder that holds it."""

    def __init__(self, journal: str) -> None:
        self._journal = os.path.realpath(journal)
        self._large: dict[str, tuple[tuple[int, ...], bytes]] = {}
        """A file that many jobs share is read again only if its status has changed."""

    def digest(self, path: str, stopped: Callable[[], bool] = bool) -> str:
        """The digest of a file, or of the names and files in a folder. It means nothing once `stopped()` is true."""
        total, pending = hashlib.sha256(), [path]
        while pending and not stopped():
            entry = pending.pop()
            if os.path.isdir(entry) and not os.path.islink(entry):
                # Git rewrites its own files even when it is only asked for the status.
                inner = (os.path.join(entry, name) for name in sorted(DISK.entries(entry)) if name != ".git")
                pending += (one for one in inner if one != self._journal)
                content = b"folder"
            else:
                content = self._file(entry, stopped)
            total.update(b"%s\0%s\0" % (os.fsencode(entry[len(path) :]), content))
        return total.hexdigest()[:24]

    def _file(self, path: str, stopped: Callable[[], bool]) -> bytes:
        status = DISK.stat(path)
        try:
            if status is None or not stat.S_ISREG(status.st_mode):  # A link to a folder may lead in a circle.
                return b"link " + os.fsencode(os.readlink(path)) if os.path.islink(path) else b"no file"
            signature = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            if (known := self._large.get(path)) and known[0] == signature:
                return known[1]
            settled = time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns) > _SETTLED_NS
            content, left = hashlib.sha256(), status.st_size  # A file that keeps growing has no end.
            with open(path, "rb", buffering=0) as file:
                while left and not stopped() and (chunk := file.read(min(left, _CHUNK))):
                    content.update(chunk)
                    left -= len(chunk)
        except OSError:
            return b"unreadable"
        if settled and not left and status.st_size >= _CHUNK:
            self._large[path] = signature, content.digest()
        return content.digest()
