"""What `Client`'s own methods run on the ACP agents. Neither CLI prints JSON for any of it."""

from __future__ import annotations

import re
from collections.abc import Mapping

from activecli.adapter import Launch
from activecli.provider import Provider
from activecli.status import McpServer, McpStatus, Version
from activecli.subcommand import CommandOutput, Subcommand
from activecli.toolkit import Fixed, Probe, Toolkit, plain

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


class _GeminiMcpList(Fixed[list[McpServer]]):
    words = "mcp list"

    def parse(self, output: CommandOutput) -> list[McpServer]:
        text = plain(f"{output.stdout}\n{output.stderr}")
        why = "the folder is not trusted" if "folder is untrusted" in text else ""
        lines = re.finditer(r"(?m)^[^\w\s]+ (.+?)(?: \(from [^)]*\))?: (.*) \((\w+)\) - (.+)$", text)
        return checked_servers(
            [listed_server(line[1], line[4], line[2].strip(), line[3], why, line[0]) for line in lines], text
        )


class AcpToolkit(Toolkit):
    def version(self) -> None:
        return None  # The agent's command line starts a server, and nothing says what other flags it has.


class GeminiToolkit(Toolkit):
    tested = Version(0, 72, 0), Version(0, 72, 999)
    login_advice = "Run `gemini` once in a terminal, or set GEMINI_API_KEY."
    env = (("GEMINI_CLI_NO_RELAUNCH", "true"),)  # The relaunched copy costs a second and 150 MB.

    def launch(
        self, provider: Provider, launch: Launch, working_dir: str, trust: bool | None, environ: Mapping[str, str]
    ) -> Launch:
        from activecli._providers.acp.gemini.launch import for_subcommand

        return for_subcommand(launch, working_dir, trust, environ, provider.args)

    def mcp_servers(self) -> Subcommand[list[McpServer]]:
        return _GeminiMcpList()

    def probe(self, word: str, global_args: tuple[str, ...]) -> Subcommand[bool] | None:
        if word == "mcp" and not global_args:
            return None
        return Probe(word, lambda text: not re.search(r"(?m)^ +\S+ \[query\.\.\]", plain(text)))
