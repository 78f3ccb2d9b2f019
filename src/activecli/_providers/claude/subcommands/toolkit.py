"""What `Client`'s own methods run on Claude Code."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from activecli._providers.claude.options import OLDEST
from activecli._providers.claude.subcommands import prose
from activecli._providers.claude.subcommands.auth import AuthLoginCommand, AuthStatusCommand
from activecli._providers.claude.subcommands.mcp import McpListCommand
from activecli.adapter import Launch, Setup
from activecli.errors import TurnFailedError
from activecli.provider import Provider
from activecli.status import AuthStatus, McpServer, Version
from activecli.subcommand import CommandOutput, Subcommand
from activecli.toolkit import Login, Probe, Toolkit

_IN_EVERY_VERSION = "mcp", "plugin", "doctor", "install", "update", "setup-token"


class _Login(Login):
    takes_code = True


class ClaudeToolkit(Toolkit):
    tested = Version.parse(OLDEST), Version(2, 1, 999)

    def launch(self, provider: Provider, launch: Launch, setup: Setup, environ: Mapping[str, str]) -> Launch:
        from activecli._providers.claude.subcommands.trust import confined

        return confined(provider, launch, setup, environ)

    def auth_status(self) -> Subcommand[AuthStatus]:
        return AuthStatusCommand()

    def mcp_servers(self) -> Subcommand[list[McpServer]]:
        return McpListCommand()

    def login(self, options: Mapping[str, Any]) -> Login:
        return _Login("auth login", AuthLoginCommand(**options).to_argv())

    def probe(self, word: str, global_args: tuple[str, ...]) -> Subcommand[bool] | None:
        # A global flag such as `--add-dir` takes every word after it, and so can swallow any subcommand.
        return None if word in _IN_EVERY_VERSION and not global_args else Probe(word, prose.is_subcommand_help)

    def classify(self, output: CommandOutput) -> TurnFailedError | None:
        return prose.refusal(output.stdout, output.stderr)
