"""The journal: JSON Lines, a header and then one record for each job that ended.

A record is one append, synced before its outcome is yielded, so a kill can only tear the last line. Memory holds the
offset of each success and not the record. The lock is on the open file, so it dies with its process.

While jobs run, a last line with no line end holds what they have spent so far. Each write replaces it, and after a
kill it stays, as a record like any other.

Version 2 adds fields to version 1, whose records are those with no `fingerprint`. They are never rewritten: the upgrade
of a file is one digit of its header, which keeps an older release from misreading what is added after it.
"""

from __future__ import annotations

import json
import os
import re
import sys
import threading
import uuid
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from activecli._host import forking
from activecli.jobs import JournalError
from activecli.results import Result

FORMAT = "activecli.journal"
VERSION = 2

_OPENING = f'{{"format":"{FORMAT}",'.encode()


class Attached(msgspec.Struct, kw_only=True):
    """The digests of a file or folder that a job attached."""

    path: str
    before: str | None
    """The content that the job was given; `None` if someone else changed it while the job ran."""
    after: str | None = None
    """The content that the job left, if it edited it."""
    origin: str
    """The content from which the edits of the journal's jobs led to `before`."""


class Record(msgspec.Struct, kw_only=True):
    """What is read of a line."""

    key: str
    ok: bool
    message: str | None = None
    cost_usd: float | None = None
    tokens: int = 0
    result: Result[Any] | None = None
    diff: str | None = None
    kept: str | None = None
    answer: Any = None
    """A typed answer before validation, if the CLI gave it apart from the result's text."""
    snapshot: Any = None
    """The fields of a typed answer after validation, if the result's `output` does not show them as they were."""
    fingerprint: dict[str, str] | None = None
    credentials: dict[str, str] = {}
    """For each part of the fingerprint, a check value of what was left out of it."""
    attached: list[Attached] = []
    given: str | None = None
    """For a job with no id, a second key that depends on the job's own fields alone."""
    adopts: str | None = None
    """The key of a success of version 1, to which this line only adds a fingerprint."""
    scripted: bool = False
    """Whether a `Script` played the model. Then neither the answer nor its cost is real."""


class Journal:
    def __init__(self, path: str, *, scripted: bool = False) -> None:
        """Only a batch that is `scripted` counts what scripted jobs spent."""
        self.path, self._scripted = path, scripted
        self.id = uuid.uuid4().hex
        self.cost_usd: float | None = None
        self.tokens = 0
        """With `cost_usd`, what earlier runs spent."""
        self.origins: dict[tuple[str, str], str] = {}
        """For the digests of a path and of a content that a job left there, its `Attached.origin`."""
        self.adopted: set[str] = set()
        self._successes: dict[str, tuple[tuple[int, int], ...]] = {}
        self._version_1: dict[str, tuple[int, int]] = {}
        self._old_digit: int | None = None
        """Where the header says that the version is 1."""
        self._unrecorded_usd, self._unrecorded_tokens = 0.0, 0
        self._end = 0
        self._lock = threading.Lock()
        self._syncing = threading.Lock()  # Taken first. `spend` does without, so as not to wait for the disk.
        try:
            with forking.lock:
                self._file = open(path, "r+b", buffering=0, opener=_private)  # noqa: SIM115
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

    @property
    def has_version_1(self) -> bool:
        return bool(self._version_1)

    def successes(self, key: str) -> Iterator[Record]:
        """The successes with a fingerprint that are stored under this key, newest first."""
        return filter(None, map(self._read, self._successes.get(key, ())))

    def version_1(self, key: str) -> Record | None:
        """The success with no fingerprint that is stored under this key."""
        return self._read(self._version_1[key]) if key in self._version_1 else None

    def add(self, key: str, fields: dict[str, Any]) -> None:
        """Append a record, and sync it."""
        with self._syncing:
            self._add({"key": key, **fields})
            self._sync()

    def adopt(self, key: str, old_key: str, fields: dict[str, Any]) -> None:
        """Give a success of version 1 a fingerprint. It is not synced: if it is lost, the next run adds it again."""
        with self._syncing:
            if not self._file.closed:
                self._add({"key": key, "ok": True, "adopts": old_key, **fields})

    def spend(self, usd: float | None, tokens: int) -> None:
        """Note what a running job has spent, in case of a kill. A failure is left for the job's record to raise."""
        with self._lock, suppress(JournalError):
            self._unrecorded_usd += usd or 0.0
            self._unrecorded_tokens += tokens
            if (usd or tokens) and not self._file.closed:
                self._append(b"")

    def close(self) -> None:
        with self._syncing, self._lock:
            if not self._file.closed:
                _set_lock(self._file.fileno(), False)  # a process that is being spawned shares the file for a moment
                self._file.close()

    def _read(self, place: tuple[int, int]) -> Record | None:
        with self._lock:
            if self._file.closed:
                return None
            self._file.seek(place[0])
            line = self._file.read(place[1])
        return msgspec.convert(json.loads(line), Record)

    def _add(self, fields: dict[str, Any]) -> None:
        line, record = _line(fields), msgspec.convert({**fields, "result": None}, Record)
        if self._old_digit is not None:
            with self._lock:
                self._write(self._old_digit, b"%d" % VERSION)
            self._sync()
            self._old_digit = None
        with self._lock:
            offset, before = self._end, (self._unrecorded_usd, self._unrecorded_tokens)
            self._unrecorded_usd -= record.cost_usd or 0.0
            self._unrecorded_tokens -= record.tokens
            try:
                self._append(line)
            except JournalError:
                self._unrecorded_usd, self._unrecorded_tokens = before
                raise
            self._index(record, (offset, len(line)))

    def _index(self, record: Record, place: tuple[int, int]) -> None:
        self.origins.update({(one.path, one.after): one.origin for one in record.attached if one.after})
        if record.adopts is not None:
            self.adopted.add(record.adopts)
        if record.ok and record.fingerprint is None:
            self._version_1[record.key] = place
        elif record.ok:
            for key in filter(None, (record.key, record.given)):
                self._successes[key] = place, *self._successes.get(key, ())

    def _append(self, data: bytes) -> None:
        """Write whole lines, and after them the spending that no record holds yet."""
        usd, tokens = max(round(self._unrecorded_usd, 9), 0.0), max(self._unrecorded_tokens, 0)
        mark = {"scripted": True} if self._scripted else {}
        spent = _line({"key": "unfinished", "ok": False, "cost_usd": usd or None, "tokens": tokens, **mark})[:-1]
        self._write(self._end, data + spent if usd or tokens else data, last=True)
        self._end += len(data)

    def _write(self, offset: int, data: bytes, *, last: bool = False) -> None:
        try:
            if last:
                self._file.truncate(offset)  # also a torn line, from a kill or a full disk
            self._file.seek(offset)
            rest = memoryview(data)
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise self._unwritable(error) from error

    def _sync(self) -> None:
        try:
            os.fsync(self._file.fileno())
        except OSError as error:
            raise self._unwritable(error) from error

    def _unwritable(self, error: OSError) -> JournalError:
        return JournalError(f"Cannot write the journal {self.path}: {error.strerror}.")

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
        self._sync()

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
            self._take_header(value, line)
        elif line.strip():
            try:
                record = msgspec.convert(value, Record)
            except msgspec.ValidationError as error:
                cause = "it is no JSON object" if value is None else error
                raise JournalError(
                    f"Line {number} of the journal {self.path} is damaged: {cause}. "
                    "Delete that line to run its job again."
                ) from None
            if self._scripted or not record.scripted:
                if record.cost_usd is not None:
                    self.cost_usd = round((self.cost_usd or 0.0) + record.cost_usd, 12)
                self.tokens += record.tokens
            self._index(record, (self._end, len(line)))
        return True

    def _take_header(self, header: object, line: bytes) -> None:
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            cause = "its lines end in CR alone" if b"\r{" in line else "its first line is not the header of one"
            raise JournalError(f"{self.path} is not a journal, as {cause}. It was left as it is. Name a new file.")
        if not isinstance(header.get("version"), int | float):
            raise JournalError(f"Line 1 of the journal {self.path} is damaged: its version is not a number.")
        if old := re.search(rb'"version"\s*:\s*(1)(\.0)?\s*[,}]', line):
            self._old_digit = old.start(1)
        elif header.get("version") != VERSION:
            raise JournalError(
                f"The journal {self.path} has version {header.get('version')!r}, and this release reads "
                f"up to {VERSION}. Upgrade activecli."
            )
        self.id = str(header.get("id"))


def _line(value: object) -> bytes:
    # json, as it can write and read a string that is not valid Unicode
    return json.dumps(value, separators=(",", ":")).encode() + b"\n"


def _private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o600)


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
