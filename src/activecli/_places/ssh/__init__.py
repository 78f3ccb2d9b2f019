"""Another machine, reached with the user's own `ssh`."""
