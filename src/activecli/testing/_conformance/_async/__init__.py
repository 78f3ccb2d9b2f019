"""The tests that run on every runtime."""
