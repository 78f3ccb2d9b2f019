"""The subcommands that look after an installation and its data, and those that ask a model."""

from __future__ import annotations

from dataclasses import KW_ONLY

from activecli import _checks
from activecli._providers.claude.subcommands.base import (
    ClaudeCommand,
    Path,
    PlainCommand,
    option,
    switch,
)
from activecli._providers.claude.subcommands.records import AutoModeRules, read
from activecli.subcommand import CommandOutput
from activecli.toolkit import find_json


class DoctorCommand(PlainCommand):
    """Runs `claude doctor`."""

    words = "doctor"
    repeatable = True


class InstallCommand(PlainCommand):
    """Runs `claude install`. `target` is `stable`, `latest` or a version."""

    words = "install"

    target: str | None = None
    _: KW_ONLY
    force: bool = switch("--force")


class UpdateCommand(PlainCommand):
    """Runs `claude update`."""

    words = "update"


class PurgeCommand(PlainCommand):
    """Deletes a project's transcripts and other data for good.

    With `interactive`, or with neither a path nor `all`, the user chooses on this program's terminal.
    """

    words = "purge"
    exclusive = ("path", "all"), ("yes", "interactive")

    path: Path | None = None
    _: KW_ONLY
    all: bool = switch("--all")
    dry_run: bool = switch("--dry-run")
    yes: bool = switch("--yes")
    interactive: bool = switch("--interactive")

    def needs_terminal(self) -> bool:
        return self.interactive or not (self.path or self.all)

    def needs_keyboard(self) -> bool:
        return self.needs_terminal()


class ImportCommand(PlainCommand):
    """Runs `claude import`, which takes over another agent's configuration.

    `digest`, from a dry run, confirms the import. With neither keyword, the user chooses on this program's terminal.
    Claude Code 2.1.358 answers that the command is not yet available.
    """

    words = "import"

    source: str | None = None
    _: KW_ONLY
    dry_run: bool = switch("--dry-run")
    digest: str | None = option(None)

    def to_argv(self) -> list[str]:
        return [*super().to_argv(), *([f"--yes={self.digest}"] if self.digest else [])]

    def needs_terminal(self) -> bool:
        return not (self.dry_run or self.digest)


class AutoModeConfigCommand(ClaudeCommand[AutoModeRules]):
    """Runs `claude auto-mode config`, and gives the `AutoModeRules` that are in force."""

    words = "auto-mode config"
    repeatable = True

    def parse(self, output: CommandOutput) -> AutoModeRules:
        return read(AutoModeRules, find_json(output.stdout, dict))


class AutoModeDefaultsCommand(AutoModeConfigCommand):
    """Runs `claude auto-mode defaults`, and gives the default `AutoModeRules`."""

    words = "auto-mode defaults"

    _: KW_ONLY
    label: str | None = option("--label")


class AutoModeCritiqueCommand(PlainCommand):
    """Runs `claude auto-mode critique`, which calls the model."""

    words = "auto-mode critique"
    repeatable = True
    calls_api = True

    _: KW_ONLY
    model: str | None = option("--model")


class AutoModeResetCommand(PlainCommand):
    """Runs `claude auto-mode reset`."""

    words = "auto-mode reset"

    _: KW_ONLY
    yes: bool = switch("--yes")


class UltrareviewCommand(PlainCommand):
    """Runs a review in the cloud, of a pull request or against a base branch.

    It takes up to 45 minutes by default, so the client's `timeout` has to be longer.
    """

    words = "ultrareview"
    calls_api = True

    target: str | int | None = None
    _: KW_ONLY
    json: bool = switch("--json")
    timeout_minutes: float | None = option("--timeout", _checks.number)
    post: bool = switch("--post")
    trust_workspace: bool = switch("--trust-workspace")

    def __post_init__(self) -> None:
        if isinstance(self.target, int):
            vars(self)["target"] = str(_checks.count("target", self.target))
        super().__post_init__()
