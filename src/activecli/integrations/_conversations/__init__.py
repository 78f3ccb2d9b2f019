"""The inside of `web.Conversations`: which commands are in memory, and how they are stored."""
