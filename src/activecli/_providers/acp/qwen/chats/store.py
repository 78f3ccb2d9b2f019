"""Qwen Code's `SessionStore`. It works on the files, since a start of the CLI takes seconds."""

from __future__ import annotations

import re
from pathlib import Path
from uuid import uuid4

from activecli._providers.acp.filed import FiledStore
from activecli._providers.acp.qwen.chats import log, portable
from activecli._providers.acp.qwen.chats.folders import SESSION_ID, Folders
from activecli._providers.acp.qwen.chats.log import Log
from activecli._providers.acp.qwen.chats.turns import read_turns
from activecli.adapter import Json, StoreAccess, as_objects, as_text
from activecli.sessions import StoredTurn


class QwenStore(FiledStore):
    provider, label = "qwen", "Qwen Code"

    def __init__(self, access: StoreAccess) -> None:
        super().__init__(access)
        self._folders = Folders(access.files, access.working_dir, access.environ)

    def own_files(self) -> list[Path]:
        return self._folders.own()

    def heading(self, path: Path) -> tuple[str, str, StoredTurn] | None:
        stored = log.read(self.access.files, path)
        first = stored and self._folders.working_dir in stored.folders and next(read_turns(stored.records), None)
        return (path.stem, stored.title, first) if stored and first else None

    def read(self, session_id: str) -> list[StoredTurn]:
        with self.using_files():
            return list(read_turns(self._log(session_id).records))

    def rename(self, session_id: str, title: str) -> None:
        with self.using_files():
            self._give_title(self._log(session_id), title)

    def delete(self, session_id: str) -> None:
        with self.using_files():
            self._log(session_id)
            for path in self._folders.paths(session_id):
                for each in self._folders.belongings(path):
                    self.access.files.remove(each)

    def export(self, session_id: str) -> Json:
        with self.using_files():
            return portable.export(self._log(session_id))

    def cut(self, exported: Json, anchor: str) -> Json | None:
        records = log.up_to(as_objects(exported.get("records")), anchor)
        return {"records": records, "title": ""} if records else None  # The title may tell of later turns.

    def restore(self, session_id: str, exported: Json) -> str:
        if not re.fullmatch(SESSION_ID, session_id):
            raise ValueError(f"{session_id!r:.80} is not the id of a session of Qwen Code's")
        records = portable.checked(exported)
        with self.using_files():
            if stored := self._folders.find(session_id):
                if stored.up_to(records[-1]["uuid"]):
                    return session_id
                begun = log.up_to(records, stored.records[-1]["uuid"]) if stored.records else []
                if begun and (rest := records[len(begun) :])[0]["uuid"] not in stored.known:
                    here = {"sessionId": session_id, "cwd": self._folders.working_dir}
                    self._folders.append(stored, log.chained(rest, stored.last["uuid"], **here))
                    return session_id
            if self._folders.paths(session_id):  # It has gone another way, and stays as it is.
                session_id = str(uuid4())
            self._folders.create(session_id, ({**record, "timestamp": log.now()} for record in records))
            if title := as_text(exported.get("title")):
                self._give_title(self._log(session_id), title)
        return session_id

    def _give_title(self, stored: Log, title: str) -> None:
        self._folders.append(stored, [stored.note("custom_title", {"customTitle": title, "titleSource": "manual"})])

    def _log(self, session_id: str) -> Log:
        stored = self._folders.find(session_id)
        if not (stored and stored.records):
            raise self.missing(session_id, self._folders.top)
        return stored
