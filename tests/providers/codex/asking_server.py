"""A stdio MCP server whose tool `ask` sends its arguments as an elicitation, and returns the reply.

Its tool `give_up` cancels the elicitation and returns, once the file `when` exists.
"""

import json
import os
import sys
import time


def send(**frame):
    print(json.dumps({"jsonrpc": "2.0", **frame}), flush=True)


def serve():
    waiting = None
    for frame in map(json.loads, sys.stdin):
        method, params = frame.get("method"), frame.get("params") or {}
        if method == "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "asking", "version": "1"}}
            send(id=frame["id"], result={"protocolVersion": params["protocolVersion"], **about})
        elif method == "tools/list":
            about = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
            send(id=frame["id"], result={"tools": [{"name": name, **about} for name in ("ask", "give_up")]})
        elif method == "tools/call":
            when, waiting = params["arguments"].pop("when", None), frame["id"]
            send(id="form", method="elicitation/create", params=params["arguments"])
            if when:
                while not os.path.exists(when):
                    time.sleep(0.02)
                send(method="notifications/cancelled", params={"requestId": "form"})
                send(id=waiting, result={"content": [{"type": "text", "text": "gave up"}]})
                waiting = None
        elif method is None and waiting is not None:
            send(id=waiting, result={"content": [{"type": "text", "text": json.dumps(frame.get("result") or frame)}]})
        elif method and "id" in frame:
            send(id=frame["id"], result={})


if __name__ == "__main__":
    serve()
