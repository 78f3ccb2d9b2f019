"""How `Client` runs the subcommands of OpenCode 2. This blocks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from activecli._providers.acp.opencode.v2.launch import SERVE, Configuration
from activecli.adapter import Launch, Setup

# These refuse `--standalone`.
_WITHOUT_CLIENT = (
    *("serve", "service", "pair", "upgrade", "update", "uninstall", "acp"),
    *("debug paths", "debug heap-dump", "mcp add", "plugin add", "plugin remove"),
)


def launch(wanted: Launch, setup: Setup, environ: Mapping[str, str], given: Mapping[str, Any]) -> Launch:
    """Unless the arguments name a server, a private one is used: the shared one has its own settings, and stays."""
    configuration, args = Configuration(setup, environ, given), wanted.args
    env = configuration.for_store() if args == [*SERVE] else configuration.for_subcommand()
    has_server = any(str(each).partition("=")[0] in ("--server", "--standalone") for each in args)
    if not (has_server or any(args[: len(words)] == words for words in map(str.split, _WITHOUT_CLIENT))):
        end = args.index("--") if "--" in args else len(args)
        args = [*args[:end], "--standalone", *args[end:]]
    return Launch(args, {**wanted.env, **env}, configuration.left_out)
