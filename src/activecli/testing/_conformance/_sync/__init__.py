# Generated from src/activecli/testing/_conformance/_async/__init__.py by build_sync.py. Do not edit.
"""The tests that run on every runtime."""
