"""OpenCode's `SessionStore`."""

from __future__ import annotations

import os
import re
import time
from datetime import UTC, datetime

from activecli import _wire
from activecli._providers.acp.opencode.sessions import database, history, portable
from activecli._providers.acp.opencode.sessions.anchors import anchor_of, is_id
from activecli._providers.acp.profile import AcpProfile
from activecli.adapter import Json, PrivateFile, SessionStore, StoreAccess, as_int, as_object, as_objects, as_text
from activecli.sessions import SessionInfo, StoredTurn

PREVIEW = 200
LONGEST_TITLE = 2000
_CLOCKS_DIFFER = 1000  # Milliseconds, and less than two starts of OpenCode take.
_FIRST_TEXT = (
    "SELECT json_extract(part.data, '$.text') FROM part WHERE message_id ="
    " (SELECT id FROM message WHERE session_id = session.id ORDER BY time_created, id LIMIT 1)"
    " AND json_extract(part.data, '$.type') = 'text' AND json_extract(part.data, '$.synthetic') IS NOT 1 ORDER BY id"
)


class OpenCodeStore(SessionStore):
    def __init__(self, access: StoreAccess, profile: AcpProfile) -> None:
        super().__init__(access)
        self._profile = profile

    def sessions(self, limit: int | None) -> list[SessionInfo]:
        rows = database.query(
            self.access,
            "SELECT id, title, time_updated,"
            " CASE WHEN instr(first, 'without you:') THEN first ELSE substr(first, 1, 1000) END AS first"
            f" FROM (SELECT id, title, time_updated, ({_FIRST_TEXT}) AS first FROM session"
            f" WHERE directory IN ({', '.join(map(database.text, self._folder()))})"
            " AND parent_id IS NULL AND time_archived IS NULL"
            " AND EXISTS (SELECT 1 FROM message WHERE session_id = session.id)"
            f" ORDER BY time_updated DESC, id LIMIT {-1 if limit is None else min(limit, 1 << 62):d})"
            " ORDER BY time_updated DESC, id",
        )
        return list(map(_info, rows))

    def read(self, session_id: str) -> list[StoredTurn]:
        return history.turns(self._load(session_id, database.BRIEF).messages, self._profile)

    def rename(self, session_id: str, title: str) -> None:
        checked_title(title)
        change = f"UPDATE session SET title = {database.text(title)} WHERE id = '{database.checked(session_id)}'"
        if not database.query(self.access, f"{change} RETURNING id"):
            raise database.missing(session_id)

    def delete(self, session_id: str) -> None:
        outcome = database.run(self.access, "session", "delete", database.checked(session_id))
        if outcome.status and "Session not found" in outcome.stderr:
            raise database.missing(session_id)
        # OpenCode only logs a failure to remove one.
        if outcome.status or database.query(self.access, f"SELECT id FROM session WHERE id = '{session_id}'"):
            raise outcome.failure(f"delete session {session_id}")

    def export(self, session_id: str) -> Json:
        return portable.exported(self._load(session_id, database.WHOLE))

    def cut(self, exported: Json, anchor: str) -> Json | None:
        messages = as_objects(exported.get("messages"))
        ends = [at for at, message in enumerate(messages, 1) if anchor_of(as_object(message.get("info"))) == anchor]
        return {**exported, "title": "", "messages": messages[: ends[-1]]} if ends else None

    def restore(self, session_id: str, exported: Json) -> str:
        if not is_id(session_id):
            raise ValueError(f"{session_id[:120]!r} is no id of an OpenCode session")
        if exported.get("version") == 2:  # A session of OpenCode 2 does not arrive, and so is retold.
            return portable.new_session_id(time.time_ns() // 1_000_000)
        messages = portable.messages_of(exported)
        there = database.load(self.access, session_id, database.TYPES)
        # An import moves a session of that id, though a command in its own folder may have it open.
        is_here = there is not None and there.folder in self._folder()
        if there and is_here and portable.begins_with(there.messages, messages):
            return session_id
        now = time.time_ns() // 1_000_000
        if any(portable.created(message) > now + _CLOCKS_DIFFER for message in messages):
            return portable.new_session_id(now)  # New turns would be sorted before these. So it does not arrive.
        is_older = there and is_here and not there.has_undone and portable.begins_with(messages, there.messages)
        had = there.messages if there and is_older else []
        target = session_id if there is None or is_older else portable.new_session_id(now)
        title = as_text(exported.get("title"))[:LONGEST_TITLE]
        self._import(portable.for_import(target, title, messages, had, now), is_new=not is_older)
        return target

    def _import(self, content: Json, *, is_new: bool) -> None:
        """OpenCode writes each message as it comes to it. So after a failure, those that it has written are removed."""
        outcome = database.run(self.access, "import", PrivateFile("session.json", _wire.dumps(content)))
        if not outcome.status:
            return
        target, ids = content["info"]["id"], [message["info"]["id"] for message in content["messages"]]
        added = f"message WHERE session_id = '{target}' AND id BETWEEN '{ids[0]}' AND '{ids[-1]}'" if ids else ""
        database.query(self.access, "DELETE FROM " + (f"session WHERE id = '{target}'" if is_new else added))
        if re.search(r"(?m)^\s*at \[", outcome.stderr):  # It names the field that does not fit its schema.
            raise ValueError("OpenCode does not accept one of its messages")
        raise outcome.failure("import the saved session")

    def _load(self, session_id: str, parts: str) -> database.Session:
        session = database.load(self.access, session_id, parts)
        if session is None:
            raise database.missing(session_id)
        return session

    def _folder(self) -> tuple[str, str]:
        """The ways in which OpenCode may spell the working directory."""
        real = self.access.files.realpath(self.access.working_dir)
        return real, real.replace(os.sep, "/")


def checked_title(title: str) -> str:
    if len(title) > LONGEST_TITLE:
        raise ValueError(f"the title must have at most {LONGEST_TITLE:,} characters")
    return title


def _info(row: Json) -> SessionInfo:
    missed, message = history.unfolded(as_text(row.get("first")))
    title = as_text(row.get("title"))
    return SessionInfo(
        id=as_text(row.get("id")),
        provider="opencode",
        title=None if re.fullmatch(r"(New session - \d{4}-[\d:.TZ-]+)?", title) else title,
        preview=(missed[0].message if missed else message)[:PREVIEW],
        modified=datetime.fromtimestamp((as_int(row.get("time_updated")) or 0) / 1000, UTC),
    )
