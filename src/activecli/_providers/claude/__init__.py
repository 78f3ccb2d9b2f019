"""Claude Code, over its stream-json protocol. The adapter is imported only when a process is about to start."""
