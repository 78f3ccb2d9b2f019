"""Benchmarks of the host's cost. Run `python -m benchmarks --help`."""
