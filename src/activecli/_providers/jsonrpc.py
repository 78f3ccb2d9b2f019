"""JSON-RPC over lines: the framing that Codex and the ACP agents share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeAlias

import msgspec

from activecli.adapter import Adapter, Json, Line, Setup, as_int, as_object, as_text

METHOD_NOT_FOUND = -32601

RpcId: TypeAlias = int | str


class RpcError(msgspec.Struct, frozen=True):
    """The `error` of a reply."""

    code: int
    message: str
    data: Any = None


class Reply(msgspec.Struct, frozen=True):
    """The CLI's reply to a request. `result` is empty if there is an `error`."""

    result: Json
    error: RpcError | None
    line: Line


class JsonRpcAdapter(Adapter):
    """Sorts frames into replies, notifications and requests, and leaves no request without an answer."""

    versioned: ClassVar[bool] = True
    """Whether frames carry `"jsonrpc": "2.0"`."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._last_id = 0
        self._awaited: dict[RpcId, Callable[[Reply], object] | None] = {}

    @abstractmethod
    def on_notification(self, method: str, params: Json, line: Line) -> bool:
        """Take a notification. Return `False` if it is not recognised."""

    @abstractmethod
    def on_request(self, rpc_id: RpcId, method: str, params: Json, line: Line) -> bool:
        """Take a request, and `reply()` now or later. If this returns `False`, the CLI gets an error."""

    def request(self, method: str, params: Mapping[str, Any], then: Callable[[Reply], object] | None = None) -> int:
        """Send a request, and have `then` called with its reply. Returns the request's id."""
        self._last_id += 1
        self._awaited[self._last_id] = then
        self._send({"id": self._last_id, "method": method, "params": params})
        return self._last_id

    def notify(self, method: str, params: Mapping[str, Any] | None = None) -> None:
        self._send({"method": method} if params is None else {"method": method, "params": params})

    def reply(self, rpc_id: RpcId, result: Mapping[str, Any]) -> None:
        self._send({"id": rpc_id, "result": result})

    def refuse(self, rpc_id: RpcId, message: str, code: int = METHOD_NOT_FOUND) -> None:
        self._send({"id": rpc_id, "error": {"code": code, "message": message}})

    def handle(self, frame: Json, line: Line) -> bool:
        # Each side numbers its own requests, so only `method` tells a request from a reply.
        method, rpc_id = frame.get("method"), frame.get("id")
        if not isinstance(method, str):
            return isinstance(rpc_id, int | str) and self._take_reply(rpc_id, frame, line)
        params = as_object(frame.get("params"))
        if rpc_id is None:
            return self.on_notification(method, params, line)
        if self.on_request(rpc_id, method, params, line):
            return True
        self.refuse(rpc_id, f"Method not found: {method}")
        return False

    def _take_reply(self, rpc_id: RpcId, frame: Json, line: Line) -> bool:
        if rpc_id not in self._awaited:
            return False
        error = None
        if (found := frame.get("error")) is not None:
            fields = as_object(found)
            message = as_text(fields.get("message")) or str(found)
            error = RpcError(as_int(fields.get("code")) or 0, message, fields.get("data"))
        if then := self._awaited.pop(rpc_id):
            then(Reply(as_object(frame.get("result")), error, line))
        return True

    def _send(self, frame: Json) -> None:
        self.send({"jsonrpc": "2.0", **frame} if self.versioned else frame)
