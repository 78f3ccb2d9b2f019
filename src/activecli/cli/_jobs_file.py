"""The input of `activecli batch`: prompts, JSON or a table. The whole file is checked before any job runs."""

import json
import math
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from activecli.cli._exit import UsageError
from activecli.cli._job_fields import WrittenFloat, fields_among, make_job
from activecli.cli._screen import literal
from activecli.cli._table import BadLineError, Table, starts_with_header
from activecli.cli._template import Template
from activecli.jobs import Job

_FORMATS = {".jsonl": "json", ".ndjson": "json", ".json": "json", ".csv": "csv", ".tsv": "csv", ".tab": "csv"}
_WORKBOOK_MARKS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_PROBLEMS_SHOWN = 10
_LINE_END = r"(?<!\r)\r*+\n|\r"
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a]")
_BETWEEN_ITEMS = re.compile(r"[\s,]*")

# Each row's line, and a function that makes its job. That may raise, and the next row can still be read.
_Rows = Iterator[tuple[int, Callable[[], tuple[Job, dict[str, Any]]]]]


class Entry(NamedTuple):
    """One job of the file."""

    line: int
    job: Job
    own: dict[str, Any]
    """The user's columns or keys that are no field of the job."""


def read_jobs(name: str, form: str | None, working_dir: Path | None, template: str | None = None) -> list[Entry]:
    """The jobs in the file `name`, or on stdin for `-`. A `UsageError` lists the lines that are wrong."""
    pattern = None if template is None else Template(template)
    text = _read(name)
    entries: list[Entry] = []
    ids: dict[str, int] = {}
    problems = []
    try:
        for line, make in _rows(text, form or _format_of(name, text, pattern), pattern, working_dir):
            try:
                job, own = make()
                if job.id in ids:
                    raise ValueError(f"the id {job.id!r} is also on line {ids[job.id]}")
            except (ValueError, TypeError, RecursionError, OSError) as error:
                problems.append(f"line {line}: {error}")
                continue
            entries.append(Entry(line, job, own))
            if job.id is not None:
                ids[job.id] = line
    except BadLineError as error:
        problems.append(str(error))
    if problems:
        shown = [literal(each if len(each) < 1000 else f"{each[:1000]}...") for each in problems[:_PROBLEMS_SHOWN]]
        more = [f"and {len(problems) - _PROBLEMS_SHOWN:,} more"] if len(problems) > _PROBLEMS_SHOWN else []
        raise UsageError("\n  ".join([f"nothing was run, as {name} has bad lines:", *shown, *more]))
    if not entries:
        raise UsageError(f"{name} has no prompts")
    return entries


def _read(name: str) -> str:
    """The file's text, with line feeds for line ends."""
    try:
        data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
        if data.startswith(_WORKBOOK_MARKS):
            raise UsageError(f"{name} is a workbook or an archive, not text. Save the sheet as CSV UTF-8.")
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = len(re.split(_LINE_END.encode(), error.object[: error.start]))
        raise UsageError(f"line {line} of {name} is not {error.encoding.upper()}. Save the file as UTF-8.") from None
    return re.sub("(?m)^\ufeff", "", re.sub(_LINE_END, "\n", text))  # files that were joined keep their marks


def _format_of(name: str, text: str, template: Template | None) -> str:
    if form := _FORMATS.get(Path(name).suffix.lower()):
        return form
    if re.match(r'\s*(\{\s*"|\[\s*[{"])', text):
        return "json"
    return "csv" if template is not None or starts_with_header(text) else "text"


def _rows(text: str, form: str, template: Template | None, working_dir: Path | None) -> _Rows:
    if control := _CONTROL.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise BadLineError(line, f"it has the control character {control[0]!r}, so it is not text")
    if form in ("csv", "tsv"):
        table = Table(text, partial(_check_header, template))
        for line, cells in table:
            yield line, partial(_from_cells, table, cells, template, working_dir)
    elif form != "text":
        for line, source in _items(text) if text.lstrip().startswith("[") else _lines(text):
            yield line, partial(_from_json, source, template, working_dir)
    elif template is not None:
        raise UsageError("--template takes its values from columns, and --format text has none")
    else:
        for line, prompt in _lines(text):
            yield line, partial(_from_prompt, prompt)


def _lines(text: str) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, raw in enumerate(text.split("\n"), 1) if (line := raw.strip()))


def _items(text: str) -> Iterator[tuple[int, str]]:
    """The source of each item of a JSON array, with the line on which it starts."""
    try:
        count = len(json.loads(text))
    except json.JSONDecodeError as error:
        raise BadLineError(error.lineno, f"it is not one JSON array ({error.msg}, at column {error.colno})") from None
    except (ValueError, RecursionError) as error:
        raise BadLineError(1, f"the JSON array cannot be read: {error}") from None
    decoder, line, counted, end = json.JSONDecoder(), 1, 0, text.index("[") + 1
    for _ in range(count):
        gap = _BETWEEN_ITEMS.match(text, end)
        assert gap is not None
        start, end = gap.end(), decoder.raw_decode(text, gap.end())[1]
        line, counted = line + text.count("\n", counted, start), start
        yield line, text[start:end]


def _check_header(template: Template | None, columns: list[str]) -> None:
    fields = fields_among(tuple(columns), templated=template is not None)
    if template is not None:
        template.columns(columns)
    elif "message" not in fields:
        raise ValueError(
            'the header, which must be the first row, has no "message" column. Name one so, build the message with '
            "--template, or pass --format text if each line is a prompt. "
            f"The columns are: {', '.join(map(repr, columns))}"
        )


def _from_prompt(prompt: str) -> tuple[Job, dict[str, Any]]:
    return Job(prompt), {}


def _from_cells(
    table: Table, cells: list[str], template: Template | None, working_dir: Path | None
) -> tuple[Job, dict[str, Any]]:
    return make_job(table.by_column(cells), template, working_dir, table.separator)


def _from_json(source: str, template: Template | None, working_dir: Path | None) -> tuple[Job, dict[str, Any]]:
    try:
        # Python writes a missing number as NaN, which the output, being strict JSON, could not hold.
        value = json.loads(
            source, object_pairs_hook=_without_repeats, parse_float=_finite, parse_constant=lambda _: None
        )
    except json.JSONDecodeError as error:
        raise ValueError(
            f"it is not JSON ({error.msg}, at column {error.colno}). Put one whole object on each line, "
            "or pass --format text."
        ) from None
    row = {"message": value} if isinstance(value, str) else value
    if not isinstance(row, dict):
        raise ValueError('it must be one object, such as {"message": "..."}, or one string')
    return make_job(row, template, working_dir)


def _finite(text: str) -> float:
    if math.isinf(number := WrittenFloat(text)):
        raise ValueError(f"the number {text} is too large")
    return number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"the key {key!r} is given twice")
        fields[key] = value
    return fields
