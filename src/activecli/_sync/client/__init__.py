# Generated from src/activecli/_async/client/__init__.py by build_sync.py. Do not edit.
"""A client: one-shot runs of a CLI's subcommands, logins and queries."""
