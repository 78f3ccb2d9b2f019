"""The subcommands for sessions that run in the background."""

from __future__ import annotations

from dataclasses import KW_ONLY

from activecli._providers.claude.subcommands.base import (
    JsonCommand,
    Path,
    PlainCommand,
    TerminalCommand,
    option,
    switch,
)
from activecli._providers.claude.subcommands.records import ActiveSession, read_all
from activecli.subcommand import CommandOutput
from activecli.toolkit import find_json


class AgentsCommand(JsonCommand[list[ActiveSession]]):
    """Runs `claude agents`, and gives an `ActiveSession` for each running session. `all` adds those that ended."""

    words = "agents"
    repeatable = True

    _: KW_ONLY
    all: bool = switch("--all")
    cwd: Path | None = option("--cwd")

    def parse(self, output: CommandOutput) -> list[ActiveSession]:
        return read_all(ActiveSession, find_json(output.stdout, list))


class AttachCommand(TerminalCommand):
    """Runs `claude attach` on a background session. This program's stdin must be a terminal."""

    words = "attach"
    _hands_over = True  # It may start the CLI's daemon.

    id: str

    def needs_keyboard(self) -> bool:
        return True


class LogsCommand(PlainCommand):
    """Runs `claude logs` on a background session."""

    words = "logs"
    repeatable = True

    id: str


class StopCommand(PlainCommand):
    """Runs `claude stop` on a background session."""

    words = "stop"

    id: str


class RespawnCommand(PlainCommand):
    """Runs `claude respawn` on one background session, or on all."""

    words = "respawn"
    _hands_over = True
    exclusive = (("id", "all"),)

    id: str | None = None
    _: KW_ONLY
    all: bool = switch("--all")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.id or self.all):
            raise ValueError("give an id, or all=True")


class RmCommand(PlainCommand):
    """Runs `claude rm`, which removes a session and its worktree. The options take the value that a refusal names."""

    words = "rm"

    id: str
    _: KW_ONLY
    discard_unpushed: str | None = option("--discard-unpushed")
    force_remove_worktree: str | None = option("--force-remove-worktree")
