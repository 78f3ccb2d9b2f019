"""Makes any text safe to print, and fits it to a terminal. A row that is given a margin never runs past the edge."""

import os
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple, TextIO

BOLD, DIM, RED, GREEN, YELLOW, CYAN = "1", "2", "31", "32", "33", "36"

_CONTROLS: dict[int, str | None] = {
    code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) not in "\t\n"
} | {ord("\r"): None}
_OVERRIDES = {code: f"\\u{code:04x}" for code in (*range(0x2028, 0x202F), *range(0x2066, 0x206A))}


class Row(NamedTuple):
    """One row of a terminal. Its text is already safe to print."""

    text: str
    style: str | None = None


def prose(text: str) -> str:
    """Spell out control characters. Each is handled alone, so an escape split between two deltas is caught too."""
    return text.translate(_CONTROLS)


def in_order(text: str) -> str:
    """Spell out what would make a terminal reorder a line. Right-to-left scripts and their marks are left alone."""
    return text if text.isascii() else text.translate(_OVERRIDES)


def literal(line: str) -> str:
    """Spell out all that is invisible, bidirectional overrides included, for text that a person must judge."""
    if line.isprintable():
        return line
    return "".join(char if char.isprintable() or char == "\t" else ascii(char)[1:-1] for char in line)


def styled(stream: TextIO, text: str, style: str | None) -> str:
    if style and stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        return f"\x1b[{style}m{text}\x1b[0m"
    return text


def write(stream: TextIO, text: str, style: str | None = None) -> None:
    stream.write(_encodable(styled(stream, text, style), stream.encoding))
    stream.flush()


def _encodable(text: str, encoding: str) -> str:
    return text.encode(encoding, "backslashreplace").decode(encoding)


class Page:
    """A terminal, at the size that it has now."""

    def __init__(self, stream: TextIO) -> None:
        try:
            columns, lines = os.get_terminal_size(stream.fileno())
        except (OSError, ValueError):
            columns = lines = 0
        self.width = (columns or 80) - 1  # Terminals differ on what follows a character in the last column.
        self.height = lines or 24
        self._stream = stream

    def wrap(self, line: str, style: str | None = None, first: str = "", rest: str = "    ") -> Iterator[Row]:
        """All of one line, behind the margin `first`, and behind `rest` in its further rows."""
        text, start, margin = self._plain(line), 0, first
        while True:
            end = _reach(text, start, self.width - len(margin))
            if end < len(text):
                end = text.rfind(" ", (start + end) // 2, end) + 1 or end
            yield Row(margin + text[start:end], style)
            if end == len(text):
                return
            start, margin = end, rest

    def clip(self, line: str, style: str | None = None) -> Row:
        """As much of one line as fits in a row."""
        text = self._plain(line[: 4 * self.width])
        if len(line) > 4 * self.width or _reach(text, 0, self.width) < len(text):
            text = text[: _reach(text, 0, self.width - 3)] + "..."
        return Row(text, style)

    def render(self, rows: list[Row]) -> str:
        return "".join(f"{styled(self._stream, *row)}\n" for row in rows)

    def _plain(self, line: str) -> str:
        return _encodable(literal(line), self._stream.encoding).expandtabs(4)


def _reach(text: str, start: int, columns: int) -> int:
    """Where a row that begins at `start` ends. It takes at least one character."""
    piece = text[start : start + max(columns, 1)]
    if not piece.isascii():
        # A combining mark is counted too, since some terminals give it a cell.
        for count, char in enumerate(piece):
            columns -= 2 if unicodedata.east_asian_width(char) in "WF" else 1
            if columns < 0:
                return start + max(count, 1)
    return start + len(piece)
