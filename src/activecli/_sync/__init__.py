# Generated from src/activecli/_async/__init__.py by build_sync.py. Do not edit.
"""All that waits. `build_sync.py` generates the blocking twin from it."""
