"""Codex's stored threads. Their history is read from their files, and all else is asked of an `app-server`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from activecli import _wire
from activecli._providers.codex import frames, history
from activecli._providers.codex.project import Project
from activecli._providers.codex.rollouts import Rollouts, is_id, payload
from activecli._store import Peer
from activecli.adapter import (
    Json,
    Launch,
    SessionStore,
    Setup,
    StoreAccess,
    as_int,
    as_object,
    as_objects,
    as_text,
)
from activecli.errors import ActiveCliError, ResumeError, SessionBusyError, UnsupportedError
from activecli.sessions import SessionInfo, StoredTurn

_PREVIEW = 200
_MISSING = "no rollout found", "not found", "not loaded"


class _Server:
    """Calls that load no thread, and so start no MCP server and no hook."""

    def __init__(self, peer: Peer) -> None:
        self._peer, self._last_id = peer, 0
        self.call("initialize", **frames.HELLO)
        peer.send({"method": "initialized"})

    def call(self, method: str, **params: object) -> Json:
        self._last_id += 1
        self._peer.send({"id": self._last_id, "method": method, "params": params})
        frame: Json = {}
        while "method" in frame or frame.get("id") != self._last_id:
            frame = as_object(_wire.loads(self._peer.read_line()))
        if "error" in frame:
            raise _refusal(method, params.get("threadId"), as_text(as_object(frame["error"]).get("message")))
        return as_object(frame.get("result"))

    def pages(self, method: str, **params: object) -> Iterator[Json]:
        cursors = [None]
        while cursors.count(cursors[-1]) == 1:
            page = self.call(method, **params, cursor=cursors[-1])
            yield from as_objects(page.get("data"))
            cursors.append(page.get("nextCursor"))


def _refusal(method: str, thread: object, words: str) -> ActiveCliError:
    if "active writer" in words:
        return SessionBusyError(f"Session {thread} is open in another program. Close that first.", provider="codex")
    if "forked history" in words:
        advice = "Codex keeps their earlier turns in its file. Delete the forks first."
        return UnsupportedError(f"Session {thread} cannot be deleted while it has forks: {advice}", provider="codex")
    if thread and any(sign in words for sign in _MISSING):
        return _unknown(str(thread))
    return UnsupportedError(f"Codex refused {method}: {words}", provider="codex")


def _unknown(thread: str) -> ResumeError:
    return ResumeError(f"Codex has no session {thread[:100]!r}. Check the id and CODEX_HOME.", provider="codex")


class CodexStore(SessionStore):
    def __init__(self, access: StoreAccess, config: Json) -> None:
        super().__init__(access)
        self._setup = Setup(working_dir=access.working_dir, machine=access.files)
        self._config = config
        self._rollouts = Rollouts(self._setup, Project(self._setup, access.environ, config).home)

    def sessions(self, limit: int | None) -> list[SessionInfo]:
        folders = [self.access.working_dir, self.access.files.realpath(self.access.working_dir)]
        # Left out, these two would hide the threads of `codex exec` and those of other model providers.
        kinds = {"modelProviders": [], "sourceKinds": ["cli", "vscode", "exec", "appServer"]}
        found: dict[str, SessionInfo] = {}
        with self._server() as server:
            for thread in server.pages("thread/list", cwd=folders, sortKey="updated_at", limit=100, **kinds):
                if len(found) == limit:
                    break
                info = SessionInfo(
                    id=as_text(thread.get("id")),
                    provider="codex",
                    title=as_text(thread.get("name")) or None,
                    preview=history.message_in(as_text(thread.get("preview")))[:_PREVIEW],
                    modified=datetime.fromtimestamp(as_int(thread.get("updatedAt")) or 0, UTC),
                )
                found.setdefault(info.id, info)  # One that was rewound is listed for each of its files.
        return list(found.values())

    def read(self, session_id: str) -> list[StoredTurn]:
        with suppress(OSError):
            records = self._rollouts.records(self._path(session_id))
            if payload(next(records), "session_meta").get("history_mode") == "paginated":
                return history.stored_turns(history.listed(records), self._setup)
        with self._server() as server:  # The file is compressed, or in the older form that has no items.
            order = {"itemsView": "full", "sortDirection": "asc"}
            return history.stored_turns(server.pages("thread/turns/list", threadId=session_id, **order), self._setup)

    def rename(self, session_id: str, title: str) -> None:
        self._path(session_id)
        with self._server() as server:
            server.call("thread/name/set", threadId=session_id, name=title)

    def delete(self, session_id: str) -> None:
        self._path(session_id)
        with self._server() as server:
            server.call("thread/delete", threadId=session_id)

    def export(self, session_id: str) -> Json:
        from activecli._providers.codex.portable import exported

        try:
            return exported(self._rollouts.records(self._path(session_id)))
        except OSError as error:
            raise ResumeError(f"Session {session_id} cannot be read: {error}", provider="codex") from None

    def cut(self, exported: Json, anchor: str) -> Json | None:
        records = as_objects(exported.get("records"))
        for at, record in enumerate(records, 1):
            event = payload(record, "event_msg")
            if event.get("type") in ("task_complete", "turn_aborted") and event.get("turn_id") == anchor:
                return {**exported, "records": records[:at]}
        return None

    def restore(self, session_id: str, exported: Json) -> str:
        from activecli._providers.codex.portable import Restorer, checked

        if not is_id(session_id):
            raise ValueError("its id is not one of Codex's")
        value, access = checked(exported), self.access
        # Codex resumes a thread only with the model provider that its file names.
        named = as_text(self._config.get("model_provider"))
        if not named:
            with self._server() as server:
                read = server.call("config/read", cwd=access.files.realpath(access.working_dir))
            named = as_text(as_object(read.get("config")).get("model_provider")) or "openai"
        try:
            return Restorer(access, self._rollouts, named).restore(session_id, value)
        except OSError as error:
            raise ResumeError(f"Session {session_id} cannot be restored: {error}", provider="codex") from None

    def _path(self, session_id: str) -> str:
        if path := self._rollouts.latest(session_id):
            return path
        raise _unknown(session_id)

    @contextmanager
    def _server(self) -> Iterator[_Server]:
        with self.access.start(Launch(["app-server"])) as peer:
            yield _Server(peer)
