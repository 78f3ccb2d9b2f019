"""Settings files, each as it was written. They are never merged: the CLI's rules for that differ from key to key."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Literal, TypeAlias

import msgspec

from activecli._providers.claude.home import files

Scope: TypeAlias = Literal["user", "user-local", "project", "project-local"]


class SettingsLayer(msgspec.Struct, frozen=True, kw_only=True):
    """One settings file. Its repr leaves out the values, which can be secrets."""

    scope: Scope
    path: Path
    data: dict[str, Any] | None
    """`None` if there is no such file."""

    def redacted(self) -> dict[str, Any] | None:
        """`data`, with `<redacted>` for each value of `env`."""
        if self.data is None or "env" not in self.data:
            return self.data
        env = self.data["env"]
        return self.data | {"env": dict.fromkeys(env, "<redacted>") if isinstance(env, dict) else "<redacted>"}

    def __repr__(self) -> str:
        return f"<SettingsLayer {self.scope} {self.path} {'missing' if self.data is None else list(self.data)}>"


def read_layer(scope: Scope, folder: Path) -> SettingsLayer:
    path = folder / ("settings.local.json" if scope.endswith("local") else "settings.json")
    # The CLI takes a blank file for no settings.
    data = files.parse_object(files.read_text(path).rstrip() or "{}", path) if os.path.isfile(path) else None
    return SettingsLayer(scope=scope, path=path, data=data)
