"""OpenCode: ACP on stdio, and its own HTTP server for what ACP leaves out."""
