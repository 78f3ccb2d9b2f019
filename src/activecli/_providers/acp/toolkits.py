"""What the toolkits of the ACP agents share, and the toolkit of an agent that has no profile."""

from __future__ import annotations

import re

from activecli.status import McpServer, McpStatus
from activecli.toolkit import Toolkit

MCP_STATUSES: dict[str, McpStatus] = {
    "connected": "connected",
    "disconnected": "failed",
    "failed": "failed",
    "connecting": "pending",
    "disabled": "disabled",
    "blocked": "disabled",
    "needs authentication": "needs-auth",
    "needs client registration": "needs-auth",
    "not initialized": "not-checked",
}


def listed_server(name: str, words: str, target: str, transport: str | None, detail: str, raw: str) -> McpServer:
    known = [status for start, status in MCP_STATUSES.items() if words.lower().startswith(start)]
    status: McpStatus = known[0] if known else "unknown"
    url = target if re.match(r"\w+://", target) else None
    return McpServer(
        name=name,
        status=status,
        detail=detail or (words if status == "unknown" else None),
        transport=transport or (None if url else "stdio"),
        target=target,
        url=url,
        raw=raw,
    )


def checked_servers(servers: list[McpServer], text: str) -> list[McpServer]:
    if not servers and not re.search(r"(?i)no MCP servers", text):
        raise ValueError("it lists no server, and does not say that there is none")
    return servers


class AcpToolkit(Toolkit):
    def version(self) -> None:
        return None  # The agent's command line starts a server, and nothing says what other flags it has.
