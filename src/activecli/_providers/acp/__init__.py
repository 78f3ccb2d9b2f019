"""Agents that speak the Agent Client Protocol: one adapter, and a profile for each agent."""

from activecli._providers.acp.gemini import Gemini
from activecli._providers.acp.opencode import OpenCode
from activecli._providers.acp.provider import Acp

__all__ = ["Acp", "Gemini", "OpenCode"]
