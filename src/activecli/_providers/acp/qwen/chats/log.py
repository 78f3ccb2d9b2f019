"""One session's file: lines of JSON, each a record that names its parent. The last one's ancestors are the session."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from activecli import _wire
from activecli.adapter import Files, Json, as_object, as_text

_ASIDE = "session_artifact_", "session_sources_", "managed_session_"  # Kinds of record that are on no branch.


class Log(NamedTuple):
    path: Path
    records: list[Json]
    """The conversation as it stands: those of the current branch that `is_message`."""
    known: set[str]
    """The ids of all records, also of those that were rewound."""
    last: Json
    title: str
    folders: dict[str, None]
    """The working directories that it has had, in order."""

    def up_to(self, anchor: str) -> list[Json]:
        """Empty if that record is not on the current branch."""
        return up_to(self.records, anchor)

    def note(self, subtype: str, payload: Json, parent: str | None = None) -> Json:
        """A record of the CLI's own kind, to be appended."""
        return {
            **{key: self.last.get(key) for key in ("sessionId", "cwd", "version")},
            "uuid": str(uuid4()),
            "parentUuid": parent or self.last["uuid"],
            "timestamp": now(),
            "type": "system",
            "subtype": subtype,
            "systemPayload": payload,
        }


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def is_message(record: Json) -> bool:
    """Whether a record bears on what the model is sent. `qwen-reports.cjs` takes the last such for a turn's anchor."""
    return record.get("type") != "system" or record.get("subtype") in ("chat_compression", "slash_command")


def up_to(records: list[Json], anchor: str) -> list[Json]:
    return records[: max((at + 1 for at, record in enumerate(records) if record.get("uuid") == anchor), default=0)]


def read(files: Files, path: Path) -> Log | None:
    """Lines that are damaged are passed over, as the CLI does. `None` if no record is left."""
    by_id: dict[str, list[Json]] = {}  # A message may be stored in several pieces.
    last: Json = {}
    title, folders = "", dict[str, None]()
    for record in _records(files, path):
        if record.get("subtype") == "custom_title":
            title = as_text(as_object(record.get("systemPayload")).get("customTitle"))
        if not as_text(record.get("subtype")).startswith(_ASIDE):
            last, folders[as_text(record.get("cwd"))] = record, None
            kept = record if is_message(record) else {"type": "system", "parentUuid": record.get("parentUuid")}
            by_id.setdefault(record["uuid"], []).append(kept)
    known, key = set(by_id), as_text(last.get("uuid"))
    branch: list[Json] = []
    while pieces := by_id.pop(key, None):
        branch += filter(is_message, reversed(pieces))
        key = as_text(pieces[0].get("parentUuid"))
    return Log(path, branch[::-1], known, last, title, folders) if last else None


def _records(files: Files, path: Path) -> Iterator[Json]:
    if files.isfile(path):
        with files.open(path) as file:
            yield from (record for line in file if as_text((record := as_object(_wire.loads(line))).get("uuid")))


def chained(records: Iterable[Json], parent: str | None, **fields: str) -> Iterator[Json]:
    """The records as one line of descent, with `fields` in each."""
    above, last = parent, parent
    for record in records:
        above, last = above if record["uuid"] == last else last, record["uuid"]
        yield {**record, **fields, "parentUuid": above}


def lines(records: Iterable[Json]) -> Iterator[bytes]:
    return (_wire.one_line(record) + b"\n" for record in records)
