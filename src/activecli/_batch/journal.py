"""The journal: JSON Lines, a header and then one record for each job that ended.

A record is one append, synced before its outcome is yielded, so a kill can only tear the last line. Memory holds the
offset of each success and not the record. The lock is on the open file, so it dies with its process.
"""

from __future__ import annotations

import hashlib
import json
import os
import sys
import threading
import uuid
import weakref
from typing import Any

import msgspec

from activecli._batch.task import Task
from activecli._host import forking
from activecli.attachments import Attachment
from activecli.jobs import JournalError
from activecli.results import Result

FORMAT = "activecli.journal"
VERSION = 1

_OPENING = f'{{"format":"{FORMAT}",'.encode()


class Record(msgspec.Struct, kw_only=True):
    key: str
    ok: bool
    cost_usd: float | None = None
    tokens: int = 0
    result: Result[Any] | None = None
    diff: str | None = None
    kept: str | None = None


def fingerprint(task: Task) -> str:
    """What makes two jobs the same. It is a part of the format: a change would repeat every stored job."""
    job, options = task.job, task.options
    items = [hashlib.sha256(one.data).hexdigest() if isinstance(one, Attachment) else one for one in job.attachments]
    parts = job.message, job.working_dir, items, task.provider.name, options.get("model"), options.get("instructions")
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


class Journal:
    def __init__(self, path: str) -> None:
        self.path = path
        self.id = uuid.uuid4().hex
        self.cost_usd: float | None = None
        self.tokens = 0
        """With `cost_usd`, what earlier runs spent."""
        self._successes: dict[str, tuple[int, int]] = {}
        self._end = 0
        self._lock = threading.Lock()
        try:
            with forking.lock:
                self._file = open(path, "a+b", buffering=0, opener=_private)  # noqa: SIM115
                _open.add(self)
        except OSError as error:
            raise JournalError(f"Cannot open the journal {path}: {error.strerror}.") from error
        try:
            if not _set_lock(self._file.fileno(), True):
                raise JournalError(f"Another batch is writing the journal {path}. Wait for it, or use another file.")
            self._load()
        except BaseException:
            self._file.close()
            raise

    def find(self, key: str) -> Record | None:
        """The success that is stored under this key."""
        with self._lock:
            if key not in self._successes or self._file.closed:
                return None
            offset, size = self._successes[key]
            self._file.seek(offset)
            return msgspec.convert(json.loads(self._file.read(size)), Record)

    def __contains__(self, key: str) -> bool:
        return key in self._successes

    def add(self, key: str, fields: dict[str, Any]) -> None:
        line = _line({"key": key, **fields})
        with self._lock:
            offset = self._end
            self._append(line)
            if fields["ok"]:
                self._successes[key] = offset, len(line)

    def close(self) -> None:
        with self._lock:
            if not self._file.closed:
                _set_lock(self._file.fileno(), False)  # a process that is being spawned shares the file for a moment
                self._file.close()

    def _append(self, data: bytes) -> None:
        try:
            self._file.truncate(self._end)  # a torn line, from a kill or a full disk
            rest = memoryview(data)
            while rest:
                rest = rest[self._file.write(rest) :]
            os.fsync(self._file.fileno())
        except OSError as error:
            raise JournalError(f"Cannot write the journal {self.path}: {error.strerror}.") from error
        self._end += len(data)

    def _load(self) -> None:
        line = b"\n"
        with open(self._file.fileno(), "rb", closefd=False) as lines:
            lines.seek(0)
            for number, read in enumerate(lines, 1):
                if not self._take(number, read):
                    break
                line = read
                self._end += len(line)
        if not self._end:
            self._append(_line({"format": FORMAT, "version": VERSION, "id": self.id}))
        else:
            self._append(b"" if line.endswith(b"\n") else b"\n")

    def _take(self, number: int, line: bytes) -> bool:
        """False for a torn line."""
        torn = not line.endswith(b"\n") and b"\r" not in line  # else it is many records, with other line ends
        try:
            value = json.loads(line)
        except (ValueError, RecursionError):
            if torn and (number > 1 or _OPENING.startswith(line[: len(_OPENING)])):
                return False
            value = None
        if number == 1:
            self._take_header(value)
        elif line.strip():
            try:
                record = msgspec.convert(value, Record)
            except msgspec.ValidationError:
                raise JournalError(
                    f"Line {number} of the journal {self.path} is damaged. Delete that line to run its job again."
                ) from None
            if record.cost_usd is not None:
                self.cost_usd = round((self.cost_usd or 0.0) + record.cost_usd, 12)
            self.tokens += record.tokens
            if record.ok:
                self._successes[record.key] = self._end, len(line)
        return True

    def _take_header(self, header: object) -> None:
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise JournalError(f"{self.path} is not a journal, and was left as it is. Name a new file.")
        if header.get("version") != VERSION:
            raise JournalError(
                f"The journal {self.path} has version {header.get('version')!r}, and this release reads {VERSION}. "
                "Upgrade activecli."
            )
        self.id = str(header.get("id"))


def _line(value: object) -> bytes:
    # json, as it can write and read a string that is not valid Unicode
    return json.dumps(value, separators=(",", ":")).encode() + b"\n"


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


_open: weakref.WeakSet[Journal] = weakref.WeakSet()

if sys.platform == "win32":
    import msvcrt

    def _set_lock(fd: int, held: bool) -> bool:
        os.lseek(fd, 1 << 40, os.SEEK_SET)  # far past the end, as a locked byte cannot be read by others
        try:
            msvcrt.locking(fd, msvcrt.LK_NBLCK if held else msvcrt.LK_UNLCK, 1)
        except PermissionError:
            return False
        return True

else:
    import fcntl

    def _set_lock(fd: int, held: bool) -> bool:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB if held else fcntl.LOCK_UN)
        except BlockingIOError:
            return False
        return True

    def _disown() -> None:
        """In a forked process, such as a pool's worker, which would hold the lock after its parent was killed."""
        for journal in list(_open):
            journal._file.close()

    os.register_at_fork(after_in_child=_disown)
