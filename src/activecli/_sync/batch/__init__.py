# Generated from src/activecli/_async/batch/__init__.py by build_sync.py. Do not edit.
"""A batch: many jobs, each in a command of its own."""
