"""A transcript, read a line at a time. Memory follows the longest line, never the size of the file."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec

from activecli import _checks
from activecli._files import DISK, Files
from activecli._providers.claude.home.files import BUFFER, as_time, optional_text, skipped, unreadable
from activecli._wire import REJECTED, Json, as_float, as_int, as_object, as_objects, as_text, loads

_TOKENS = "input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"
# How the CLI begins a line that belongs to the conversation.
_OPENING = b'{"parentUuid":'


class TranscriptEntry(msgspec.Struct, kw_only=True, gc=False):
    """One line of a transcript. `type` is "user", "assistant", or any of the CLI's kinds of bookkeeping."""

    type: str = ""
    uuid: str | None = None
    parent_uuid: str | None = msgspec.field(default=None, name="parentUuid")
    timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    message: dict[str, Any] | None = None
    """The message in the form of the model's API."""
    _line: bytes = b""

    @staticmethod
    def parse(line: str | bytes) -> TranscriptEntry:
        """Read one line, as when following a file that grows. Raises `ValueError` unless it is a JSON object."""
        if (entry := parse_line(line.encode(errors="replace") if isinstance(line, str) else line)) is None:
            raise ValueError(f"a line of a transcript is a whole JSON object, which {line[:60]!r} is not")
        return entry

    @property
    def raw(self) -> dict[str, Any]:
        """Every field of the line, decoded on demand."""
        return as_object(loads(self._line))

    @property
    def text(self) -> str:
        """What the user or the assistant said, without reasoning, tool calls and tool results."""
        # The CLI's records of its API requests hold copies of messages.
        return "\n".join(texts(self.message)) if self.type in ("user", "assistant") else ""

    def __repr__(self) -> str:
        return f"<TranscriptEntry {self.type} {self.text[:60]!r}>"


class SessionTotals(msgspec.Struct, frozen=True, kw_only=True):
    """What takes the whole transcript to know."""

    message_count: int
    """User and assistant entries. The CLI writes one for each block of a reply, and one for each tool result."""
    total_tokens: int
    """Input, output and cache tokens of the main agent, with each reply counted once."""
    cost_usd: float | None


_decode = msgspec.json.Decoder(TranscriptEntry).decode


def texts(message: object) -> list[str]:
    content = as_object(message).get("content")
    if isinstance(content, str):
        return [content]
    return [as_text(block.get("text")) for block in as_objects(content) if block.get("type") == "text"]


def parse_line(line: bytes) -> TranscriptEntry | None:
    try:
        entry = _decode(line)
    except REJECTED:
        return _salvage(line)
    entry._line = line
    return entry


def _salvage(line: bytes) -> TranscriptEntry | None:
    """The slow path: a field of another type, text that is not valid Unicode, or a tear."""
    record = loads(line)
    if not isinstance(record, dict):
        # What is appended after a crash can land on the end of the torn line.
        start = line.rfind(_OPENING)
        return parse_line(line[start:]) if start > 0 else None
    return TranscriptEntry(
        type=as_text(record.get("type")),
        uuid=optional_text(record.get("uuid")),
        parent_uuid=optional_text(record.get("parentUuid")),
        timestamp=as_time(record.get("timestamp")),
        message=as_object(record.get("message")) or None,
        _line=line,
    )


def read_entries(path: Path, max_line_bytes: int | None = None, disk: Files = DISK) -> Iterator[TranscriptEntry]:
    return _entries(disk, path, None if max_line_bytes is None else _checks.count("max_line_bytes", max_line_bytes))


def _entries(disk: Files, path: Path, limit: int | None) -> Iterator[TranscriptEntry]:
    try:
        with disk.open(path, BUFFER) as file:
            lines = file if limit is None else iter(partial(file.readline, limit + 1), b"")
            for number, line in enumerate(lines, 1):
                if limit is not None and len(line) > limit and not line.endswith(b"\n"):
                    while (rest := file.readline(BUFFER)) and not rest.endswith(b"\n"):
                        pass
                    skipped(f"line {number} of {path}", f"it is longer than max_line_bytes={limit}")
                elif (entry := parse_line(line)) is not None:
                    yield entry
                elif line.strip():
                    skipped(f"line {number} of {path}", "it is not a whole JSON object")
    except OSError as error:
        raise unreadable(path, error) from error


def count(path: Path) -> SessionTotals:
    messages, cost = 0, None
    # Each block of a reply repeats the reply's usage, and the last has the final figures.
    tokens: dict[object, int] = {}
    for entry in read_entries(path):
        if entry.type == "cost-state":
            cost = as_float(entry.raw.get("totalCostUSD"))
        elif entry.type in ("user", "assistant"):
            messages += 1
            message: Json = entry.message or {}
            if usage := as_object(message.get("usage")):
                tokens[as_text(message.get("id")) or messages] = sum(as_int(usage.get(key)) or 0 for key in _TOKENS)
    return SessionTotals(message_count=messages, total_tokens=sum(tokens.values()), cost_usd=cost)
