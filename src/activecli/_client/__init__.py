"""The parts of a client that do not wait."""
