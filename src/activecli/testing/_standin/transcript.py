"""A session's file, in Claude Code's form: records that name their parents, so that rewound ones can stay in it."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress

from .host import Json, new_uuid

_LONGEST_SLUG = 200


class Transcript:
    def __init__(self, config_dir: str, session_id: str, *, persists: bool) -> None:
        self._projects = os.path.join(config_dir, "projects")
        self._id, self._persists = session_id, persists
        self.path = os.path.join(self._projects, _slug(os.getcwd()), f"{session_id}.jsonl")
        self.records: list[Json] = []
        """The conversation as it stands, with what came before a compaction."""
        self.spent: dict[str, Json] = {}
        self._unwritten: list[Json] = []  # A fork is stored with its first message.

    def load(self, session_id: str) -> None:
        """Take up this session, or copy another. Raises `OSError` if there is none."""
        folders = os.path.dirname(self.path), *(entry.path for entry in list(os.scandir(self._projects)))
        paths = (os.path.join(folder, f"{session_id}.jsonl") for folder in folders)
        path = next(filter(os.path.isfile, paths), "")
        known: dict[str, Json] = {}
        leaf = ""
        with open(path, "rb") as file:
            for line in file:
                with suppress(ValueError):  # A kill can tear a line.
                    record = json.loads(line)
                    if "uuid" in record:
                        known[leaf := record["uuid"]] = record
                    elif record.get("explicit"):
                        leaf = record["leafUuid"]
                    self.spent = record.get("modelUsage", self.spent)
        while record := known.pop(leaf, None):
            self.records.append(record)
            leaf = record.get("parentUuid") or record.get("logicalParentUuid", "")
        self.records.reverse()
        if not self.records:
            raise FileNotFoundError(path)
        if session_id == self._id:
            self.path = path
        else:
            self._unwritten = self.records

    def place(self, uuid: str) -> int | None:
        return next((at for at, record in enumerate(self.records) if record["uuid"] == uuid), None)

    def rewind(self, place: int) -> None:
        del self.records[place:]
        leaf = self.records[-1]["uuid"] if self.records else None
        self.note("last-prompt", leafUuid=leaf, explicit=True, rewound=True)

    def add(self, kind: str, uuid: str | None = None, **fields: object) -> None:
        parent = self.records[-1]["uuid"] if self.records else None
        links = {"parentUuid": None, "logicalParentUuid": parent} if kind == "system" else {"parentUuid": parent}
        now = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime())
        record = {**links, "type": kind, **fields, "uuid": uuid or new_uuid(), "timestamp": now, "cwd": os.getcwd()}
        self._write([*self._unwritten, record])
        self._unwritten = []
        self.records.append(record)

    def note(self, kind: str, **fields: object) -> None:
        """Store a record that is no part of the conversation."""
        if os.path.exists(self.path):
            self._write([{"type": kind, **fields}])

    def _write(self, records: list[Json]) -> None:
        if not self._persists:
            return
        lines = (json.dumps(record | {"sessionId": self._id}, separators=(",", ":")) + "\n" for record in records)
        os.makedirs(os.path.dirname(self.path), 0o700, exist_ok=True)
        with open(self.path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write("".join(lines).encode())


def _slug(folder: str) -> str:
    units = memoryview(os.path.realpath(folder).encode("utf-16", "surrogatepass")).cast("H")[1:]
    slug = "".join(chr(unit) if unit < 128 and chr(unit).isalnum() else "-" for unit in units)
    if len(slug) <= _LONGEST_SLUG:
        return slug
    number, digits = 0, ""
    for unit in units:
        number = (number * 31 + unit) % 2**32
    number = min(number, 2**32 - number)
    while number:
        number, digit = divmod(number, 36)
        digits = "0123456789abcdefghijklmnopqrstuvwxyz"[digit] + digits
    return f"{slug[:_LONGEST_SLUG]}-{digits or 0}"
