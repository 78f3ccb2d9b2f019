"""Reads CSV and TSV as spreadsheets save them. What could be read in two ways is refused, with its line."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice

from activecli.cli._job_fields import field_named

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x01"  # for a table of one column; a file that has this character is refused as no text
_BEFORE_HEADER = re.compile(r'(?:"?sep=(?P<separator>.)"?[,;\t ]*\n|(?:[,;|]|""|[^\S\n])*+\n)*', re.IGNORECASE)
_COLUMN_NAME = re.compile(r"(?:[\w#%().,/-]+(?: [\w#%().,/-]+){0,2})?")
_TITLE_LINES = 10
_QUOTING = 'Put quotes around the whole cell, and write each quote inside it twice: "say ""hi"" now"'


class BadLineError(ValueError):
    """A fault after which the rest of the file cannot be read."""

    def __init__(self, line: int, cause: object) -> None:
        super().__init__(f"line {line}: {cause}")


class Table:
    """A header and the rows below it. `text` has only line feeds as line ends.

    `check` raises `ValueError` for a header that no job could be made from, which also tells the separator from a
    comma or semicolon in a column's name.
    """

    def __init__(self, text: str, check: Callable[[list[str]], object]) -> None:
        self._line, self._text, declared = _from_header(text)
        self.separator = declared or self._find_separator(check)
        first = _first_rows(self._text, self.separator, 1, padded=False)
        # Spaces after a separator are padding if the header has them too, and otherwise part of the cell.
        self._padded = any(cell.startswith(" ") for row in first for cell in row[1:])
        self._header: list[str] = []
        self._rows = self._read()
        self._header = [cell.strip() for cell in next(self._rows, (0, []))[1]]
        while self._header and not self._header[-1]:
            self._header.pop()
        self.columns = [name or f"column {place}" for place, name in enumerate(self._header, 1)]
        try:
            if repeated := [name for name, times in Counter(self.columns).items() if times > 1]:
                raise ValueError(f"the column {repeated[0]!r} is there twice")
            if self.columns:
                check(self.columns)
        except ValueError as error:
            raise BadLineError(self._line, error) from None

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with the line on which it starts. Blank rows are skipped, as is the header of a joined file."""
        for line, cells in self._rows:
            is_blank = not "".join(cells).strip(_SEPARATORS + " " if len(self.columns) == 1 else None)
            if not is_blank and (len(self.columns) == 1 or self._names_in(cells) != self._header):
                yield line, cells

    def by_column(self, cells: list[str]) -> dict[str, str]:
        width = len(self.columns)
        if sorted(self._names_in(cells)) == sorted(self._header):
            raise ValueError("it repeats the header's names. If it is a second header, take it out.")
        if len(cells) < width or "".join(cells[width:]).strip():
            raise ValueError(
                f"it has {len(cells)} cell{'s' * (len(cells) != 1)}, and the header names {width}. Give each column "
                f"a name and a cell, and put quotes around a cell that has {self.separator!r} or a line break in it."
            )
        return dict(zip(self.columns, cells, strict=False))

    def _names_in(self, cells: list[str]) -> list[str]:
        return [cell.strip() for cell in cells[: len(self._header)]]

    def _find_separator(self, check: Callable[[list[str]], object]) -> str:
        headers = {each: row for each in _SEPARATORS for row in _first_rows(self._text, each, 1) if len(row) > 1}
        if not headers or _passes(check, _first_rows(self._text, _NO_SEPARATOR, 1)[0]):
            return _NO_SEPARATOR
        usable = [each for each, header in headers.items() if _passes(check, header)]
        if len(usable) > 1:
            raise BadLineError(
                self._line,
                f"either {usable[0]!r} or {usable[1]!r} may separate the columns. "
                f"Say which in a line above the header, such as sep={usable[0]}",
            )
        return usable[0] if usable else max(headers, key=lambda each: len(headers[each]))

    def _read(self) -> Iterator[tuple[int, list[str]]]:
        lines = io.StringIO(self._text).readlines()
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=self._padded, strict=True)
        start = 0
        try:
            for cells in reader:
                if doubt := self._doubt(cells, lines[start : reader.line_num]):
                    raise BadLineError(self._line + start, doubt)
                yield self._line + start, cells
                start = reader.line_num
        except csv.Error:
            cause = f"a cell opens with a quote that is not closed at the cell's end. {_QUOTING}"
            raise BadLineError(self._line + start, cause) from None

    def _doubt(self, cells: list[str], lines: list[str]) -> str | None:
        """Why the quotes in a row's lines may mean something else than the cells that were read from them."""
        for cell in cells:
            if re.match(r'\s+"', cell) and cell.count('"') % 2 and cell.replace('"', '""') not in "".join(lines):
                return f"a space stands before the quote that opens a cell. Take the space out. {_QUOTING}"
        # Many programs write these separators with no quoting at all. Tabs at the start of a line are indentation.
        if len(lines) > 1 and self._header and self.separator in "\t|":
            are_rows = all(line.count(self.separator) >= len(self._header) - 1 for line in (lines[0], lines[-1]))
            if are_rows and self.separator in lines[-1].lstrip(self.separator):
                return (
                    f"a cell opens with a quote, so this and the next {len(lines) - 1} line(s) may be one row or "
                    f"several. If they are one, save the table with commas. If not: {_QUOTING}"
                )
        return None


def starts_with_header(text: str) -> bool:
    """Whether a file whose name tells nothing is a table. A sentence with commas and the word "model" is not."""
    line, text, declared = _from_header(text)
    if declared:
        return True
    verdicts = {_is_header(text, separator) for separator in _SEPARATORS}
    if True in verdicts:
        return True
    first, *below = text.split("\n", _TITLE_LINES + 1)[: _TITLE_LINES + 1]
    if None in verdicts:
        raise BadLineError(line, f"{first.strip()!r} may be a header or a prompt. Pass --format csv or --format text.")
    for number, later in enumerate(below, line + 1):
        for separator in _SEPARATORS:
            names = [cell for row in _first_rows(later, separator, 1) for cell in row]
            if "message" in map(field_named, names) and _is_header(later, separator):
                raise BadLineError(
                    number,
                    "it looks like a header, which must be the first row. Delete the title above it, "
                    "or pass --format text if each line is a prompt.",
                )
    return False


def _is_header(text: str, separator: str) -> bool | None:
    """Whether the first row of a text is a header with this separator; `None` if it may as well be a prompt."""
    header, *below = _first_rows(text, separator, 2) or [[]]
    names = [cell.strip() for cell in header]
    fields = {field for name in names if (field := field_named(name))}
    if len(names) < 2 or not fields:
        return None if fields == {"message"} else False
    is_spaced = separator in ",;" and f"{separator} " in text.partition("\n")[0]
    is_aligned = bool(below) and len(below[0]) == len(names)
    fits_rows = is_aligned and all(map(_COLUMN_NAME.fullmatch, names))
    opens_with_field = field_named(names[0]) is not None
    if "message" not in fields:
        return (opens_with_field or fits_rows) if not is_spaced else (opens_with_field and fits_rows)
    if all(field_named(name) or re.fullmatch(r"\w*", name) for name in names):
        return True
    if not is_spaced:
        return len(fields) > 1 or ": " not in names[0]  # as in "Translate: hello,message,world"
    if any(re.match(r"(and|or|then) ", name) for name in names) or len(names[0].split()) > 2:  # a sentence
        return False
    return True if opens_with_field and (fits_rows or len(fields) > 1) else None


def _from_header(text: str) -> tuple[int, str, str | None]:
    """The header's line, the text from there on, and the separator that a line such as Excel's `sep=;` declares."""
    before = _BEFORE_HEADER.match(text)
    assert before is not None
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    declared = before["separator"]
    if declared is not None and declared in '" ':
        raise BadLineError(1, f"{declared!r} cannot separate columns")
    return before[0].count("\n") + 1, text[before.end() :], declared


def _first_rows(text: str, separator: str, count: int, *, padded: bool = True) -> list[list[str]]:
    rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=padded)
    return list(islice(filter(None, rows), count))


def _passes(check: Callable[[list[str]], object], header: list[str]) -> bool:
    try:
        check([cell.strip() for cell in header])
    except ValueError:
        return False
    return True
