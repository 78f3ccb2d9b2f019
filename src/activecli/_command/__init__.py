"""What a command knows: its settings, turns, requests and events. Nothing here waits or controls a process."""
