"""The command's Python tools, run for an adapter and served as an MCP server. Like an adapter, it does no I/O."""

from __future__ import annotations

import logging
import traceback
from collections.abc import Callable
from functools import partial

from activecli._typed import tools
from activecli._typed.shapes import Mismatch
from activecli.adapter import TOOL_SERVER, Adapter, Invoke, Json, Withdrawn, as_object, as_text

_log = logging.getLogger("activecli")


def call_tool(adapter: Adapter, name: str, arguments: object, then: Callable[[list[Json], bool], object]) -> str:
    """Have a tool run, and `then` called with its content and whether it failed. Returns the invocation's id."""

    def fail(text: str) -> None:
        then([{"type": "text", "text": text}], True)

    def done(value: object, error: BaseException | None) -> None:
        if error is None:
            try:
                content = tools.content(value)
            except Exception as raised:
                error = raised
            else:
                then(content, False)
                return
        if not isinstance(error, InterruptedError):
            _log.warning("the tool %s failed", name, exc_info=error)
        fail("".join(traceback.format_exception_only(error)).strip())

    invocation = adapter.new_id()
    adapter.note_tool_call(name, as_object(arguments))
    try:
        if name not in adapter.setup.tools:
            raise Mismatch(f"There is no tool `{name}`")
        adapter.output.append(Invoke(invocation, adapter.setup.tools[name].bind(as_object(arguments)), done))
    except Exception as error:  # a validator of the user's may raise anything
        _log.warning("the model gave the tool %s wrong arguments, at %s", name, getattr(error, "path", "$"))
        fail(f"Wrong arguments: {error}.")
    return invocation


class ToolServer:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._running: dict[str, str] = {}

    def handle(self, message: Json, reply: Callable[[Json], object]) -> bool:
        """Take one message. If it is a request, `reply` is called now or later, and the result is true."""
        method, params, number = message.get("method"), as_object(message.get("params")), message.get("id")
        if method == "notifications/cancelled" and (running := self._running.get(repr(params.get("requestId")))):
            self._adapter.output.append(Withdrawn(running))
        if method == "activecli/server":
            self._adapter.note_server(as_text(params.get("name")), as_text(params.get("failure")) or None)
        if number is None or method is None:
            return False
        answer: Json = {"jsonrpc": "2.0", "id": number}
        if method == "tools/call":
            finish = partial(self._finish, answer, reply)
            self._running[repr(number)] = ""
            running = call_tool(self._adapter, as_text(params.get("name")), params.get("arguments"), finish)
            if repr(number) in self._running:
                self._running[repr(number)] = running
        elif (result := self._result(method, params)) is not None:
            reply({**answer, "result": result})
        else:
            reply({**answer, "error": {"code": -32601, "message": f"Method not found: {method}"}})
        return True

    def _finish(self, answer: Json, reply: Callable[[Json], object], content: list[Json], failed: bool) -> None:
        self._running.pop(repr(answer["id"]), None)
        reply({**answer, "result": {"content": content, "isError": failed}})

    def _result(self, method: object, params: Json) -> Json | None:
        if method == "initialize":
            about = {"serverInfo": {"name": TOOL_SERVER, "version": "1"}, "capabilities": {"tools": {}}}
            return {"protocolVersion": params.get("protocolVersion"), **about}
        if method == "tools/list":
            self._adapter.note_tools_listed()
            return {"tools": definitions(self._adapter)}
        return {} if method == "ping" else None


def definitions(adapter: Adapter) -> list[Json]:
    listed = adapter.setup.tools.values()
    return [{"name": tool.name, "description": tool.description, "inputSchema": tool.schema} for tool in listed]
