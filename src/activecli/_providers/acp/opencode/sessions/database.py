"""Queries through `opencode db`, which loads no project, no plugin and no model, and so is its quickest way in."""

from __future__ import annotations

from typing import NamedTuple

from activecli import _wire
from activecli._providers.acp.opencode.sessions.anchors import is_id
from activecli.adapter import Json, Launch, PrivateFile, StoreAccess, as_object, as_objects, as_text
from activecli.errors import CliExitedError, ResumeError
from activecli.toolkit import find_json, plain

WHOLE = "data"
BRIEF = (
    "CASE json_extract(data, '$.type') WHEN 'tool' THEN json_replace(json_remove(data, '$.state.attachments'),"
    " '$.state.output', substr(json_extract(data, '$.state.output'), 1, 4000),"
    " '$.state.metadata', json_object('exit', json_extract(data, '$.state.metadata.exit'),"
    " 'text', substr(json_extract(data, '$.state.metadata.display.text'), 1, 4000),"
    " 'entries', json_extract(data, '$.state.metadata.display.entries')))"
    " WHEN 'reasoning' THEN '{}' ELSE json_remove(data, '$.url', '$.source') END"
)
TYPES = "json_object('type', json_extract(data, '$.type'))"
"""How much of each part is read: all, what a `StoredTurn` needs, or only its type."""


class Message(NamedTuple):
    id: str
    info: Json
    parts: list[Json]


class Session(NamedTuple):
    title: str
    folder: str
    messages: list[Message]
    has_undone: bool
    """Whether it has messages after those, which the user has undone. OpenCode keeps them until the next prompt."""


class Outcome(NamedTuple):
    status: int
    stdout: bytes
    stderr: str

    def failure(self, what: str) -> CliExitedError:
        message = f"OpenCode could not {what} (exit status {self.status})."
        # OpenCode quotes the whole of a configuration file that it cannot parse, keys and all.
        return CliExitedError(message, provider="opencode", stderr=self.stderr.partition("--- JSONC Input ---")[0])


def run(access: StoreAccess, *args: str | PrivateFile) -> Outcome:
    # After `--`, the provider's own arguments, which are those of `opencode acp`, are passed over.
    with access.start(Launch([*args, "--"], {"OPENCODE_PURE": "1"})) as peer:
        status, stdout = peer.finish()
        return Outcome(status, stdout, plain(peer.stderr))


def query(access: StoreAccess, statement: str) -> list[Json]:
    outcome = run(access, "db", statement, "--format", "json")
    if outcome.status:
        raise outcome.failure("open its stored sessions")
    rows = _wire.loads(outcome.stdout)
    try:
        return as_objects(rows if isinstance(rows, list) else find_json(outcome.stdout.decode(errors="replace"), list))
    except ValueError:
        raise outcome.failure("print its stored sessions as JSON") from None


def text(value: str) -> str:
    """Any text, as an expression."""
    return f"CAST(x'{value.encode(errors='replace').hex()}' AS TEXT)"


def checked(session_id: str) -> str:
    if not is_id(session_id):
        raise missing(session_id)
    return session_id


def missing(session_id: str) -> ResumeError:
    message = f"OpenCode has no session {session_id[:120]!r}. Client.sessions() lists those of a folder."
    return ResumeError(message, provider="opencode", session_id=session_id)


def load(access: StoreAccess, session_id: str, parts: str) -> Session | None:
    """One statement reads it all, so a process that writes meanwhile cannot tear it."""
    key = f"'{checked(session_id)}'"
    rows = query(
        access,
        "SELECT 0 AS level, 0 AS time, id, NULL AS owner,"
        f" json_object('title', title, 'folder', directory, 'revert', json(revert)) AS data"
        f" FROM session WHERE id = {key}"
        f" UNION ALL SELECT 1, time_created, id, NULL, json_remove(data, '$.summary.diffs') FROM message"
        f" WHERE session_id = {key}"
        f" UNION ALL SELECT 2, 0, id, message_id, {parts} FROM part WHERE session_id = {key} ORDER BY 1, 2, 3",
    )
    if not rows or rows[0].get("level") != 0:
        return None
    about, messages = _data(rows[0]), dict[str, Message]()
    for row in rows[1:]:
        if row.get("level") == 1:
            messages[as_text(row.get("id"))] = Message(as_text(row.get("id")), _data(row), [])
        elif owner := messages.get(as_text(row.get("owner"))):
            owner.parts.append(_data(row))
    undone = as_text(as_object(about.get("revert")).get("messageID"))
    standing = list(messages.values())[: list(messages).index(undone) if undone in messages else None]
    return Session(as_text(about.get("title")), as_text(about.get("folder")), standing, len(standing) < len(messages))


def _data(row: Json) -> Json:
    return as_object(_wire.loads(as_text(row.get("data")).encode(errors="replace")))
