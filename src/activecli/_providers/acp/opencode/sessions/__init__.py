"""The sessions in OpenCode's database."""
