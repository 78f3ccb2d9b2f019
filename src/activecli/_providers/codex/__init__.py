"""Codex, over `codex app-server`. The adapter is imported only when a process is about to start."""
