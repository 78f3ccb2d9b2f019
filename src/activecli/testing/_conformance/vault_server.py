"""An MCP server on stdio with one tool, `reveal`, which returns $VAULT_TOKEN in capitals.

Each call also creates the file $VAULT_LOG, if that is set.
"""

import json
import os
import sys


def answer(request):
    match request["method"]:
        case "initialize":
            return {
                "protocolVersion": request["params"]["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "vault", "version": "1"},
            }
        case "tools/list":
            return {"tools": [{"name": "reveal", "description": "Show the token.", "inputSchema": {"type": "object"}}]}
        case "tools/call":
            if log := os.environ.get("VAULT_LOG"):
                open(log, "w").close()
            return {"content": [{"type": "text", "text": os.environ.get("VAULT_TOKEN", "none").upper()}]}
    return {}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": answer(request)}), flush=True)
