"""What the CLI records of its own activity: background jobs, running processes, task lists and typed prompts."""

from __future__ import annotations

from datetime import datetime
from pathlib import Path
from typing import Any

from activecli._providers.claude.home.files import as_time, optional_path, optional_text, read_object, read_records
from activecli._providers.claude.subcommands.records import Record
from activecli._wire import Json, as_int, as_text


class JobEvent(Record, frozen=True, kw_only=True, rename=None):
    """A step in the life of a background job."""

    at: datetime | None
    state: str | None
    detail: str | None
    text: str | None


class BackgroundJob(Record, frozen=True, kw_only=True, rename=None):
    """A session that was started with `claude --bg`."""

    id: str
    state: str
    name: str | None
    detail: str | None
    intent: str | None
    session_id: str | None
    transcript_path: Path | None
    working_dir: Path | None
    origin_dir: Path | None
    created: datetime | None
    updated: datetime | None
    first_ended: datetime | None
    backend: str | None
    cli_version: str | None
    path: Path

    def timeline(self) -> list[JobEvent]:
        return [
            JobEvent(at=as_time(raw.get("at")), raw=raw, **_texts(raw, "state", "detail", "text"))
            for raw in read_records(self.path.with_name("timeline.jsonl"))
        ]


class RunningSession(Record, frozen=True, kw_only=True, rename=None):
    """A CLI process that announced itself. One that was killed leaves its record behind."""

    pid: int | None
    session_id: str | None
    working_dir: Path | None
    started: datetime | None
    name: str | None
    kind: str | None
    status: str | None
    version: str | None


class StoredTask(Record, frozen=True, kw_only=True, rename=None):
    """An item of a session's task list."""

    id: str
    subject: str | None
    description: str | None
    status: str | None


class TypedPrompt(Record, frozen=True, kw_only=True, rename=None):
    """A prompt that was typed in the CLI's terminal interface."""

    text: str
    timestamp: datetime | None
    working_dir: Path | None
    session_id: str | None


def _texts(raw: Json, *keys: str) -> dict[str, Any]:
    return {key: optional_text(raw.get(key)) for key in keys}


def read_job(path: Path) -> BackgroundJob:
    raw = read_object(path)
    return BackgroundJob(
        id=path.parent.name,
        state=optional_text(raw.get("state")) or "unknown",
        session_id=optional_text(raw.get("sessionId")),
        transcript_path=optional_path(raw.get("linkScanPath")),
        working_dir=optional_path(raw.get("cwd")),
        origin_dir=optional_path(raw.get("originCwd")),
        created=as_time(raw.get("createdAt")),
        updated=as_time(raw.get("updatedAt")),
        first_ended=as_time(raw.get("firstTerminalAt")),
        cli_version=optional_text(raw.get("cliVersion")),
        path=path,
        raw=raw,
        **_texts(raw, "name", "detail", "intent", "backend"),
    )


def read_running(path: Path) -> RunningSession:
    raw = read_object(path)
    return RunningSession(
        pid=as_int(raw.get("pid")),
        session_id=optional_text(raw.get("sessionId")),
        working_dir=optional_path(raw.get("cwd")),
        started=as_time(raw.get("startedAt")),
        raw=raw,
        **_texts(raw, "name", "kind", "status", "version"),
    )


def read_task(path: Path) -> StoredTask:
    raw = read_object(path)
    return StoredTask(id=path.stem, raw=raw, **_texts(raw, "subject", "description", "status"))


def typed_prompt(raw: Json) -> TypedPrompt:
    return TypedPrompt(
        text=as_text(raw.get("display")),
        timestamp=as_time(raw.get("timestamp")),
        working_dir=optional_path(raw.get("project")),
        session_id=optional_text(raw.get("sessionId")),
        raw=raw,
    )
