"""What the two ends of a transcript say about it. The cost has a bound, whatever the size of the file or its lines."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from datetime import datetime
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from activecli._files import Files
from activecli._providers.claude.home.files import as_time, optional_text
from activecli._providers.claude.home.transcript import texts
from activecli._wire import REJECTED, as_object, loads

# The CLI repeats the title as the file grows, to keep it within this distance of the end.
_WINDOW = 1 << 16
# Most first prompts end within the first of these sizes. One with pasted images can need the last.
_HEAD_SIZES = 1 << 12, _WINDOW, 1 << 20, 1 << 23
_PREVIEW = 160
_TITLE_KINDS = "custom-title", "ai-title", "summary"  # Older versions wrote the last.
_TITLE_LINES = tuple(f'{{"type":{blank}"{kind}"'.encode() for blank in ("", " ") for kind in _TITLE_KINDS)
_TIME_KEY = b'"timestamp":'
_OWN_TIME = re.compile(rb'"uuid":"[-0-9a-f]{36}","timestamp":"([-+:.0-9TZ]+)"')
_UUID_FIELD = len('"uuid":"",') + 36
# Text that the CLI or an editor sends in the user's name.
NOT_TYPED = (
    *("<local-command-", "<system-reminder>", "<ide_", "<session-start-hook>", "[Request interrupted by user"),
    *("<bash-std", "<task-notification>", "<tick>"),
)
_COMMAND = r"<command-(?:name|args)>([^<]*)<"
_SHELL_LINE = r"(?s)<bash-input>(.*?)(?:</bash-input>|$)"
# The CLI's own commands whose arguments say nothing of what a session is about.
_HOUSEKEEPING = {
    *("/add-dir", "/autocompact", "/clear", "/color", "/compact", "/config", "/effort", "/fast", "/login", "/mcp"),
    *("/model", "/new", "/output-style", "/permissions", "/plugin", "/rename", "/reset", "/resume", "/theme"),
    *("/agents", "/context", "/cost", "/export", "/help", "/memory", "/sandbox", "/status", "/usage"),
}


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
    summary: Any = None
    session_id: Any = None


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


def read_ends(disk: Files, path: str, size: int) -> Ends:
    ends = Ends()
    with disk.open(path, 0) as file:
        _read_start(file, size, ends)
        tail = _read(file, max(0, size - _WINDOW), _WINDOW)
        ends.last_timestamp = _last_time(tail)
        titles = _titles(tail)
        if "custom-title" not in titles and size > _WINDOW:
            titles = _titles(_read(file, 0, _WINDOW)) | titles
        ends.title = next(filter(None, map(titles.get, _TITLE_KINDS)), None) if titles else None
    return ends


def session_of(path: Path) -> str | None:
    """The id of the session that a subagent's transcript belongs to."""
    with open(path, "rb") as file:
        lines = _first_lines(file, os.fstat(file.fileno()).st_size)
        return next(filter(None, (optional_text(_parse(line).session_id) for line in lines)), None)


def _read(file: BinaryIO, start: int, size: int) -> bytes:
    file.seek(start)
    return file.read(size)


def _first_lines(file: BinaryIO, size: int) -> Iterator[bytes]:
    done = 0
    for end in _HEAD_SIZES:
        for line in BytesIO(_read(file, done, end - done)):
            if line.endswith(b"\n") or size <= end:
                done += len(line)
                yield line
        if size <= end:
            return


def _read_start(file: BinaryIO, size: int, ends: Ends) -> None:
    for line in map(_parse, _first_lines(file, size)):
        ends.first_timestamp = ends.first_timestamp or as_time(line.timestamp)
        if ends.cwd is None:
            ends.cwd, ends.git_branch = optional_text(line.cwd), optional_text(line.git_branch)
        if line.type in ("user", "assistant"):
            ends.is_empty = False
            if line.type == "user" and not (line.is_meta or line.is_compact_summary):
                for preview, is_prompt in _previews(line.message):
                    if is_prompt:
                        ends.preview = preview
                        return
                    ends.preview = ends.preview or preview
    # What was not read may hold messages.
    ends.is_empty &= size <= _HEAD_SIZES[-1]


def _previews(message: object) -> Iterator[tuple[str, bool]]:
    """What the user typed, and whether it is a prompt. A bare command such as `/clear` counts only if none follows."""
    for text in map(str.lstrip, texts(message)):
        if is_command := text.startswith("<command-"):
            text = " ".join(re.findall(_COMMAND, text))
        elif text.startswith("<bash-input>"):
            text = re.sub(_SHELL_LINE, r"! \1", text, count=1)
        if not text.startswith(NOT_TYPED) and (preview := one_line_preview(text)):
            yield preview, not (is_command and _says_nothing(preview))


def one_line_preview(text: str) -> str:
    # The split stops early, as a prompt can be megabytes long.
    return " ".join(text.split(None, _PREVIEW)[:_PREVIEW])[:_PREVIEW]


def is_bare_command(preview: str) -> bool:
    return preview.startswith("/") and _says_nothing(preview)


def _says_nothing(command: str) -> bool:
    name, _, arguments = command.partition(" ")
    return not arguments or name in _HOUSEKEEPING


def _last_time(tail: bytes) -> datetime | None:
    end = len(tail)
    while end > 0:
        start = tail.rfind(b"\n", 0, end)
        if (at := tail.find(_TIME_KEY, start + 1, end)) >= 0:
            # An entry's own time follows its uuid. That spares decoding a long line, and works on one that is cut.
            own = _OWN_TIME.match(tail, max(0, at - _UUID_FIELD), end)
            if time := as_time(own[1].decode() if own else _parse(tail[start + 1 : end]).timestamp):
                return time
        end = start
    return None


def _titles(window: bytes) -> dict[str, str]:
    """The last title of each kind."""
    # Cutting lines is several times faster than searching the window for a word.
    records = (_parse(line) for line in BytesIO(window) if line.startswith(_TITLE_LINES))
    return {
        one.type: title for one in records if (title := optional_text(one.custom_title or one.ai_title or one.summary))
    }
