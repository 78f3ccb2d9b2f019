"""A batch: many jobs, each in a command of its own."""
