"""The layer of the adapter in which the CLI calls this program: Python tools, and hooks."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from functools import partial

from activecli import _wire
from activecli._providers.claude import frames
from activecli._providers.claude.content import ContentLayer
from activecli._providers.claude.hooks import Hook
from activecli.adapter import Invoke, Json, Setup, as_object

_log = logging.getLogger("activecli")


def hook_entry(hook: str, matcher: str | None = None, timeout: float | None = None, *, blocks: bool = False) -> Json:
    """The declaration of a hook for the CLI. Without `blocks`, a hook that fails lets the tool run."""
    fields = {"matcher": matcher, "timeout": timeout, "onFailure": "block" if blocks else None}
    return {"hookCallbackIds": [hook], **{name: value for name, value in fields.items() if value}}


class CallbackLayer(ContentLayer):
    def __init__(self, setup: Setup, hooks: Mapping[str, tuple[Hook, ...]]) -> None:
        super().__init__(setup)
        self.hooks = hooks
        self._callbacks: dict[str, tuple[str, Hook]] = {}
        self._server = None
        if setup.tools:
            from activecli._providers.mcp import ToolServer

            self._server = ToolServer(self)

    def respond(self, request_id: str, body: Json) -> None:
        response = {"subtype": "success", "request_id": request_id, "response": body}
        self.send({"type": "control_response", "response": response})

    def declare_hooks(self) -> dict[str, list[Json]]:
        declared: dict[str, list[Json]] = {}
        for event, hooks in self.hooks.items():
            for hook in hooks:
                self._callbacks[callback_id := self.new_id()] = event, hook
                entry = hook_entry(callback_id, hook.matcher, hook.timeout, blocks=event == "PreToolUse")
                declared.setdefault(event, []).append(entry)
        return declared

    def on_callback(self, request_id: str, request: Json) -> bool:
        if request.get("subtype") == "mcp_message" and self._server is not None:

            def reply(message: Json) -> None:
                self.respond(request_id, {"mcp_response": message})

            if not self._server.handle(as_object(request.get("message")), reply):
                reply({"jsonrpc": "2.0", "result": {}})
            return True
        if request.get("subtype") == "hook_callback" and request.get("callback_id") in self._callbacks:
            event, hook = self._callbacks[request["callback_id"]]
            call = partial(hook.callback, as_object(request.get("input")))
            self.output.append(Invoke(request_id, call, partial(self._on_hook_done, request_id, event)))
            return True
        return False

    def _on_hook_done(self, request_id: str, event: str, value: object, error: BaseException | None) -> None:
        if error is None:
            try:
                if not isinstance(value, Mapping | None):
                    raise TypeError(f"a hook returns a dict or None, not a {type(value).__name__}")
                self.respond(request_id, _wire.loads(_wire.dumps(value or {})))
                self.signs.stop_reason = frames.stop_reason(dict(value or {})) or self.signs.stop_reason
                return
            except TypeError as raised:
                error = raised
        if not isinstance(error, InterruptedError):
            _log.error("a %s hook failed", event, exc_info=error)
        self.respond(request_id, Hook.deny("A check of this call failed.") if event == "PreToolUse" else {})
