"""Gemini CLI's `SessionStore`. Its `--list-sessions` calls the model, and its `--delete-session` can hit another."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from uuid import uuid4

from activecli._providers.acp.filed import FiledStore
from activecli._providers.acp.gemini.chats import folders, portable
from activecli._providers.acp.gemini.chats.log import Log, is_for_the_model
from activecli._providers.acp.gemini.chats.turns import read_turns
from activecli._wire import Json, as_text
from activecli.adapter import StoreAccess
from activecli.sessions import StoredTurn

_UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


class GeminiStore(FiledStore):
    provider, label = "gemini", "Gemini CLI"

    def __init__(self, access: StoreAccess) -> None:
        super().__init__(access)
        self._folders = folders.Folders(access.files, access.working_dir, access.environ)

    def own_files(self) -> Iterable[Path]:
        return self._folders.own()

    def heading(self, path: Path) -> tuple[str, str, StoredTurn] | None:
        log = folders.read(self.access.files, path)
        first = next(read_turns(log, self.access.working_dir), None) if log else None
        return (log.id, as_text(log.about.get("summary")), first) if log and first else None

    def resolve(self, name: str) -> str:
        return next((one.id for one in self.sessions(1)), name) if name == "latest" else name

    def read(self, session_id: str) -> list[StoredTurn]:
        with self.using_files():
            log = self._logs(session_id)[0]
        return list(read_turns(log, self._folders.owner(log.path.parents[1]) or self.access.working_dir))

    def rename(self, session_id: str, title: str) -> None:
        with self.using_files():
            self._folders.append(self._logs(session_id)[0], {"$set": {"summary": title}})

    def delete(self, session_id: str) -> None:
        with self.using_files():
            for log in self._logs(session_id):
                for path in log.path, *self._belongings(log.path.parents[1], session_id):
                    self.access.files.remove(path)

    def export(self, session_id: str) -> Json:
        with self.using_files():
            log = self._logs(session_id)[0]
        if not any(is_for_the_model(log.messages[key]) for key in log.live):
            raise self.missing(session_id, self._folders.top)
        return portable.export(log)

    def restore(self, session_id: str, exported: Json) -> str:
        if not re.fullmatch("[A-Za-z0-9_-]{1,200}", session_id):
            raise ValueError(f"{session_id!r:.80} is not the id of a session of Gemini CLI's")
        session = portable.checked(exported)
        with self.using_files():
            for stored in self._folders.find(session_id)[:1]:
                if (standing := session.standing(stored)) != "differs":
                    self._folders.append(stored, session.record(stored) if standing == "is older" else {})
                    return session_id
            # When the CLI clears away a session, it takes along all whose ids begin with the same eight characters.
            while not re.fullmatch(_UUID, session_id) or self._folders.named_like(session_id):
                session_id = str(uuid4())
            self._folders.create(session_id, session.record())
        return session_id

    def _belongings(self, project: Path, session_id: str) -> Iterator[Path]:
        """What the CLI keeps beside a session and its subagents. Only a UUID is sure not to name something shared."""
        if re.fullmatch(_UUID, session_id):
            subagents = project / "chats" / session_id
            names = [] if self.access.files.islink(subagents) else self.access.files.entries(subagents)
            for key in session_id, *(Path(name).stem for name in names):
                if re.fullmatch(_UUID, key):
                    yield from (project / key, project / "tool-outputs" / f"session-{key}")
                    yield project / "logs" / f"session-{key}.jsonl"
            yield subagents

    def _logs(self, session_id: str) -> list[Log]:
        if found := self._folders.find(session_id):
            return found
        raise self.missing(session_id, self._folders.top)
