# Generated from src/activecli/_async/pool/__init__.py by build_sync.py. Do not edit.
"""Processes that are started before their conversations are opened."""
