"""Gemini CLI, as `gemini --acp`."""

from activecli._providers.acp.gemini.provider import Gemini

__all__ = ["Gemini"]
