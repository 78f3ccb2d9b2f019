"""A client: one-shot runs of a CLI's subcommands, logins and queries."""
