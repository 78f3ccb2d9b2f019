# Generated from src/activecli/_async/command/__init__.py by build_sync.py. Do not edit.
"""A command: the handles that users hold, and the driver that does their work."""
