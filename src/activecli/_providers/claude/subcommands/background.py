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
    """The sessions that are running, and with `all` the background ones that have ended."""

    words = "agents"
    repeatable = True

    _: KW_ONLY
    all: bool = switch("--all")
    cwd: Path | None = option("--cwd")

    def parse(self, output: CommandOutput) -> list[ActiveSession]:
        return read_all(ActiveSession, find_json(output.stdout, list))


class AttachCommand(TerminalCommand):
    words = "attach"
    _hands_over = True  # It may start the CLI's daemon.

    id: str

    def needs_keyboard(self) -> bool:
        return True


class LogsCommand(PlainCommand):
    words = "logs"
    repeatable = True

    id: str


class StopCommand(PlainCommand):
    words = "stop"

    id: str


class RespawnCommand(PlainCommand):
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
    """Removes a session and its worktree. The two options take the value that a refusal names."""

    words = "rm"

    id: str
    _: KW_ONLY
    discard_unpushed: str | None = option("--discard-unpushed")
    force_remove_worktree: str | None = option("--force-remove-worktree")
