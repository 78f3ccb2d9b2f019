# Generated from src/activecli/_async/claude/__init__.py by build_sync.py. Do not edit.
"""Claude Code's own kinds of session."""
