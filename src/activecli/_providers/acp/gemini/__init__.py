"""Gemini CLI, as `gemini --acp`."""
