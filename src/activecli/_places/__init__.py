"""Running a CLI somewhere else: in a sandbox, over SSH or in a container.

A `Site` knows the command that runs Python there. A `Link` starts it, sends it the code in `far`, and then talks to
that over its stdio. A `PlaceMachine` turns all that a `Machine` does into calls on a link.
Whatever comes back is untrusted.
"""
