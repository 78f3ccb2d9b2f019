"""What a command knows. Nothing here waits, so both twins share it."""
