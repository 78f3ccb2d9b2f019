"""A command: the handles that users hold, and the driver that does their work."""
