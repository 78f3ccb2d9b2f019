"""Claude Code's own kinds of session."""
