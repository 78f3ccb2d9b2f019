"""OpenCode 2, as a private `opencode serve`. Its ACP bridge would run the agent in a service that outlives us."""
