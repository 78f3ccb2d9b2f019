"""What a terminal would show of a program's output. It fails on any control that the program has no reason to send."""

import re
import unicodedata

_TOKEN = re.compile(r"\x1b\[(?:\d*m|\?2004[hl]|\?1034h)|\x1b\[(\d+)A\x1b\[J|(.)", re.DOTALL)


def rows_shown(output, columns=80, height=24):
    """The rows that remain, with those that have scrolled off. A line that is too long wraps, as on a terminal."""
    rows, column = [""], 0
    for up, char in _TOKEN.findall(output):
        if up:
            assert column == 0
            assert int(up) < min(len(rows), height)
            rows[-int(up) - 1 :] = [""]
        elif char == "\r":
            column = 0
        elif char == "\n":
            rows, column = [*rows, ""], 0
        elif char:
            assert char.isprintable(), f"{char!r} reached the terminal, after {rows[-1]!r}"
            width = 2 if unicodedata.east_asian_width(char) in "WF" else 1
            if column + width > columns:
                rows, column = [*rows, ""], 0
            assert column or not rows[-1] or rows[-1] == "^C", f"{rows[-1]!r} was overwritten"
            rows[-1] += char
            column += width
    return rows
