"""The environment that a CLI gets."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping

from activecli._host.discovery import augmented_path
from activecli.provider import Provider

MARKER = "ACTIVECLI_TREE_"


def environment(provider: Provider) -> dict[str, str]:
    environ: dict[str, str] = {}
    if not provider.clear_env:
        environ = {name: value for name, value in os.environ.items() if name not in provider._not_inherited}
        environ["PATH"] = augmented_path(environ, provider._install_folders)
    return updated(environ, provider.env)


def updated(environ: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    """A copy with the changes, where `None` removes a variable."""
    if sys.platform == "win32":
        changes = {name.upper(): value for name, value in changes.items()}
    return {name: value for name, value in {**environ, **changes}.items() if value is not None}


def new_marker() -> str:
    """The name of the variable that a CLI's descendants are known by. The name is random, so nested use adds more."""
    return MARKER + os.urandom(8).hex().upper()


def markers() -> dict[str, str]:
    """Those of the trees that this process is in. They pass even through `clear_env`, or its CLIs would escape them."""
    return {name: "1" for name in list(os.environ) if name.startswith(MARKER)}
