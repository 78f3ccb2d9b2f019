"""`claude mcp`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, field
from typing import Any, Literal, TypeAlias

from activecli import _checks, _wire
from activecli._providers.claude.subcommands import prose
from activecli._providers.claude.subcommands.base import (
    ClaudeCommand,
    Path,
    PlainCommand,
    Scope,
    TerminalCommand,
    option,
    pairs,
    scope_option,
    switch,
)
from activecli.status import McpServer
from activecli.subcommand import CommandOutput

Transport: TypeAlias = Literal["stdio", "sse", "http"]


def _port(name: str, value: object) -> int:
    if (port := _checks.count(name, value)) > 65535:
        raise ValueError(f"{name} must be at most 65535, not {port}")
    return port


def _server(name: str, value: object) -> object:
    if not isinstance(value, str | Mapping):
        raise _checks.wrong_type(name, "a mapping or JSON text", value)
    data = _wire.loads(value.encode() if isinstance(value, str) else _wire.dumps(value))
    if not isinstance(data, dict):
        raise ValueError(f"{name} must be a JSON object")
    return _checks.freeze(data)


class McpListCommand(ClaudeCommand[list[McpServer]]):
    """Runs `claude mcp list`, and gives a list of `McpServer`. It can be slow, as the CLI starts each server.

    An untrusted project's servers are not started. A broken configuration file logs a warning.
    """

    words = "mcp list"
    repeatable = True

    def parse(self, output: CommandOutput) -> list[McpServer]:
        return prose.mcp_list(output.stdout)


class McpGetCommand(ClaudeCommand[McpServer]):
    """Runs `claude mcp get`, and gives an `McpServer`. An argument that holds a space comes back as two."""

    words = "mcp get"
    repeatable = True

    name: str

    def parse(self, output: CommandOutput) -> McpServer:
        return prose.mcp_get(self.name, output.stdout)


class _AddCommand(PlainCommand):
    """`--client-secret` takes no value: the CLI reads it from the environment."""

    _: KW_ONLY
    client_secret: str | None = option(None, _checks.argument, secret=True)

    def _flags(self) -> Iterator[str]:
        yield from super()._flags()
        if self.client_secret:
            yield "--client-secret"

    def to_env(self) -> Mapping[str, str | None]:
        return {"MCP_CLIENT_SECRET": self.client_secret} if self.client_secret else {}


class McpAddCommand(_AddCommand):
    """Runs `claude mcp add`. `env` and `headers` show in the process list, so use `McpAddJsonCommand` for secrets.

    The scopes `local` and `project` follow the client's working directory.
    """

    words = "mcp add"

    name: str
    command_or_url: Path = field(repr=False)  # A URL often holds a key.
    _: KW_ONLY
    args: Sequence[Path] | None = option(None, _checks.arguments, secret=True)
    transport: Transport | None = option("--transport", _checks.one_of(Transport))
    """The default is `http` for a URL, and otherwise `stdio`."""
    scope: Scope | None = scope_option()
    env: Mapping[str, Path] | None = pairs("-e", "=")
    headers: Mapping[str, str] | None = pairs("-H", ": ")
    callback_port: int | None = option("--callback-port", _port)
    client_id: str | None = option("--client-id")
    web: bool = switch("--web")

    def __post_init__(self) -> None:
        super().__post_init__()
        # Left to itself, the CLI would save a URL as a program to run, and drop what the transport has no use for.
        target = str(self.command_or_url).lower()
        if target.startswith(("ws://", "wss://")):
            raise ValueError('`mcp add` has no WebSocket transport: use McpAddJsonCommand with {"type": "ws", ...}')
        is_url = target.startswith(("http://", "https://"))
        if is_url and self.transport is None and not self.web:
            vars(self)["transport"] = "http"
        remote = self.web or self.transport in ("http", "sse")
        for name in ("args", "env") if remote else ("headers", "callback_port", "client_id", "client_secret"):
            if getattr(self, name):
                raise ValueError(f"{name} is only for {'a stdio' if remote else 'an http or sse'} server")
        if self.client_secret and not self.client_id:
            raise ValueError("client_secret needs client_id")

    def to_argv(self) -> list[str]:
        # The name goes first, as `-e` and `-H` take every word up to the next flag.
        target = map(str, (self.command_or_url, *(self.args or ())))
        return ["mcp", "add", self.name, *self._flags(), "--", *target]


class McpAddJsonCommand(_AddCommand):
    """Runs `claude mcp add-json`. `config` is one server's entry, as in `.mcp.json`, and goes by stdin.

    Use this for a server that has secrets, and for a `ws` server.
    """

    words = "mcp add-json"

    name: str
    config: Mapping[str, Any] | str = field(repr=False, metadata={"check": _server})
    _: KW_ONLY
    scope: Scope | None = scope_option()

    def to_argv(self) -> list[str]:
        return ["mcp", "add-json", self.name, "-", *self._flags()]

    def to_stdin(self) -> bytes:
        return _wire.dumps(self.config)


class McpRemoveCommand(PlainCommand):
    """Runs `claude mcp remove`."""

    words = "mcp remove"

    name: str
    _: KW_ONLY
    scope: Scope | None = scope_option()


class McpAddFromDesktopCommand(TerminalCommand):
    """Lets the user pick servers of Claude Desktop, on this program's terminal. It works only on macOS and WSL."""

    words = "mcp add-from-claude-desktop"

    _: KW_ONLY
    scope: Scope | None = scope_option()


class McpLoginCommand(TerminalCommand):
    """Runs `claude mcp login` on this program's terminal."""

    words = "mcp login"
    _hands_over = True

    name: str
    _: KW_ONLY
    no_browser: bool = switch("--no-browser")


class McpLogoutCommand(PlainCommand):
    """Runs `claude mcp logout`."""

    words = "mcp logout"

    name: str


class McpServeCommand(TerminalCommand):
    """Runs Claude Code as an MCP server on this program's stdin and stdout.

    To let an MCP client start it instead, give that client the result of `Client.to_argv()`.
    """

    words = "mcp serve"

    _: KW_ONLY
    debug: bool = switch("--debug")
    verbose: bool = switch("--verbose")


class McpResetProjectChoicesCommand(PlainCommand):
    """Runs `claude mcp reset-project-choices`."""

    words = "mcp reset-project-choices"
