"""Finds a provider's toolkit, which is imported only when a `Client` needs it."""

from __future__ import annotations

from importlib import import_module

from activecli.provider import Provider
from activecli.toolkit import Toolkit

_BUILT_IN = {
    "claude.provider.Claude": "claude.subcommands.toolkit.ClaudeToolkit",
    "codex.provider.Codex": "codex.toolkit.CodexToolkit",
    "acp.gemini.provider.Gemini": "acp.toolkits.GeminiToolkit",
    "acp.opencode.provider.OpenCode": "acp.opencode.toolkit.OpenCodeToolkit",
    "acp.provider.Acp": "acp.toolkits.AcpToolkit",
}


def toolkit_of(provider: Provider) -> Toolkit:
    for kind in type(provider).__mro__:
        if isinstance(own := vars(kind).get("toolkit"), Toolkit):
            return own
        if path := _BUILT_IN.get(f"{kind.__module__}.{kind.__name__}".removeprefix(f"{__package__}.")):
            module, _, name = path.rpartition(".")
            toolkit: Toolkit = getattr(import_module(f"{__package__}.{module}"), name)()
            return toolkit
    return Toolkit()
