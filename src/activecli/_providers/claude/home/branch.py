"""The conversation as it stands in a transcript, which also keeps the turns that were rewound."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from activecli._files import Files
from activecli._providers.claude.home.transcript import TranscriptEntry, read_entries
from activecli._wire import Json, as_objects, as_text

KINDS = "user", "assistant", "attachment", "system"
"""The records of a conversation. All others are the CLI's bookkeeping."""
_TITLES = {"custom-title": "customTitle", "ai-title": "aiTitle"}


class _Link(NamedTuple):
    parent: str | None
    kind: str
    reply: str
    """For a block of the model's, the id of its reply."""
    is_result: bool


class Branch:
    """Memory follows the number of records, and not their size. `records()` reads the file a second time."""

    def __init__(self, disk: Files, path: Path) -> None:
        self._disk, self.path = disk, path
        self.links: dict[str, _Link] = {}
        """Of every record, on any branch, in the file's order."""
        self.titles: dict[str, str] = {}
        """By the CLI's field."""
        leaf: str | None = None
        for entry in read_entries(path, disk=disk):
            if entry.uuid:
                if not (b'"isSidechain":true' in entry._line and entry.raw.get("isSidechain")):
                    self.links.setdefault(leaf := entry.uuid, _link(entry))
            elif entry.type == "last-prompt" and entry.raw.get("explicit"):  # A rewind.
                leaf = as_text(entry.raw.get("leafUuid"))
            elif field := _TITLES.get(entry.type):
                self.titles[field] = as_text(entry.raw.get(field))
        self.leaf = leaf
        self.uuids: set[str] = set()
        """Those of the conversation."""
        while leaf in self.links and leaf is not None and leaf not in self.uuids:
            self.uuids.add(leaf)
            leaf = self.links[leaf].parent
        self._add_parallel_calls()

    def records(self) -> Iterator[Json]:
        wanted = set(self.uuids)
        for entry in read_entries(self.path, disk=self._disk):
            if entry.uuid in wanted:
                wanted.remove(entry.uuid)
                yield entry.raw

    def last_message(self) -> str | None:
        links = reversed(self.links.items())
        return next((uuid for uuid, link in links if uuid in self.uuids and link.kind in ("user", "assistant")), None)

    def _add_parallel_calls(self) -> None:
        """Each result is a child of its own call, so the line of parents passes through only one of them."""
        replies = {self.links[uuid].reply for uuid in self.uuids} - {""}
        for uuid, link in self.links.items():
            if link.parent in self.uuids and (link.is_result or link.reply in replies):
                self.uuids.add(uuid)


def _link(entry: TranscriptEntry) -> _Link:
    message = entry.message or {}
    parent = entry.parent_uuid or as_text(entry.raw.get("logicalParentUuid")) or None  # A compaction has the second.
    is_result = any(block.get("type") == "tool_result" for block in as_objects(message.get("content")))
    return _Link(parent, entry.type, as_text(message.get("id")) if entry.type == "assistant" else "", is_result)
