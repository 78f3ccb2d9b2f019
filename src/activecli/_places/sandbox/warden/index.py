"""Tells whether a file is what the user's git has staged. It reads the index itself, as git would obey the project."""

from __future__ import annotations

import os
import stat
import struct
from contextlib import suppress

from activecli._places.sandbox.warden import paths, reach

_ENTRY = struct.Struct(">10I")
_EXTENDED = 0x40


class Index:
    def __init__(self, git: str) -> None:
        """`git` is the path of a `.git` that no agent could write."""
        self._checkout, self._path = os.path.dirname(git), f"{reach.store_of(git)}/index"
        self._entries: dict[bytes, tuple[tuple[int, ...], bytes]] = {}
        self._version: tuple[int, int] | None = None

    def is_locked(self) -> bool:
        return os.path.lexists(f"{self._path}.lock")

    def _refresh(self) -> None:
        if (found := paths.status(self._path)) is None or self._version == (found.st_ino, found.st_ctime_ns):
            return
        self._version, data = (found.st_ino, found.st_ctime_ns), paths.read(self._path, 1 << 28) or b""
        for self._algorithm, size in ("sha1", 20), ("sha256", 32):
            with suppress(ValueError, IndexError, struct.error):
                self._entries = _parse(data, size)
                break

    def has(self, path: str) -> bool:
        import hashlib

        self._refresh()
        entry, found = self._entries.get(os.fsencode(os.path.relpath(path, self._checkout))), paths.status(path)
        if entry is None or found is None:
            return False
        (seconds, nanoseconds, _, _, _, inode, mode, *_), digest = entry
        if stat.S_IFMT(mode) != stat.S_IFMT(found.st_mode):
            return False
        target = paths.target(path)
        content = paths.read(path) if target is None else os.fsencode(target)
        if content is None:
            return False
        for one in content, content.replace(b"\r\n", b"\n"):
            if hashlib.new(self._algorithm, b"blob %d\0%s" % (len(one), one)).digest() == digest:
                return True
        # A filter made it, and it is untouched since.
        return (seconds * 10**9 + nanoseconds, inode) == (found.st_ctime_ns, found.st_ino & 0xFFFFFFFF)


def _parse(data: bytes, digest_size: int) -> dict[bytes, tuple[tuple[int, ...], bytes]]:
    version, count = struct.unpack_from(">4xII", data)
    entries, at, name = {}, 12, b""
    for _ in range(count):
        start, flags = at, at + _ENTRY.size + digest_size
        at = flags + (4 if data[flags] & _EXTENDED else 2)
        kept = b""
        if version == 4:  # A name says how much of the last one to drop.
            dropped = data[at] & 0x7F
            while data[at] & 0x80:
                at += 1
                dropped = (dropped + 1) << 7 | data[at] & 0x7F
            kept, at = name[: len(name) - dropped], at + 1
        end = data.index(b"\0", at)
        name = kept + data[at:end]
        if min(len(name), 0xFFF) != int.from_bytes(data[flags : flags + 2], "big") & 0xFFF:
            raise ValueError("the digests have another size")
        entries[name] = _ENTRY.unpack_from(data, start), data[start + _ENTRY.size : flags]
        at = end + 1 if version == 4 else start + (end - start + 8) // 8 * 8
    return entries
