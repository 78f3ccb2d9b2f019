"""What the subcommands that print JSON return. A field that the CLI leaves out is `None`, and `raw` has them all."""

from __future__ import annotations

from typing import Any, TypeVar

import msgspec

from activecli._wire import as_object, as_objects, as_text


class Record(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    raw: dict[str, Any] = {}
    """Every field, as the CLI wrote it. The repr leaves it out, as it can hold an environment."""

    def __repr__(self) -> str:
        shown = ((name, getattr(self, name)) for name in self.__struct_fields__ if name != "raw")
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in shown if value is not None)})"


_R = TypeVar("_R", bound=Record)


def read(kind: type[_R], data: dict[str, Any]) -> _R:
    """A field of a type that was not expected is left at its default, so that it cannot hide the rest."""
    values = {}
    for field in msgspec.structs.fields(kind):
        try:
            values[field.name] = msgspec.convert(data[field.encode_name], field.type)
        except (KeyError, msgspec.ValidationError):
            continue
    return kind(**values | {"raw": data})


def read_all(kind: type[_R], items: object) -> list[_R]:
    return [read(kind, item) for item in as_objects(items)]


class Plugin(Record, frozen=True, kw_only=True):
    """A plugin that is installed or on offer."""

    id: str = ""
    """`name@marketplace`."""
    installed: bool = True
    enabled: bool = False
    version: str | None = None
    scope: str | None = None
    description: str | None = None
    install_path: str | None = None

    @property
    def name(self) -> str:
        return self.id.rpartition("@")[0] or self.id


class Marketplace(Record, frozen=True, kw_only=True):
    """A source of plugins."""

    name: str = ""
    source: str | None = None
    """Its kind, such as `directory` or `github`."""
    path: str | None = None
    repo: str | None = None
    url: str | None = None
    install_location: str | None = None


class PluginChange(Record, frozen=True, kw_only=True):
    """What the CLI did to a plugin or a marketplace."""

    message: str = ""
    plugin_id: str | None = None
    marketplace: str | None = None
    scope: str | None = None
    old_version: str | None = None
    new_version: str | None = None


class PluginOptions(Record, frozen=True, kw_only=True):
    """The settings that a plugin takes."""

    plugin_id: str | None = None
    schema: dict[str, Any] = {}
    configured: tuple[str, ...] = ()
    unconfigured: tuple[str, ...] = ()


class Finding(msgspec.Struct, frozen=True):
    """One error or warning about a plugin."""

    file: str
    path: str
    """The field that it is about."""
    message: str


class ValidationReport(Record, frozen=True, kw_only=True):
    """What validating a plugin or a marketplace found."""

    success: bool = False
    target: str | None = None

    @property
    def errors(self) -> list[Finding]:
        return self._findings("errors")

    @property
    def warnings(self) -> list[Finding]:
        return self._findings("warnings")

    def _findings(self, kind: str) -> list[Finding]:
        return [
            Finding(as_text(file.get("file")), as_text(item.get("path")), as_text(item.get("message")))
            for file in (as_object(self.raw.get("manifest")), *as_objects(self.raw.get("contents")))
            for item in as_objects(file.get(kind))
        ]

    def __bool__(self) -> bool:
        return self.success


class AutoModeRules(Record, frozen=True, kw_only=True, rename=None):
    """The rules that the auto mode's classifier goes by."""

    allow: tuple[str, ...] = ()
    soft_deny: tuple[str, ...] = ()
    hard_deny: tuple[str, ...] = ()
    environment: tuple[str, ...] = ()


class ActiveSession(Record, frozen=True, kw_only=True):
    """A session that Claude Code is running."""

    id: str | None = None
    """The short id of a background session."""
    session_id: str | None = None
    name: str | None = None
    kind: str | None = None
    status: str | None = None
    state: str | None = None
    pid: int | None = None
    cwd: str | None = None
    started_at: int | None = None
    """In milliseconds since the epoch."""
