"""Claude Code, over its stream-json protocol. The adapter is imported only when a process is about to start."""

from activecli._providers.claude.provider import Claude

__all__ = ["Claude"]
