"""How a thread's MCP servers stand."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from activecli._providers.jsonrpc import JsonRpcAdapter, Reply
from activecli._wire import as_texts
from activecli.adapter import Json, as_object, as_objects, as_text
from activecli.errors import ActiveCliError, UnsupportedError
from activecli.status import McpServer, McpStatus

_STATUSES: dict[str, McpStatus] = {
    "notStarted": "pending",
    "starting": "pending",
    "ready": "connected",
    "connected": "connected",
    "authenticationRequired": "needs-auth",
    "failed": "failed",
    "cancelled": "failed",
    "disabled": "disabled",
}

Listener = Callable[[list[McpServer] | ActiveCliError], object]


class Servers:
    """Only Codex's list shows that a server has died. But it is held back while any server is starting, and then the
    notifications stand in for it.
    """

    def __init__(self) -> None:
        self._known: dict[str, McpServer] = {}
        self._starting: set[str] = set()
        self._waiting: list[Listener] = []
        self._asked = False

    def configure(self, servers: Json) -> None:
        for name, server in servers.items():
            described, known = _described(name, as_object(server)), self._known.get(name)
            self._known[name] = replace(described, status=known.status, detail=known.detail) if known else described

    def on_status(self, params: Json) -> None:
        needs_login = params.get("failureReason") == "reauthenticationRequired"
        status = "authenticationRequired" if needs_login else as_text(params.get("status"))
        self._note(name := as_text(params.get("name")), status, as_text(params.get("error")))
        self._starting.discard(name)
        if status == "starting":
            self._starting.add(name)
            self._tell()

    def ask(self, adapter: JsonRpcAdapter, then: Listener) -> None:
        self._waiting.append(then)
        if self._starting:
            self._tell()
        elif not self._asked:
            self._ask_for_page(adapter, None)

    def _ask_for_page(self, adapter: JsonRpcAdapter, cursor: object) -> None:
        self._asked = True
        params = {"threadId": adapter.session_id, "detail": "toolsAndAuthOnly", "cursor": cursor}
        adapter.request("mcpServerStatus/list", params, partial(self._on_page, adapter))

    def _on_page(self, adapter: JsonRpcAdapter, reply: Reply) -> None:
        self._asked = False
        for entry in as_objects(reply.result.get("data")):
            if status := as_text(entry.get("runtimeStatus")):
                self._note(as_text(entry.get("name")), status, as_text(entry.get("toolsError")))
        if cursor := reply.result.get("nextCursor"):
            self._ask_for_page(adapter, cursor)
        elif reply.error:
            self._tell(UnsupportedError(f"Codex refused to list its MCP servers: {reply.error.message}"))
        else:
            self._tell()

    def _note(self, name: str, word: str, error: str) -> None:
        known, status = self._known.get(name) or McpServer(name=name), _STATUSES.get(word, "unknown")
        detail = word if status == "unknown" else None
        if status in ("failed", "needs-auth"):
            lost = "The connection to the server was lost." if known.status == "connected" else None
            detail = (known.detail if known.status == status else None) or error or lost
        self._known[name] = replace(known, status=status, detail=detail)

    def _tell(self, error: ActiveCliError | None = None) -> None:
        waiting, self._waiting = self._waiting, []
        for then in waiting:
            then(error or [self._known[name] for name in sorted(self._known)])


def _described(name: str, server: Json) -> McpServer:
    command, args, url = as_text(server.get("command")), tuple(as_texts(server.get("args"))), as_text(server.get("url"))
    return McpServer(
        name=name,
        status="disabled" if server.get("enabled") is False else "pending",
        transport="http" if url else "stdio",
        target=url or " ".join((command, *args)),
        command=command or None,
        args=args,
        url=url or None,
    )
