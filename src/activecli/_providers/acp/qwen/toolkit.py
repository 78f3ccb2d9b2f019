"""What `Client`'s own methods run on Qwen Code."""

from __future__ import annotations

import re
from collections.abc import Mapping

from activecli._providers.acp.qwen.launch import PRELOADED, for_subcommand
from activecli._providers.acp.qwen.profile import QwenProfile
from activecli._providers.acp.toolkits import checked_servers, listed_server
from activecli.adapter import Launch, Setup
from activecli.provider import Provider
from activecli.status import AuthStatus, McpServer, Version
from activecli.subcommand import CommandOutput, Subcommand
from activecli.toolkit import Fixed, Probe, Toolkit, find_json, plain

_NOT_STARTED = {"Pending approval": "not initialized", "Rejected": "disabled"}


class _McpList(Fixed[list[McpServer]]):
    words = "mcp list"

    def parse(self, output: CommandOutput) -> list[McpServer]:
        text = plain(output.stdout)
        servers = [
            listed_server(line[1], _NOT_STARTED.get(line[4], line[4]), line[2].strip(), line[3], "", line[0])
            for line in re.finditer(r"(?m)^[^\w\s]+ (.+?): (.*) \((\w+)\) - (.+)$", text)
        ]
        return checked_servers(servers, text)


class _LoginState(Fixed[AuthStatus]):
    """The CLI has no such command. The script has it check its credentials as for a session, and then exit."""

    words = f"--acp {PRELOADED}"

    def describe(self) -> str:
        return "--acp"

    def parse(self, output: CommandOutput) -> AuthStatus:
        state = find_json(output.stdout, dict, "loggedIn")
        return AuthStatus(logged_in=state["loggedIn"] is True, auth_method=state.get("method"))


class QwenToolkit(Toolkit):
    tested = Version(0, 24, 4), Version(0, 24, 999)
    login_advice = QwenProfile.login_advice

    def launch(self, provider: Provider, launch: Launch, setup: Setup, environ: Mapping[str, str]) -> Launch:
        return for_subcommand(launch, setup, environ)

    def auth_status(self) -> Subcommand[AuthStatus]:
        return _LoginState()

    def mcp_servers(self) -> Subcommand[list[McpServer]]:
        return _McpList()

    def probe(self, word: str, global_args: tuple[str, ...]) -> Subcommand[bool] | None:
        if word == "mcp" and not global_args:
            return None
        return Probe(word, lambda text: "[query..]" not in plain(text))
