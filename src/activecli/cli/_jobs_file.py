"""The input of `activecli batch`. The whole file is checked before any job runs."""

import json
import os
import re
import sys
from pathlib import Path
from typing import Any

from activecli import attachments
from activecli.cli._exit import UsageError
from activecli.cli._screen import literal
from activecli.jobs import Job

_JSON_SUFFIXES = ".jsonl", ".ndjson", ".json"
_PROBLEMS_SHOWN = 10
_LINE_END = r"\r*\n|\r"


def read_jobs(name: str, form: str | None, working_dir: Path) -> dict[int, Job]:
    """The jobs, by the number of their line."""
    text = _read(name)
    if form is None:
        looks_like_json = name.lower().endswith(_JSON_SUFFIXES) or re.match(r'\s*(\{\s*"|\[\s*[{"])', text)
        form = "jsonl" if looks_like_json else "text"
    if form == "jsonl" and text.lstrip().startswith("["):
        raise UsageError(f"{name} is a JSON array. Put one job on each line, as `jq -c '.[]'` does.")
    jobs: dict[int, Job] = {}
    ids: dict[str, int] = {}
    problems = []
    for number, raw in enumerate(re.split(_LINE_END, text), 1):
        if not (line := raw.removeprefix("\ufeff").strip()):  # files that were joined keep their marks
            continue
        try:
            if control := re.search(r"[\x00-\x08\x0e-\x1a]", line):
                raise ValueError(f"it has the control character {control[0]!r}, so it is not text")
            job = jobs[number] = Job(line) if form == "text" else _job(line, working_dir)
            if job.id is not None and ids.setdefault(job.id, number) != number:
                raise ValueError(f"the id {job.id!r} is also on line {ids[job.id]}")
        except (ValueError, TypeError, RecursionError) as error:
            problems.append(literal(f"line {number}: {error}"))
    if problems:
        more = [f"and {len(problems) - _PROBLEMS_SHOWN:,} more"] if len(problems) > _PROBLEMS_SHOWN else []
        raise UsageError(
            "\n  ".join([f"nothing was run, as {name} has bad lines:", *problems[:_PROBLEMS_SHOWN], *more])
        )
    if not jobs:
        raise UsageError(f"{name} has no prompts")
    return jobs


def _read(name: str) -> str:
    try:
        data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = len(re.split(_LINE_END.encode(), error.object[: error.start]))
        raise UsageError(f"line {line} of {name} is not {error.encoding.upper()}. Save the file as UTF-8.") from None


def _job(line: str, working_dir: Path) -> Job:
    try:
        value = json.loads(line, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"it is not JSON ({error.msg}, at column {error.colno}). Put one whole object on each line, "
            "or pass --format text."
        ) from None
    fields = {"message": value} if isinstance(value, str) else value
    if not isinstance(fields, dict):
        raise ValueError('it must be one object, such as {"message": "..."}, or one string')
    if "prompt" in fields and "message" not in fields:
        fields["message"] = fields.pop("prompt")
    if unknown := [key for key in fields if key not in Job.__struct_fields__]:
        raise ValueError(f"unknown key {unknown[0]!r}: the keys are {', '.join(Job.__struct_fields__)}")
    if "message" not in fields:
        raise ValueError('it has no "message"')
    if type(fields.get("id")) is int:
        fields["id"] = str(fields["id"])
    if not isinstance(fields.get("attachments"), list | None):
        raise ValueError("attachments must be a list of paths")
    job = Job(**fields)
    if not job.message.strip() and not job.attachments:
        raise ValueError("the message is blank")
    if job.working_dir is not None and not (folder := working_dir / os.path.expanduser(job.working_dir)).is_dir():
        raise ValueError(f"the working directory {folder} does not exist")
    for item in job.attachments:
        attachments._checked(item)
    return job


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"the key {key!r} is given twice")
        fields[key] = value
    return fields
