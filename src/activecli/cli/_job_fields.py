"""Turns one row of a table, or one JSON object, into a `Job` and the values that are the user's own."""

import difflib
import json
import os
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from activecli import attachments
from activecli.cli._template import Template
from activecli.jobs import Job

# A column named `place` is the user's own: text is no place.
_FIELDS = {name.replace("_", ""): name for name in Job.__struct_fields__ if name != "place"} | {"prompt": "message"}
_LOOK_ALIKES = _FIELDS | {"workingdirectory": "working_dir"}
_NO_MISSPELLING = re.compile(r"mode|provided|.*id")


class WrittenFloat(float):
    """A JSON number that remembers its spelling, so that 3.10 goes into a template as 3.10."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


def field_named(column: str) -> str | None:
    """The field of `Job` that a column's name spells, in any letter case and with any separator between its words."""
    return _FIELDS.get(_bare(column))


@lru_cache(maxsize=64)
def fields_among(columns: tuple[str, ...], *, templated: bool) -> Mapping[str, str]:
    """The column that holds each field. With a template, only `id` is one."""
    found: dict[str, str] = {}
    has_message = "message" in map(_bare, columns)
    for column in columns:
        field = field_named(column)
        if field is None or (templated and field != "id") or (has_message and _bare(column) == "prompt"):
            continue
        if found.setdefault(field, column) != column:
            raise ValueError(f"{field} is given twice, as {found[field]!r} and as {column!r}")
    if not templated:
        _refuse_misspellings((column for column in columns if field_named(column) is None), found)
    return found


def make_job(
    row: Mapping[str, Any], template: Template | None, working_dir: Path | None, separator: str | None = None
) -> tuple[Job, dict[str, Any]]:
    """The row's job, and its other values. `separator` is that of its table, in which every value is text.

    `working_dir` is `None` if it is on another machine.
    """
    columns = fields_among(tuple(row), templated=template is not None)
    fields = {field: row[column] for field, column in columns.items()}
    if separator is not None:
        fields = _from_cells(fields, separator)
    if template is not None:
        fields["message"] = template.fill({column: _as_text(value) for column, value in row.items()})
    if "message" not in fields:
        raise ValueError(f'it has no "message". Add one, or build it with --template from: {", ".join(row)}')
    if type(fields.get("id")) is int:
        fields["id"] = str(fields["id"])
    if not isinstance(fields.get("attachments"), list | None):
        raise ValueError("attachments must be a list of paths")
    fields |= {field: float(value) for field, value in fields.items() if isinstance(value, WrittenFloat)}
    job = Job(**fields)
    if not job.message.strip() and not job.attachments:
        raise ValueError("the message is blank")
    folder = working_dir and job.working_dir and working_dir / os.path.expanduser(job.working_dir)
    if isinstance(folder, Path) and not folder.is_dir():
        raise ValueError(f"the working directory {folder} does not exist")
    for item in job.attachments:
        attachments._checked(item)
    return job, {column: value for column, value in row.items() if column not in columns.values()}


def _bare(column: str) -> str:
    return re.sub(r"(?<=[a-z])[\s_-](?=dir)", "", column.strip().casefold())


def _refuse_misspellings(own: Iterable[str], given: Mapping[str, str]) -> None:
    """A misspelt field would pass for the user's own column, and the job would run in the wrong folder or model."""
    missing = [name for name, field in _LOOK_ALIKES.items() if field not in given and field != "id"]
    for column in own:
        if not _NO_MISSPELLING.fullmatch(bare := _bare(column)):
            for close in difflib.get_close_matches(bare, missing, 1, 0.8):
                raise ValueError(
                    f"unknown key {column!r} looks like {_LOOK_ALIKES[close]!r}. Spell it so or, if it is your own, "
                    "give it a name that is less alike."
                )


def _from_cells(cells: Mapping[str, str], separator: str) -> dict[str, Any]:
    """The fields that a table's cells stand for. An empty cell leaves its field to the batch."""
    fields: dict[str, Any] = {
        field: cell.strip() for field, cell in cells.items() if cell.strip() or field == "message"
    }
    if "timeout" in fields:
        fields["timeout"] = _seconds(fields["timeout"], separator)
    if "attachments" in fields:
        fields["attachments"] = [path.strip() for path in fields["attachments"].split("\n") if path.strip()]
    return fields


def _seconds(cell: str, separator: str) -> float:
    # Only a file with commas between its cells is known to come from where a point is the decimal mark.
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell) and ("," in cell or separator != ","):
        raise ValueError(f"the timeout {cell!r} may have a thousands or a decimal mark. Write it with neither.")
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        raise ValueError(f"timeout must be a number of seconds, not {cell[:80]!r}") from None


def _as_text(value: object) -> str:
    if isinstance(value, WrittenFloat):
        return value.text
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
