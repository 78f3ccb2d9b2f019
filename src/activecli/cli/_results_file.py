"""`--output`: a batch's outcomes as a table. It is a whole file after every row, and no cell of it is a formula."""

import csv
import io
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from activecli import _drafts
from activecli.cli._exit import Exit, UsageError, exit_for
from activecli.jobs import Job, Outcome

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_ROW_END = b"\r\n"
_FORMULA = re.compile("[\t\r\n]|[\\s\x00-\x1f\u200b\ufeff]*[-=+@\uff0d\uff1d\uff0b\uff20]")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:[.,][0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_NOTHING_RAN = Exit.USAGE, Exit.NOT_LOGGED_IN, Exit.NOT_FOUND
_MOST_ADDED = 200
"""How many columns the answers may add to the schema's. Each means writing the file again."""
LONGEST_EXCEL_CELL = 32_767


def output_names(own: Collection[str], is_taken: Callable[[str], bool]) -> dict[str, str]:
    """What each of the user's columns is called in an output: `input.NAME` where the output has a `NAME` itself."""
    names = {}
    for column in own:
        name = column
        while is_taken(name) or (name != column and name in own):
            name = f"input.{name}"
        names[column] = name
    return names


class ResultsFile:
    """Making one only checks the path. A file that is already there is kept until a job has run."""

    def __init__(
        self, name: str, schema: Mapping[str, Any] | None, own: Collection[str], in_use: Iterable[tuple[str, str | int]]
    ) -> None:
        """`in_use` has the files that must not be written over: what each is, and its path or descriptor."""
        given = Path(name).expanduser()
        if given.suffix.lower() not in _SEPARATORS:
            raise UsageError(f"--output writes a .csv or a .tsv file, which {name} is not. JSON Lines go to stdout.")
        self._separator = _SEPARATORS[given.suffix.lower()]
        self._path = Path(os.path.realpath(given))
        for what, other in in_use:
            if _is_same(self._path, other):
                raise UsageError(f"--output would write over {what}. Give it another name than {name}.")
        self._check_writable(name)
        fixed = list(Outcome(index=0, job=Job("")).to_row())
        self._names = output_names(own, lambda column: column in fixed or column.partition(".")[0] == "output")
        self._columns = dict.fromkeys([*fixed, *_answer_columns(schema), *self._names.values()])
        self._most_columns = len(self._columns) + _MOST_ADDED
        self._held: list[dict[str, Any]] = []
        self._sizes: list[int] = []  # in bytes, of the header and of each row
        self.long_cells = 0
        """How many cells are longer than Excel can hold."""

    @property
    def begun(self) -> bool:
        return bool(self._sizes)

    def start(self) -> None:
        _drafts.sweep(self._path.parent)
        if not self._path.exists():
            self._begin()

    def add(self, outcome: Outcome[Any], own: Mapping[str, Any]) -> None:
        self._held.append(outcome.to_row() | {self._names[column]: value for column, value in own.items()})
        if not self.begun:
            if isinstance(outcome.error, Exception) and exit_for(outcome.error) in _NOTHING_RAN:
                return
            self._begin()
        rows, self._held = self._held, []
        for row in rows:
            self._make_room(row)
            cells = [_cell(row.get(column)) for column in self._columns]
            self.long_cells += sum(isinstance(cell, str) and len(cell) > LONGEST_EXCEL_CELL for cell in cells)
            with self._path.open("ab") as file:
                self._sizes.append(file.write(self._line(cells)))

    def _check_writable(self, name: str) -> None:
        try:
            if self._path.is_file():
                self._path.open("ab").close()
            elif self._path.exists():
                raise UsageError(f"cannot write {name}: it is not a regular file")
            tempfile.TemporaryFile(dir=self._path.parent).close()
        except OSError as error:
            raise UsageError(f"cannot write {name}: {error.strerror}") from None

    def _begin(self) -> None:
        self._sizes = [self._path.write_bytes(self._header())]

    def _make_room(self, row: dict[str, Any]) -> None:
        """Add a column for each field of an answer that the schema did not name. Past the limit they share `output`."""
        new = [column for column in row if column not in self._columns]
        if new not in ([], ["output"]) and len(self._columns) + len(new) > self._most_columns:
            row["output"] = {column.removeprefix("output."): row.pop(column) for column in new}
            new = [] if "output" in self._columns else ["output"]
        if not new:
            return
        self._columns |= dict.fromkeys(new)
        ending = (self._separator * len(new)).encode() + _ROW_END
        with _drafts.draft(self._path.parent) as draft:
            with open(draft, "wb") as wider, self._path.open("rb") as old:
                old.seek(self._sizes[0])
                sizes = [wider.write(self._header())]
                sizes += [wider.write(old.read(size).removesuffix(_ROW_END) + ending) for size in self._sizes[1:]]
            shutil.copymode(self._path, draft)
            os.replace(draft, self._path)
            self._sizes = sizes

    def _header(self) -> bytes:
        # Without the byte order mark, Excel does not read the file as UTF-8. A reader that does not know the mark
        # would miss a quote behind it, so the first name has none.
        first, *rest = self._columns
        return f"\ufeff{first}{self._separator}".encode() + self._line(map(_cell, rest))

    def _line(self, cells: Iterable[object]) -> bytes:
        """All text is quoted: a spreadsheet may also split at a semicolon, a tab or a space that is not."""
        line = io.StringIO()
        csv.writer(line, delimiter=self._separator, quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
        return line.getvalue().encode(errors="backslashreplace")


def _cell(value: object) -> object:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def _answer_columns(schema: Mapping[str, Any] | None) -> list[str]:
    """The columns of `Outcome.to_row()` that an answer of this JSON Schema is known to have."""
    columns: list[str] = []
    parts: list[Any] = [schema]
    seen: set[int] = set()
    for part in parts:
        if not isinstance(part, Mapping) or id(part) in seen:
            continue
        seen.add(id(part))
        columns += [f"output.{field}" for field in (*part.get("properties", ()), *part.get("required", ()))]
        if part.get("type") in ("array", "string", "number", "integer", "boolean") or "enum" in part:
            columns.append("output")
        parts += [each for word in ("allOf", "anyOf", "oneOf") for each in part.get(word, ())]
        if part.get("$ref", "").startswith("#/"):
            target: Any = schema
            for step in part["$ref"].split("/")[1:]:
                target = target.get(step) if isinstance(target, Mapping) else None
            parts.append(target)
    return columns


def _is_same(path: Path, other: str | int) -> bool:
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.stat(other))
    return isinstance(other, str) and os.path.normcase(os.path.realpath(other)) == os.path.normcase(path)
