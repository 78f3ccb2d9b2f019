"""Copilot CLI's stored sessions: a folder each, with a log of events. Forks and rewinds are made by cutting the log.

An anchor is the `interactionId` of a turn's last prompt, or the `compactionAttemptId` of a manual compaction.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from activecli import _wire
from activecli._providers.acp.copilot.settings import Settings
from activecli.adapter import Files, Json, as_object, as_text

SESSION_ID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
LOG = "events.jsonl"


class Folders:
    def __init__(self, files: Files, working_dir: str, environ: Mapping[str, str]) -> None:
        self._files, self._settings = files, Settings(files, working_dir, environ)
        self.working_dir = str(self._settings.folder)
        self.top = self._settings.own_folder / "session-state"

    def events(self, session_id: str) -> list[Json]:
        """Empty if there is no such session. Lines that are damaged are passed over."""
        path = self.top / session_id / LOG
        if not (re.fullmatch(SESSION_ID, session_id) and self._files.isfile(path)):
            return []
        with self._files.open(path) as file:
            return [event for line in file if as_text((event := as_object(_wire.loads(line))).get("id"))]

    def about(self, session_id: str) -> dict[str, str]:
        """The entries of its `workspace.yaml`, which is a flat mapping, each as it is written there."""
        return dict(
            re.findall(r"(?m)^(\w+): ?(.*(?:\n(?: .*|(?=\n+ )))*)", self._settings.text(self._about(session_id)))
        )

    def _about(self, session_id: str) -> Path:
        return self.top / session_id / "workspace.yaml"

    def describe(self, session_id: str, **values: object) -> None:
        """Change those entries. JSON is also YAML."""
        entries = self.about(session_id) | {key: _wire.one_line(value).decode() for key, value in values.items()}
        lines = (f"{key}: {value}\n".encode() for key, value in entries.items())
        self._files.put(self._about(session_id), lines, replace=True)

    def write(self, session_id: str, events: list[Json]) -> None:
        self._files.put(self.top / session_id / LOG, (_wire.one_line(each) + b"\n" for each in events), replace=True)

    def create(self, session_id: str, events: list[Json]) -> None:
        start, *rest = events
        data = {**data_of(start), "sessionId": session_id, "context": {"cwd": self.working_dir}}
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        self.describe(session_id, id=session_id, cwd=self.working_dir, created_at=now, updated_at=now)
        self.write(session_id, [{**start, "data": data}, *rest])

    def fork(self, session_id: str, anchor: str) -> str:
        new_id = str(uuid4())
        self.create(new_id, self._reaching(session_id, anchor))
        return new_id

    def rewind(self, session_id: str, anchor: str) -> None:
        self.write(session_id, self._reaching(session_id, anchor))

    def _reaching(self, session_id: str, anchor: str) -> list[Json]:
        if kept := up_to(self.events(session_id), anchor):
            return kept
        raise LookupError(f"session {session_id} no longer has that point")


def data_of(event: Json) -> Json:
    return as_object(event.get("data"))


def anchor_of(event: Json) -> str:
    """The anchor of the stretch of the log that this event begins, if it begins one."""
    data = {} if event.get("agentId") else data_of(event)
    if event.get("type") == "session.compaction_start" and data.get("trigger") == "manual":
        return as_text(data.get("compactionAttemptId"))
    return as_text(data.get("interactionId")) if event.get("type") == "user.message" else ""


def up_to(events: list[Json], anchor: str) -> list[Json]:
    """Empty if the log does not have that point."""
    starts = [(at, found) for at, event in enumerate(events) if (found := anchor_of(event))]
    last = max((at for at, found in starts if found == anchor), default=None)
    return [] if last is None else events[: next((at for at, _ in starts if at > last), len(events))]


def scalar(written: str) -> str:
    """The text of a YAML value."""
    if written.startswith('"'):
        return as_text(_wire.loads(written.encode())) or written.strip('"')
    if written.startswith(("|", ">")):
        return "\n".join(line.strip() for line in written.splitlines()[1:])
    text = re.sub(r"\s*\n\s*", " ", written)
    return text[1:-1].replace("''", "'") if text.startswith("'") else text
