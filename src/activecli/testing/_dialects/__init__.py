"""One module for each CLI, named as its provider is. The module, or its `DIALECT`, is a `base.Dialect`."""

from importlib import import_module
from typing import cast

from activecli.testing._dialects.base import Dialect

DIALECTS = "claude", "codex", "copilot", "gemini", "opencode", "qwen"


def dialect_of(name: str) -> Dialect:
    module = import_module(f"{__name__}.{name}")
    return cast(Dialect, getattr(module, "DIALECT", module))
