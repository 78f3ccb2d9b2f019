"""The subcommands behind `Client`'s own methods, for one CLI. Provisional, like `activecli.adapter`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from activecli.errors import TurnFailedError
from activecli.status import AuthStatus, McpServer, Version
from activecli.subcommand import CommandOutput, Subcommand

_ESCAPE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[@-Z\\^_])"


def plain(text: str) -> str:
    """Text without colours, hyperlinks, cursor movements and carriage returns."""
    return re.sub(_ESCAPE, "", text).replace("\r\n", "\n")


class Login(Subcommand[CommandOutput]):
    """A run that shows a URL, and exits once the user has been there."""

    url_pattern: ClassVar[str] = r"https://\S+/oauth/authorize\S*"
    takes_code: ClassVar[bool] = False
    """Whether it reads a code from stdin."""

    def parse(self, output: CommandOutput) -> CommandOutput:
        return output

    def find(self, text: str) -> tuple[str, str | None] | None:
        """The URL, and any code to enter there, once all of both is in what a stream has had so far."""
        match = re.search(rf"({self.url_pattern})\s", plain(text))
        return (match[1].rstrip(".,;:!?)]}>'\""), None) if match else None


class VersionCommand(Subcommand[Version]):
    repeatable = True

    def to_argv(self) -> list[str]:
        return ["--version"]

    def describe(self) -> str:
        return "--version"

    def parse(self, output: CommandOutput) -> Version:
        text = plain(output.stdout)
        # Wrappers and version managers print notices with versions of their own, so a line that leads with one wins.
        for before in r"(?m)^v?", r"(?m)^\S+ v?", r"(?<![\w.])v?":
            if match := re.search(before + r"(\d+\.\d+\.\d+)", text):
                return Version.parse(match[1])
        raise ValueError("it holds no version number")


class Toolkit:
    """A provider's class may name one as `toolkit`. A method that returns `None` means that the CLI has no such thing."""

    tested: ClassVar[tuple[Version, Version] | None] = None
    """The oldest and the newest version that the library is meant for."""
    login_advice: ClassVar[str] = "Log in with the CLI's own command."

    def version(self) -> Subcommand[Version] | None:
        return VersionCommand()

    def auth_status(self) -> Subcommand[AuthStatus] | None:
        return None

    def mcp_servers(self) -> Subcommand[list[McpServer]] | None:
        return None

    def login(self, options: Mapping[str, Any]) -> Login | None:
        return None

    def probe(self, word: str, global_args: tuple[str, ...]) -> Subcommand[bool] | None:
        """For a CLI that takes an unknown subcommand for a prompt: a harmless run that says whether it knows this."""
        return None

    def classify(self, output: CommandOutput) -> TurnFailedError | None:
        """The error for a failed run, if the model's API was the cause."""
        return None
