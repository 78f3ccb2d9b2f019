"""The parts of Claude Code's queries and sessions that do not wait. They are built on a command."""
