"""What `Client`'s own methods run on Copilot CLI."""

from __future__ import annotations

import shlex
from collections.abc import Mapping

from activecli._providers.acp.copilot.profile import CopilotProfile
from activecli._providers.acp.toolkits import listed_server
from activecli.adapter import Launch, Setup, as_object, as_text
from activecli.provider import Provider
from activecli.status import McpServer, Version
from activecli.subcommand import CommandOutput, Subcommand
from activecli.toolkit import Fixed, Toolkit, find_json


class _McpList(Fixed[list[McpServer]]):
    """It starts no server."""

    words = "mcp list --json"

    def parse(self, output: CommandOutput) -> list[McpServer]:
        listed = as_object(find_json(output.stdout, dict, "mcpServers")["mcpServers"])
        servers = []
        for name, server in listed.items():
            url, state = as_text(server.get("url")), "not initialized" if server.get("enabled", True) else "disabled"
            target = url or shlex.join(map(str, [server.get("command", ""), *server.get("args", ())]))
            servers.append(listed_server(name, state, target, server.get("type", "http") if url else None, "", ""))
        return servers


class CopilotToolkit(Toolkit):
    tested = Version(1, 0, 102), Version(1, 0, 999)
    login_advice = CopilotProfile.login_advice

    def launch(self, provider: Provider, launch: Launch, setup: Setup, environ: Mapping[str, str]) -> Launch:
        if launch.args[:2] != ["mcp", "list"] or not setup.trust_project:
            return launch
        # No other setting trusts a folder for one run, and this one runs no tool.
        return Launch(launch.args, {**launch.env, "COPILOT_ALLOW_ALL": "true"})

    def mcp_servers(self) -> Subcommand[list[McpServer]]:
        return _McpList()
