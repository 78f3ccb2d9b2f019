"""Copilot CLI's `SessionStore`. It works on the files, so that no process starts."""

from __future__ import annotations

import re
from pathlib import Path
from uuid import uuid4

from activecli._providers.acp.copilot.folders import LOG, SESSION_ID, Folders, data_of, scalar, up_to
from activecli._providers.acp.copilot.turns import read_turns
from activecli._providers.acp.filed import FiledStore
from activecli.adapter import Json, StoreAccess, as_object, as_objects, as_text
from activecli.sessions import StoredTurn

_PORTABLE = {
    *("session.start", "user.message", "assistant.turn_start", "assistant.message", "assistant.turn_end", "abort"),
    *("tool.execution_start", "tool.execution_complete", "session.compaction_start", "session.compaction_complete"),
    *("subagent.started", "subagent.completed", "subagent.failed", "session.binary_asset", "system.notification"),
}
"""The events that travel. What is restored may come from anyone, and others hold approvals, modes and schedules."""
_OF_THE_START = "version", "producer", "copilotVersion", "startTime"


class CopilotStore(FiledStore):
    provider, label = "copilot", "Copilot CLI"

    def __init__(self, access: StoreAccess) -> None:
        super().__init__(access)
        self._folders = Folders(access.files, access.working_dir, access.environ)

    def own_files(self) -> list[Path]:
        top = self._folders.top
        return [top / name / LOG for name in self.access.files.entries(top) if re.fullmatch(SESSION_ID, name)]

    def heading(self, path: Path) -> tuple[str, str, StoredTurn] | None:
        session_id, here = path.parent.name, self._folders.working_dir
        folder = scalar(self._folders.about(session_id).get("cwd", ""))
        if not folder or self.access.files.realpath(folder) != here:
            return None
        first = next(read_turns(self._folders.events(session_id), here), None)
        return (session_id, self._title(session_id), first) if first else None

    def read(self, session_id: str) -> list[StoredTurn]:
        with self.using_files():
            return list(read_turns(self._events(session_id), self._folders.working_dir))

    def rename(self, session_id: str, title: str) -> None:
        with self.using_files():
            self._events(session_id)
            self._folders.describe(session_id, name=title, user_named=True)

    def delete(self, session_id: str) -> None:
        with self.using_files():
            self._events(session_id)
            self.access.files.remove(self._folders.top / session_id)

    def export(self, session_id: str) -> Json:
        with self.using_files():
            return {"events": _portable(self._events(session_id)), "title": self._title(session_id)}

    def cut(self, exported: Json, anchor: str) -> Json | None:
        events = up_to(as_objects(exported.get("events")), anchor)
        return {"events": events, "title": ""} if events else None  # The title may tell of later turns.

    def restore(self, session_id: str, exported: Json) -> str:
        if not re.fullmatch(SESSION_ID, session_id):
            raise ValueError(f"{session_id!r:.80} is not the id of a session of Copilot CLI's")
        events = _portable(as_objects(as_object(exported).get("events")))
        if not events or events[0]["type"] != "session.start":
            raise ValueError("it has no list of Copilot CLI's events")
        with self.using_files():
            stored = self._folders.events(session_id)
            have, given = ([event["id"] for event in each] for each in (_portable(stored), events))
            if have[: len(given)] == given:
                return session_id
            if have and given[: len(have)] == have:
                self._folders.write(session_id, _chained([*stored, *events[len(have) :]]))
                return session_id
            if self.access.files.lexists(self._folders.top / session_id):  # It has gone another way, and stays.
                session_id = str(uuid4())
            self._folders.create(session_id, events)
            if title := as_text(exported.get("title")):
                self._folders.describe(session_id, name=title, user_named=True)
        return session_id

    def _title(self, session_id: str) -> str:
        """The CLI's own name for a session is only its first message."""
        about = self._folders.about(session_id)
        return scalar(about.get("name", "")) if about.get("user_named") == "true" else ""

    def _events(self, session_id: str) -> list[Json]:
        if events := self._folders.events(session_id):
            return events
        raise self.missing(session_id, self._folders.top)


def _portable(events: list[Json]) -> list[Json]:
    kept = [each for each in events if as_text(each.get("type")) in _PORTABLE and as_text(each.get("id"))]
    return _chained([_bare(each) if each["type"] == "session.start" else each for each in kept])


def _bare(start: Json) -> Json:
    return {**start, "data": {key: value for key, value in data_of(start).items() if key in _OF_THE_START}}


def _chained(events: list[Json]) -> list[Json]:
    parents = [None, *(event["id"] for event in events)]
    return [{**event, "parentId": parent} for event, parent in zip(events, parents, strict=False)]
