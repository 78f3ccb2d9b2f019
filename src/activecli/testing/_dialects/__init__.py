"""One module for each CLI, named as its provider is. `base.Dialect` says what a module must have."""

from importlib import import_module
from typing import cast

from activecli.testing._dialects.base import Dialect

DIALECTS = "claude", "codex", "gemini", "opencode"


def dialect_of(name: str) -> Dialect:
    return cast(Dialect, import_module(f"{__name__}.{name}"))
