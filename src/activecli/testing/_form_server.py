"""A stdio MCP server with one tool, `ask`, which asks the user for a form and returns the reply. It runs alone."""

import json
import sys
from typing import Any

_TOOL = {
    "name": "ask",
    "description": "Ask the user to fill in a form.",
    "inputSchema": {"type": "object", "properties": {"message": {"type": "string"}, "schema": {"type": "object"}}},
    "annotations": {"readOnlyHint": True},
}


def _send(**frame: Any) -> None:
    print(json.dumps({"jsonrpc": "2.0", **frame}), flush=True)


def _serve() -> None:
    calls: dict[str, Any] = {}  # The id of each call that waits, by the id of its form.
    for line in sys.stdin.buffer:
        frame = json.loads(line)
        method, params = frame.get("method"), frame.get("params") or {}
        if "id" not in frame:
            continue
        if method is None:
            reply = json.dumps(frame.get("result") or frame.get("error"))
            _send(id=calls.pop(frame["id"]), result={"content": [{"type": "text", "text": reply}]})
        elif method == "initialize":
            about = {"serverInfo": {"name": "forms", "version": "1"}, "capabilities": {"tools": {}}}
            _send(id=frame["id"], result={"protocolVersion": params["protocolVersion"], **about})
        elif method == "tools/list":
            _send(id=frame["id"], result={"tools": [_TOOL]})
        elif method == "tools/call":
            form_id, given = f"form-{frame['id']}", params["arguments"]
            calls[form_id] = frame["id"]
            form = {"message": given["message"], "requestedSchema": given["schema"]}
            _send(id=form_id, method="elicitation/create", params=form)
        elif method == "ping":
            _send(id=frame["id"], result={})
        else:
            _send(id=frame["id"], error={"code": -32601, "message": f"{method} is not offered"})


if __name__ == "__main__":
    _serve()
