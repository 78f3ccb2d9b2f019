"""All that waits. `build_sync.py` generates the blocking twin from it."""
