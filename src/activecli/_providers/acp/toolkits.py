"""What `Client`'s own methods run on the ACP agents. Neither CLI prints JSON for any of it."""

from __future__ import annotations

import re

from activecli.status import AuthStatus, McpServer, McpStatus, Version
from activecli.subcommand import CommandOutput, Subcommand
from activecli.toolkit import Fixed, Probe, Toolkit, plain

_STATUSES: dict[str, McpStatus] = {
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


def _server(name: str, words: str, target: str, transport: str | None, detail: str, raw: str) -> McpServer:
    known = [status for start, status in _STATUSES.items() if words.lower().startswith(start)]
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


def _checked(servers: list[McpServer], text: str) -> list[McpServer]:
    if not servers and not re.search(r"(?i)no MCP servers", text):
        raise ValueError("it lists no server, and does not say that there is none")
    return servers


class _GeminiMcpList(Fixed[list[McpServer]]):
    words = "mcp list"

    def parse(self, output: CommandOutput) -> list[McpServer]:
        text = plain(f"{output.stdout}\n{output.stderr}")
        why = "the folder is not trusted" if "folder is untrusted" in text else ""
        lines = re.finditer(r"(?m)^[^\w\s]+ (.+?)(?: \(from [^)]*\))?: (.*) \((\w+)\) - (.+)$", text)
        return _checked([_server(line[1], line[4], line[2].strip(), line[3], why, line[0]) for line in lines], text)


class _OpenCodeMcpList(Fixed[list[McpServer]]):
    words = "mcp list"

    def parse(self, output: CommandOutput) -> list[McpServer]:
        text, servers = plain(output.stdout), []
        # The frame is drawn in ASCII where the terminal is not known to have better.
        for block in re.finditer(r"(?m)^[●•] +[^\w\s] (.+)\n((?:[│|] +\S.*\n)*)", text):
            head = re.fullmatch(rf"(.+) ((?:{'|'.join(_STATUSES)})(?: \(.*\))?)", block[1])
            name, words = head.groups() if head else block[1].partition(" ")[::2]
            *detail, target = [line[1:].strip() for line in block[2].splitlines()] or [""]
            servers.append(_server(name, words, target, None, "\n".join(detail), block[0]))
        return _checked(servers, text)


class _OpenCodeAuthStatus(Fixed[AuthStatus]):
    words = "auth list"

    def parse(self, output: CommandOutput) -> AuthStatus:
        parts = re.split(r"\d+ credentials?\b", plain(output.stdout), maxsplit=1)
        if len(parts) != 2:
            raise ValueError("it gives no count of credentials")
        stored, inherited = (dict(re.findall(r"(?m)^[●•] +(.+) (\S+)$", part)) for part in parts)
        methods = dict.fromkeys(inherited, "environment") | stored
        provider, method = next(iter(methods.items())) if len(methods) == 1 else (None, None)
        extra = {"credentials": stored, "environment": inherited}
        return AuthStatus(logged_in=bool(methods), auth_method=method, api_provider=provider, extra=extra)


class AcpToolkit(Toolkit):
    def version(self) -> None:
        return None  # The agent's command line starts a server, and nothing says what other flags it has.


class GeminiToolkit(Toolkit):
    tested = Version(0, 72, 0), Version(0, 72, 999)
    login_advice = "Run `gemini` once in a terminal, or set GEMINI_API_KEY."
    env = (("GEMINI_CLI_NO_RELAUNCH", "true"),)  # The relaunched copy costs a second and 150 MB.

    def mcp_servers(self) -> Subcommand[list[McpServer]]:
        return _GeminiMcpList()

    def probe(self, word: str, global_args: tuple[str, ...]) -> Subcommand[bool] | None:
        if word == "mcp" and not global_args:
            return None
        return Probe(word, lambda text: not re.search(r"(?m)^ +\S+ \[query\.\.\]", plain(text)))


class OpenCodeToolkit(Toolkit):
    tested = Version(1, 19, 0), Version(1, 19, 999)
    login_advice = "Execute RawCommand('auth', 'login', interactive=True) in a terminal."

    def auth_status(self) -> Subcommand[AuthStatus]:
        return _OpenCodeAuthStatus()

    def mcp_servers(self) -> Subcommand[list[McpServer]]:
        return _OpenCodeMcpList()
