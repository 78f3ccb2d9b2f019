"""Claude Code's state on disk, read without running it.

The layouts are undocumented, so every reader keeps the same rules: a missing folder lists as empty, a listing skips a
bad entry with a warning, unknown fields are kept, and asking by name for what is missing or broken raises.
"""
