"""Claude Code's subcommands. Whatever reads its prose is in `prose`."""
