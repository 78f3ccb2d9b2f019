"""Codex, over `codex app-server`. The adapter is imported only when a process is about to start."""

from activecli._providers.codex.provider import Codex

__all__ = ["Codex"]
