"""What `Client`'s own methods run on OpenCode, which prints JSON for none of it."""

from __future__ import annotations

import re
from collections.abc import Mapping

from activecli._providers.acp.opencode.config import Configuration
from activecli._providers.acp.opencode.profile import is_second
from activecli._providers.acp.toolkits import MCP_STATUSES, checked_servers, listed_server
from activecli.adapter import Launch, Setup
from activecli.provider import Provider
from activecli.status import AuthStatus, McpServer, Version
from activecli.subcommand import CommandOutput, Subcommand
from activecli.toolkit import Fixed, Toolkit, plain


class _McpList(Fixed[list[McpServer]]):
    words = "mcp list"

    def parse(self, output: CommandOutput) -> list[McpServer]:
        text, servers = plain(output.stdout), []
        # The frame is drawn in ASCII where the terminal is not known to have better.
        for block in re.finditer(r"(?m)^[●•] +[^\w\s] (.+)\n((?:[│|] +\S.*\n)*)", text):
            head = re.fullmatch(rf"(.+) ((?:{'|'.join(MCP_STATUSES)})(?: \(.*\))?)", block[1])
            name, words = head.groups() if head else block[1].partition(" ")[::2]
            *detail, target = [line[1:].strip() for line in block[2].splitlines()] or [""]
            servers.append(listed_server(name, words, target, None, "\n".join(detail), block[0]))
        # OpenCode 2 has a line for each, without what it runs or calls.
        for line in re.finditer(rf"(?m)^[✓⚠✗○] (.+?)  +({'|'.join(MCP_STATUSES)})(?:: (.*))?$", text):
            servers.append(McpServer(name=line[1], status=MCP_STATUSES[line[2]], detail=line[3], raw=line[0]))
        return checked_servers(servers, text)


class _AuthStatus(Fixed[AuthStatus]):
    words = "auth list"

    def parse(self, output: CommandOutput) -> AuthStatus:
        text = plain(output.stdout)
        parts = re.split(r"\d+ credentials?\b", text, maxsplit=1)
        rows = re.findall(r"(?m)^(\S.*?)  +(\S.*?) *(stored|environment)$", text)  # As OpenCode 2 has them.
        if len(parts) == 2:
            stored, inherited = (dict(re.findall(r"(?m)^[●•] +(.+) (\S+)$", part)) for part in parts)
        elif rows or "No authenticated integrations" in text:
            stored = {name: kind for name, _, kind in rows if kind == "stored"}
            inherited = {name: variable for name, variable, kind in rows if kind == "environment"}
        else:
            raise ValueError("it gives no count of credentials")
        methods = dict.fromkeys(inherited, "environment") | stored
        provider, method = next(iter(methods.items())) if len(methods) == 1 else (None, None)
        extra = {"credentials": stored, "environment": inherited}
        return AuthStatus(logged_in=bool(methods), auth_method=method, api_provider=provider, extra=extra)


class OpenCodeToolkit(Toolkit):
    tested = Version(1, 18, 31), Version(1, 19, 999)
    login_advice = "Execute RawCommand('auth', 'login', interactive=True) in a terminal."

    def launch(self, provider: Provider, launch: Launch, setup: Setup, environ: Mapping[str, str]) -> Launch:
        if launch.args == ["--version"]:  # It reads no configuration.
            return launch
        environ = {name: value for name, value in {**environ, **launch.env}.items() if isinstance(value, str)}
        if is_second(setup.cli_version):
            from activecli._providers.acp.opencode.v2 import subcommands

            return subcommands.launch(launch, setup, environ, provider.options.get("config", {}))
        configuration = Configuration(setup, environ, provider.options.get("config", {}))
        return Launch(launch.args, {**launch.env, **configuration.for_subcommand()}, configuration.left_out)

    def tested_for(self, version: Version) -> tuple[Version, Version] | None:
        return (Version(2, 2, 5), Version(2, 2, 999)) if is_second(str(version)) else self.tested

    def auth_status(self) -> Subcommand[AuthStatus]:
        return _AuthStatus()

    def mcp_servers(self) -> Subcommand[list[McpServer]]:
        return _McpList()
