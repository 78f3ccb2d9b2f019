"""A session as a value that can travel: its conversation and title, and none of the CLI's bookkeeping.

That has copies of API requests, and the mode, agent and worktree which the CLI would take up again. Both directions
leave out the same, since a value that is restored may come from anyone.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Literal

from activecli._files import Files
from activecli._providers.claude.home.branch import KINDS, Branch
from activecli._providers.claude.home.files import BUFFER
from activecli._providers.claude.options import is_uuid
from activecli._wire import Json, as_object, as_text, one_line

LONGEST_TITLE = 4000  # The CLI looks for a title only near the end of the file.
_TITLES = {"customTitle": "custom-title", "aiTitle": "ai-title"}
# These tell the CLI what to allow or to do next. The model does not need them.
_ORDERS = "command_permissions", "hook_deferred_tool", "goal_status", "auto_mode"
_LINKS = "parentUuid", "logicalParentUuid"


def export(branch: Branch) -> Json:
    return {"records": _harmless(branch.records()), "titles": branch.titles}


def checked(exported: object) -> tuple[list[Json], list[Json]]:
    """The records of the conversation, and those of its titles."""
    records, titles = as_object(exported).get("records"), as_object(as_object(exported).get("titles"))
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise ValueError("it has no list of Claude Code's records")
    for record in records:
        if not is_uuid(as_text(record.get("uuid"))) or not all(
            isinstance(record.get(key) or "", str) for key in _LINKS
        ):
            raise ValueError("one of its records has no valid uuid")
        content = as_object(record.get("message")).get("content")
        if record.get("type") in ("user", "assistant") and not isinstance(content, str | list):
            raise ValueError("one of its messages has no content")
    records = _harmless(records)
    if _last_message(records) is None:
        raise ValueError("it has no message")
    given = ((field, as_text(titles.get(field))[:LONGEST_TITLE]) for field in _TITLES)
    return records, [{"type": _TITLES[field], field: title} for field, title in given if title]


def compare(stored: Branch, records: list[Json]) -> Literal["has all", "is older", "differs"]:
    """How a session that is there already stands to these records."""
    if _last_message(records) in stored.uuids:
        return "has all"
    uuids = {record["uuid"] for record in records}
    rewound = any(uuid in stored.links for uuid in uuids - stored.uuids)
    return "is older" if stored.last_message() in uuids and not rewound else "differs"


def write(disk: Files, path: Path, records: Iterable[Json], *, extend: bool) -> bool:
    """Make a transcript, or add to it, all at once. False if another writer got there first."""

    def chunks() -> Iterator[bytes]:
        copied = 0
        if extend:
            with disk.open(path) as old:
                yield from iter(partial(old.read, BUFFER), b"")
                copied = old.tell()
            yield b"\n"  # The last line may be torn.
        yield from (one_line(record | {"sessionId": path.stem}) + b"\n" for record in records)
        if extend and ((status := disk.stat(path)) is None or status.st_size != copied):
            raise FileExistsError

    try:
        return disk.put(path, chunks(), replace=extend)
    except FileExistsError:
        return False


def _harmless(records: Iterable[Json]) -> list[Json]:
    kept: list[Json] = []
    dropped: dict[object, object] = {}  # The parent of each, which its children get.
    for record in records:
        links = {key: dropped.get(record[key] or None, record[key]) for key in _LINKS if key in record}
        if record.get("type") not in KINDS or as_object(record.get("attachment")).get("type") in _ORDERS:
            dropped[record["uuid"]] = links.get("parentUuid")
        else:
            kept.append({key: value for key, value in record.items() if key != "permissionMode"} | links)
    return kept


def _last_message(records: list[Json]) -> str | None:
    return next((record["uuid"] for record in reversed(records) if record["type"] in ("user", "assistant")), None)
