"""Has git find the files whose status has changed, which it does on several threads and without the interpreter.

Git is given an index that is written here and holds only each file's status, so it reads no file. It compares times
in whole seconds. So a file is in the index only if its last change was in an earlier second than the look at it.
"""

from __future__ import annotations

import hashlib
import os
import stat
import struct
from collections.abc import Mapping
from pathlib import Path

from activecli._snapshot.git import Git, Scratch, split

_STATUS = struct.Struct(">10I")
_WORD = 0xFFFFFFFF
# Git takes an empty file with any other id for changed, and looks at no other file's id.
_EMPTY_BLOB = bytes.fromhex("e69de29bb2d1d6434b8b29ae775ad8c2e48c5391")


def packed(status: os.stat_result) -> bytes:
    """A file's status as an index has it, but with all of the mode."""
    changed, changed_ns = divmod(status.st_ctime_ns, 10**9)
    written, written_ns = divmod(status.st_mtime_ns, 10**9)
    times = changed & _WORD, changed_ns, written & _WORD, written_ns
    place = status.st_dev & _WORD, status.st_ino & _WORD
    return _STATUS.pack(*times, *place, status.st_mode, status.st_uid, status.st_gid, status.st_size & _WORD)


def fits(status: bytes, now_ns: int) -> bool:
    """Whether git is sure to see the next change of a file that had this status at that time or later."""
    changed, _, written = _STATUS.unpack(status)[:3]
    return bool(max(changed, written) < now_ns // 10**9)


class StatIndex:
    """An index of the files in `tree`, kept in the new folder `home`."""

    def __init__(self, home: Path, tree: Path, statuses: Mapping[str, bytes]) -> None:
        home.mkdir()
        self._scratch, self._tree = Scratch(Git(), home, None, "sha1"), tree
        parts = [b"DIRC" + struct.pack(">II", 2, len(statuses))]
        for name, status in sorted((os.fsencode(name), status) for name, status in statuses.items()):
            mode = int.from_bytes(status[24:28])
            mode = 0o120000 if stat.S_ISLNK(mode) else 0o100755 if mode & stat.S_IXUSR else 0o100644
            flags, padding = min(len(name), 0xFFF).to_bytes(2), bytes(8 - (62 + len(name)) % 8)
            parts += status[:24], mode.to_bytes(4), status[28:], _EMPTY_BLOB, flags, name, padding
        content = b"".join(parts)
        (home / "index").write_bytes(content + hashlib.sha1(content, usedforsecurity=False).digest())

    def changed(self, git: Git) -> list[str]:
        self._scratch.git = git
        (self._scratch.folder / "index").stat()  # Git would take a missing index for an empty one.
        command = "diff-files", "--name-only", "-z", "--ignore-submodules=dirty"
        return split(self._scratch.run(*command, tree=self._tree))
