"""The `SessionStore` of OpenCode 2. Each call starts a private server, as its `session` command would a shared one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from activecli import _wire
from activecli._fetch import Fetched
from activecli._providers import told
from activecli._providers.acp.opencode.sessions import database
from activecli._providers.acp.opencode.sessions.anchors import is_id
from activecli._providers.acp.opencode.sessions.store import LONGEST_TITLE, PREVIEW, checked_title
from activecli._providers.acp.opencode.v2 import frames, portable
from activecli._providers.acp.opencode.v2.launch import SERVE, Password, port_of
from activecli._providers.acp.opencode.v2.server import complaint, data
from activecli.adapter import TOOL_SERVER, Json, Launch, SessionStore, as_int, as_object, as_objects, as_text
from activecli.errors import CliExitedError
from activecli.results import ToolCall
from activecli.sessions import SessionInfo, StoredTurn

if TYPE_CHECKING:
    from activecli._store import Peer

_PAGE = 100


class _Server:
    def __init__(self, peer: Peer) -> None:
        self._peer, self._password = peer, Password()
        peer.send(self._password.frame)
        port = None
        while port is None:
            port = port_of(_wire.loads(peer.read_line()))
        self._port = port

    def fetch(self, method: str, path: str, **more: Any) -> Fetched:
        return self._peer.fetch(
            self._port, f"/api{path}", method=method, authorization=self._password.authorization, **more
        )

    def checked(self, got: Fetched) -> Fetched:
        if got.problem:
            message = f"OpenCode could not use its stored sessions: {complaint(got)}"
            raise CliExitedError(message, provider="opencode", stderr=self._peer.stderr)
        return got

    def about(self, session_id: str, method: str, path: str = "/session/{}", **more: Any) -> Any:
        got = self.fetch(method, path.format(database.checked(session_id)), **more)
        if got.status == 404:
            raise database.missing(session_id)
        return data(self.checked(got))

    def export(self, session_id: str) -> Json:
        return as_object(self.about(session_id, "GET", "/experimental/session/{}/export"))


class OpenCode2Store(SessionStore):
    @contextmanager
    def _server(self) -> Iterator[_Server]:
        with self.access.start(Launch([*SERVE])) as peer:
            yield _Server(peer)

    @property
    def _folder(self) -> str:
        return self.access.files.realpath(self.access.working_dir)

    def sessions(self, limit: int | None) -> list[SessionInfo]:
        found: list[SessionInfo] = []
        query = {"directory": self._folder, "parentID": "null", "order": "desc", "limit": str(_PAGE)}
        with self._server() as server:
            while query and len(found) != limit:
                page = as_object(server.checked(server.fetch("GET", "/session", query=query)).body)
                for info in as_objects(page.get("data")):
                    if len(found) != limit and (session := _info(server, info)):
                        found.append(session)
                cursor = as_text(as_object(page.get("cursor")).get("next")) if page.get("data") else ""
                query = {"cursor": cursor, "limit": str(_PAGE)} if cursor else {}
        return found

    def read(self, session_id: str) -> list[StoredTurn]:
        database.checked(session_id)
        with self._server() as server:
            exported = server.export(session_id)
        folder = as_text(as_object(as_object(exported.get("info")).get("location")).get("directory"))
        return _turns(portable.standing(exported), folder)

    def rename(self, session_id: str, title: str) -> None:
        body = {"title": checked_title(title)}
        with self._server() as server:
            server.about(session_id, "PATCH", body=body)

    def delete(self, session_id: str) -> None:
        with self._server() as server:
            server.about(session_id, "DELETE")

    def export(self, session_id: str) -> Json:
        with self._server() as server:
            exported = server.export(session_id)
        title = as_text(as_object(exported.get("info")).get("title"))
        return {"version": portable.VERSION, "title": title, "messages": portable.cleaned(portable.standing(exported))}

    def cut(self, exported: Json, anchor: str) -> Json | None:
        messages = portable.cut(as_objects(exported.get("messages")), anchor)
        return None if messages is None else {**exported, "title": "", "messages": messages}

    def restore(self, session_id: str, exported: Json) -> str:
        if not is_id(session_id):
            raise ValueError(f"{session_id[:120]!r} is no id of an OpenCode session")
        if exported.get("version") == 1:
            return portable.new_session_id()  # A session of OpenCode 1 does not arrive, and so is retold.
        messages, target = portable.messages_of(exported), session_id
        with self._server() as server:
            if server.fetch("GET", f"/session/{session_id}").status != 404:
                there = server.export(session_id)
                is_here = as_object(as_object(there.get("info")).get("location")).get("directory") == self._folder
                if is_here and portable.begins_with(portable.cleaned(portable.standing(there)), messages):
                    return session_id
                target = portable.new_session_id()
            body = portable.for_import(target, as_text(exported.get("title"))[:LONGEST_TITLE], messages, self._folder)
            got = server.fetch("POST", "/experimental/session/import", body=body)
            if got.status == 400:
                raise ValueError("OpenCode does not accept one of its messages")
            server.checked(got)
        return target


def _info(server: _Server, info: Json) -> SessionInfo | None:
    """`None` for a session with no turn."""
    session_id, query = as_text(info.get("id")), {"type": "user", "order": "asc", "limit": "1"}
    first = as_objects(data(server.fetch("GET", f"/session/{session_id}/message", query=query)))
    if not first or as_object(info.get("time")).get("archived"):
        return None
    missed, message = told.unfolded(as_text(first[0].get("text")))
    return SessionInfo(
        id=session_id,
        provider="opencode",
        title=as_text(info.get("title")) or None,
        preview=(missed[0].message if missed else message)[:PREVIEW],
        modified=datetime.fromtimestamp((as_int(as_object(info.get("time")).get("updated")) or 0) / 1000, UTC),
    )


def _turns(messages: list[Json], folder: str) -> list[StoredTurn]:
    groups: list[list[Json]] = []
    for message in messages:
        if message.get("type") == "user":
            groups.append([])
        if groups:
            groups[-1].append(message)
    found: list[StoredTurn] = []
    for prompt, *rest in groups:
        missed, asked = told.unfolded(as_text(prompt.get("text")))
        found += missed
        if asked or rest or not missed:
            replies = [message for message in rest if message.get("type") == "assistant"]
            parts = [part for reply in replies for part in as_objects(reply.get("content"))]
            calls = [_call(part, folder) for part in parts if part.get("type") == "tool"]
            anchors = tuple(filter(None, map(frames.anchor_of, rest)))
            answer = _answer(replies[-1]) if replies else ""
            found.append(StoredTurn(message=asked, text=answer, tool_calls=calls, _anchors=anchors))
    return found


def _answer(reply: Json) -> str:
    texts: list[str] = []
    for part in as_objects(reply.get("content")):
        if part.get("type") == "tool" and not part.get("executed"):
            return ""
        if part.get("type") == "tool":
            texts.clear()
        elif part.get("type") == "text" and not frames.is_commentary(part):
            texts.append(as_text(part.get("text")))
    return "" if frames.breaks_off(as_object(reply.get("error"))) else "".join(texts)


def _call(part: Json, folder: str) -> ToolCall:
    tool, state = as_text(part.get("name")), as_object(part.get("state"))
    text, failed = frames.outcome(state)
    return ToolCall(
        id=as_text(part.get("id")),
        output=text[:4000] if state.get("status") in ("completed", "error") else None,
        is_error=failed,
        **frames.call_fields(tool, as_object(state.get("input")), folder, [tool.removeprefix(f"{TOOL_SERVER}_")]),
    )
