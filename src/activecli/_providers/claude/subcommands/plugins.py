"""`claude plugin`. Where the CLI wants a confirmation, it fails without `yes`, which is never added unasked."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Literal, TypeAlias

import msgspec

from activecli import _checks, _wire
from activecli._providers.claude.subcommands.base import (
    JsonCommand,
    Path,
    PlainCommand,
    Scope,
    operands,
    option,
    pairs,
    scope_option,
    switch,
    table,
)
from activecli._providers.claude.subcommands.records import (
    Marketplace,
    Plugin,
    PluginChange,
    PluginOptions,
    ValidationReport,
    read,
    read_all,
)
from activecli.subcommand import CommandOutput
from activecli.toolkit import find_json

UpdateScope: TypeAlias = Literal["local", "user", "project", "managed"]


class ChangeCommand(JsonCommand[PluginChange]):
    """One that reports what it did."""

    def parse(self, output: CommandOutput) -> PluginChange:
        if not self._has_json():
            return PluginChange(message=output.stdout.strip())
        return read(PluginChange, find_json(output.stdout, dict, "outcome"))


class PluginListCommand(JsonCommand[list[Plugin]]):
    """Runs `claude plugin list`, and gives a list of `Plugin`, with the built-in ones.

    With `available`, the marketplaces' other plugins follow, with `installed` false.
    """

    words = "plugin list"
    repeatable = True

    _: KW_ONLY
    available: bool = switch("--available")
    data_size: bool = switch("--data-size")

    def parse(self, output: CommandOutput) -> list[Plugin]:
        if not self.available:
            return read_all(Plugin, find_json(output.stdout, list))
        data = find_json(output.stdout, dict, "installed")
        offered = [
            msgspec.structs.replace(each, id=each.id or _wire.as_text(each.raw.get("pluginId")), installed=False)
            for each in read_all(Plugin, data.get("available"))
        ]
        return read_all(Plugin, data["installed"]) + offered


class PluginInstallCommand(ChangeCommand):
    """Runs `claude plugin install`, and gives a `PluginChange`."""

    words = "plugin install"

    plugin: str
    _: KW_ONLY
    scope: Scope | None = scope_option()
    config: Mapping[str, str] | None = pairs("--config", "=")
    marketplace: Path | None = option("--marketplace")
    yes: bool = switch("--yes")
    accept_command: str | None = option("--accept-command")


class PluginUninstallCommand(ChangeCommand):
    """Runs `claude plugin uninstall`, and gives a `PluginChange`."""

    words = "plugin uninstall"

    plugin: str
    _: KW_ONLY
    scope: Scope | None = scope_option()
    keep_data: bool = switch("--keep-data")
    prune: bool = switch("--prune")
    yes: bool = switch("--yes")

    def _has_json(self) -> bool:
        return not self.prune


class PluginEnableCommand(ChangeCommand):
    """Runs `claude plugin enable`, and gives a `PluginChange`. It fails if the plugin is enabled already."""

    words = "plugin enable"

    plugin: str
    _: KW_ONLY
    scope: Scope | None = scope_option()


class PluginDisableCommand(ChangeCommand):
    """Runs `claude plugin disable`, and gives a `PluginChange`."""

    words = "plugin disable"
    exclusive = ("plugin", "all"), ("scope", "all")

    plugin: str | None = None
    _: KW_ONLY
    all: bool = switch("--all")
    scope: Scope | None = scope_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.plugin or self.all):
            raise ValueError("give a plugin, or all=True")


class PluginUpdateCommand(ChangeCommand):
    """Runs `claude plugin update`, and gives a `PluginChange`."""

    words = "plugin update"

    plugin: str
    _: KW_ONLY
    scope: UpdateScope | None = scope_option(UpdateScope)
    yes: bool = switch("--yes")
    accept_command: str | None = option("--accept-command")


class PluginValidateCommand(JsonCommand[ValidationReport]):
    """Runs `claude plugin validate`, and gives a `ValidationReport`. An invalid plugin raises nothing."""

    words = "plugin validate"
    repeatable = True

    path: Path
    _: KW_ONLY
    strict: bool = switch("--strict")
    profile: str | None = option("--profile")

    def accepts(self, output: CommandOutput) -> bool:
        return output.exit_code in (0, 1)

    def parse(self, output: CommandOutput) -> ValidationReport:
        return read(ValidationReport, find_json(output.stdout, dict, "success"))


class PluginDetailsCommand(PlainCommand):
    """Runs `claude plugin details`."""

    words = "plugin details"
    repeatable = True

    name: str


class PluginConfigureCommand(JsonCommand[PluginOptions]):
    """Shows a plugin's options, or saves `values`, which go by stdin. It gives `PluginOptions`."""

    words = "plugin configure"

    plugin: str
    _: KW_ONLY
    values: Mapping[str, str] | None = option(None, table("="), secret=True)

    def to_argv(self) -> list[str]:
        return [*super().to_argv(), *["--values-stdin"] * (self.values is not None)]

    def to_stdin(self) -> bytes | None:
        return None if self.values is None else _wire.dumps(self.values)

    def parse(self, output: CommandOutput) -> PluginOptions:
        return read(PluginOptions, find_json(output.stdout, dict))


class PluginPruneCommand(PlainCommand):
    """Runs `claude plugin prune`."""

    words = "plugin prune"

    _: KW_ONLY
    scope: Scope | None = scope_option()
    dry_run: bool = switch("--dry-run")
    yes: bool = switch("--yes")


class PluginTagCommand(PlainCommand):
    """Runs `claude plugin tag`."""

    words = "plugin tag"

    path: Path | None = None
    _: KW_ONLY
    dry_run: bool = switch("--dry-run")
    force: bool = switch("--force")
    message: str | None = option("--message", _checks.argument)
    push: bool = switch("--push")
    remote: str | None = option("--remote")


class PluginInitCommand(PlainCommand):
    """Runs `claude plugin init`."""

    words = "plugin init"

    name: str
    _: KW_ONLY
    author: str | None = option("--author")
    author_email: str | None = option("--author-email")
    description: str | None = option("--description", _checks.argument)
    force: bool = switch("--force")
    components: Sequence[str] | None = option("--with", operands)


class MarketplaceListCommand(JsonCommand[list[Marketplace]]):
    """Runs `claude plugin marketplace list`, and gives a list of `Marketplace`."""

    words = "plugin marketplace list"
    repeatable = True

    def parse(self, output: CommandOutput) -> list[Marketplace]:
        return read_all(Marketplace, find_json(output.stdout, list))


class MarketplaceAddCommand(ChangeCommand):
    """Runs `claude plugin marketplace add`, and gives a `PluginChange`.

    `source` is a URL, `owner/repo` on GitHub, or a folder: a path object, or text that starts with `/` or `./`.
    """

    words = "plugin marketplace add"

    source: Path
    _: KW_ONLY
    scope: Scope | None = scope_option()
    sparse: Sequence[Path] | None = option("--sparse", operands)
    claudeai: bool = switch("--claudeai")

    def __post_init__(self) -> None:
        if isinstance(self.source, os.PathLike):  # pathlib drops the "./" that tells a folder from a repository
            vars(self)["source"] = os.path.join(os.curdir, self.source)
        super().__post_init__()


class MarketplaceRemoveCommand(ChangeCommand):
    """Runs `claude plugin marketplace remove`, and gives a `PluginChange`."""

    words = "plugin marketplace remove"

    name: str
    _: KW_ONLY
    scope: Scope | None = scope_option()


class MarketplaceUpdateCommand(ChangeCommand):
    """Runs `claude plugin marketplace update`, and gives a `PluginChange`. With no name, all are updated."""

    words = "plugin marketplace update"

    name: str | None = None

    def _has_json(self) -> bool:
        return self.name is not None
