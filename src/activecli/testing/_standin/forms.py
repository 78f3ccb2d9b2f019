"""MCP servers. The stand-in starts none: it plays the script's own server of forms, and reports the rest as failed."""

from __future__ import annotations

import json

from .host import Host, Json
from .session import Session
from .tools import read_file

_PROGRAM = "_form_server.py"


def servers(session: Session) -> list[Json]:
    """Each configured server, as `mcp_status` lists it."""
    texts = (text if text.startswith("{") else read_file(text) for text in session.flags.get("--mcp-config", ()))
    configs = {name: config for text in texts for name, config in json.loads(text)["mcpServers"].items()}
    return [{"name": name, "config": config, **_status(config)} for name, config in configs.items()]


def tools(session: Session) -> dict[str, str]:
    """The server of each tool that asks for a form."""
    return {f"mcp__{one['name']}__ask": one["name"] for one in servers(session) if one["status"] == "connected"}


def ask(host: Host, server: str, arguments: Json) -> str:
    form = {"message": arguments.get("message"), "requested_schema": arguments.get("schema")}
    return json.dumps(host.ask("elicitation", mcp_server_name=server, mode="form", **form) or {"action": "cancel"})


def _status(config: Json) -> Json:
    if any(argument.endswith(_PROGRAM) for argument in config.get("args", ())):
        return {"status": "connected"}
    return {"status": "failed", "error": "The stand-in starts no MCP servers."}
