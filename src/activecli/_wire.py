"""JSON lines to and from a CLI. Reading never raises, and text in either direction is always valid Unicode."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from io import BytesIO
from itertools import takewhile
from typing import Any, TypeAlias

import msgspec

Line: TypeAlias = bytes | bytearray
Json: TypeAlias = dict[str, Any]

REJECTED = (ValueError, RecursionError, msgspec.DecodeError)
"""What msgspec raises on a line: wrong syntax or shape, invalid UTF-8, a lone surrogate, or deep nesting."""

_MAX_DEPTH = 100
_STRING_OR_BRACKET = r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]'


def loads(line: Line) -> Any:
    """The line's JSON value, or its text if it is not JSON."""
    try:
        return msgspec.json.decode(line)
    except REJECTED:
        return scrub(loads_with_surrogates(line))


def loads_with_surrogates(line: Line) -> Any:
    """The slow path of `loads`. Halves of surrogate pairs are kept, for a caller that can join them."""
    import json

    text = line.decode("utf-8-sig", "replace")
    if text.lstrip().startswith("{"):
        try:
            return json.loads(_cut_deep_values(text), strict=False)
        except ValueError:
            pass
    return text.rstrip("\r\n")


def _cut_deep_values(text: str) -> str:
    """Put null for what is nested too deeply, so that the frame around it, perhaps a request, is still understood."""
    kept: list[str] = []
    depth = start = 0
    for match in re.finditer(_STRING_OR_BRACKET, text):
        token = text[match.start()]
        if token in "[{":
            depth += 1
            if depth == _MAX_DEPTH:
                kept += text[start : match.start()], "null"
        elif token in "]}":
            if depth == _MAX_DEPTH:
                start = match.end()
            depth -= 1
    return "".join([*kept, text[start:] if depth < _MAX_DEPTH else ""])


def scrub(value: Any) -> Any:
    """A copy in which surrogate pairs are joined and each lone surrogate is U+FFFD."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, Mapping):
        return {scrub(key): scrub(item) for key, item in value.items()}
    return [scrub(item) for item in value] if isinstance(value, list | tuple) else value


def _builtin(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if dump := getattr(value, "model_dump", None):  # pydantic
        return dump(mode="json", by_alias=True)
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


def dumps(value: object) -> bytes:
    try:
        return msgspec.json.encode(value, enc_hook=_builtin)
    except UnicodeEncodeError:
        return msgspec.json.encode(scrub(value), enc_hook=_builtin)


def one_line(value: object) -> bytes:
    """JSON that is one line even to a reader that splits at Unicode's other line breaks, as `str.splitlines` does."""
    data = dumps(value)
    for character in () if data.isascii() else "\x85\u2028\u2029":
        data = data.replace(character.encode(), b"\\u%04x" % ord(character))
    return data


# Any field of a frame can be missing, null or of another type, so adapters read fields through these.


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_texts(value: object) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def as_int(value: object) -> int | None:
    return value if type(value) is int else None


def as_float(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and not isinstance(value, bool) else None


class LineTooLong(Exception):
    """A line passed the framer's limit."""

    def __init__(self, before: list[Line]) -> None:
        self.before = before
        """The whole lines that came ahead of it in the same chunk."""


class LineFramer:
    """Cuts a byte stream into lines. Each byte is scanned once, and a long line is held once, however it arrives."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._partial = bytearray()

    def feed(self, chunk: bytes) -> list[Line]:
        """The lines that `chunk` completes, with their newlines. An empty chunk ends the stream and its last line."""
        lines: list[Any] = BytesIO(chunk or b"\n").readlines()  # several times quicker than split()
        rest = b"" if lines[-1].endswith(b"\n") else lines.pop()
        if lines and self._partial:
            self._partial += lines[0]
            lines[0], self._partial = self._partial, bytearray()
        self._partial += rest
        limit = self._limit + 1  # with the newline
        # Only the first line can be longer than the chunk.
        if len(self._partial) >= limit or max(map(len, lines if len(chunk) > limit else lines[:1]), default=0) > limit:
            self._partial = bytearray()
            raise LineTooLong(list(takewhile(lambda line: len(line) <= limit, lines)))
        return lines
