"""OpenCode: ACP on stdio, and its own HTTP server for what ACP leaves out."""

from activecli._providers.acp.opencode.provider import OpenCode

__all__ = ["OpenCode"]
