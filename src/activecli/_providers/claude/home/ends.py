"""What the two ends of a transcript say about it. The cost has a bound, whatever the size of the file or its lines."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import datetime
from io import BytesIO, FileIO
from typing import Any

import msgspec

from activecli._providers.claude.home.files import as_time, optional_text
from activecli._providers.claude.home.transcript import texts
from activecli._wire import REJECTED, as_object, loads

# The CLI repeats the title as the file grows, to keep it within this distance of the end.
_WINDOW = 1 << 16
# Most first prompts end within the first of these sizes. One with pasted images can need the last.
_HEAD_SIZES = 1 << 12, _WINDOW, 1 << 20, 1 << 23
_PREVIEW = 160
_TITLE_LINES = b'{"type":"custom-title"', b'{"type":"ai-title"', b'{"type": "custom-title"', b'{"type": "ai-title"'
# Text that the CLI or an editor sends in the user's name.
_NOT_TYPED = "<local-command-", "<system-reminder>", "<ide_", "<session-start-hook>", "[Request interrupted by user"
_COMMAND = r"<command-(?:name|args)>([^<]*)<"


class _Line(msgspec.Struct, rename="camel", gc=False):
    type: Any = None
    timestamp: Any = None
    cwd: Any = None
    git_branch: Any = None
    is_meta: Any = None
    is_compact_summary: Any = None
    message: Any = None
    custom_title: Any = None
    ai_title: Any = None


class Ends(msgspec.Struct, gc=False):
    title: str | None = None
    preview: str | None = None
    cwd: str | None = None
    git_branch: str | None = None
    first_timestamp: datetime | None = None
    last_timestamp: datetime | None = None
    is_empty: bool = True


_decode = msgspec.json.Decoder(_Line).decode


def _parse(line: bytes) -> _Line:
    try:
        return _decode(line)
    except REJECTED:
        return msgspec.convert(as_object(loads(line)), _Line)


def read_ends(path: str, size: int) -> Ends:
    ends = Ends()
    with FileIO(path) as file:
        _read_start(file, size, ends)
        file.seek(max(0, size - _WINDOW))
        tail = BytesIO(file.read(_WINDOW)).readlines()
        for line in reversed(tail):
            if b'"timestamp"' in line and (time := _last_time(line)):
                ends.last_timestamp = time
                break
        ends.title = _title(tail)
        if ends.title is None and size > _WINDOW:
            file.seek(0)
            ends.title = _title(BytesIO(file.read(_WINDOW)).readlines())
    return ends


def _first_lines(file: FileIO, size: int) -> Iterator[bytes]:
    done = 0
    for end in _HEAD_SIZES:
        for line in BytesIO(file.read(end - done)):
            if line.endswith(b"\n") or size <= end:
                done += len(line)
                yield line
        if size <= end:
            return
        file.seek(done)


def _read_start(file: FileIO, size: int, ends: Ends) -> None:
    for line in map(_parse, _first_lines(file, size)):
        ends.first_timestamp = ends.first_timestamp or as_time(line.timestamp)
        if ends.cwd is None:
            ends.cwd, ends.git_branch = optional_text(line.cwd), optional_text(line.git_branch)
        if line.type in ("user", "assistant"):
            ends.is_empty = False
            if line.type == "user" and not (line.is_meta or line.is_compact_summary):
                ends.preview = _preview(line.message)
                if ends.preview:
                    return
    # What was not read may hold messages.
    ends.is_empty &= size <= _HEAD_SIZES[-1]


def _preview(message: object) -> str | None:
    for text in map(str.lstrip, texts(message)):
        if text.startswith("<command-"):
            text = " ".join(re.findall(_COMMAND, text))
        # The split stops early, as a prompt can be megabytes long.
        if not text.startswith(_NOT_TYPED) and (words := text.split(None, _PREVIEW)[:_PREVIEW]):
            return " ".join(words)[:_PREVIEW]
    return None


def _last_time(line: bytes) -> datetime | None:
    if time := as_time(_parse(line).timestamp):
        return time
    # The window or a crash has cut the line. An entry's own time comes after its message.
    _, found, rest = line.rpartition(b'"timestamp":"')
    return as_time(rest.partition(b'"')[0].decode(errors="replace")) if found else None


def _title(lines: list[bytes]) -> str | None:
    """The last name that the user gave, else the last that the CLI made up."""
    made_up = None
    for line in [line for line in reversed(lines) if line.startswith(_TITLE_LINES)]:
        record = _parse(line)
        if given := optional_text(record.custom_title):
            return given
        made_up = made_up or optional_text(record.ai_title)
    return made_up
