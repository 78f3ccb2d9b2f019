"""The options that `ask` and `chat` share, and the command that they describe."""

import argparse
import os
import shlex
from typing import Any

from activecli import Command, Permissions, Result
from activecli._providers import BUILT_IN
from activecli.cli._exit import UsageError


def add_command_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--provider", default="claude", metavar="NAME", help=f"{', '.join(BUILT_IN)} (default: %(default)s)"
    )
    parser.add_argument("--model", metavar="NAME", help="the model (default: the CLI's own choice)")
    parser.add_argument(
        "--permissions",
        "--mode",
        default=Permissions.ASK_BEFORE_EDIT.value,
        metavar="MODE",
        help=f"what may run unasked: {', '.join(Permissions)} (default: %(default)s)",
    )
    parser.add_argument("--dir", metavar="PATH", help="the agent's working directory (default: the current one)")
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="the longest that a turn may take")
    parser.add_argument("--resume", metavar="ID", help="continue this session")
    parser.add_argument(
        "--attach", action="append", default=[], metavar="PATH", help="an image, file or folder; may be repeated"
    )


def open_command(args: argparse.Namespace) -> Command:
    try:
        return Command.open(
            args.provider,
            working_dir=args.dir,
            model=args.model,
            permissions=args.permissions,
            timeout=args.timeout,
            resume=args.resume,
        ).set_attachments(args.attach)
    except ValueError as error:
        raise UsageError(error) from None


def resume_options(command: Command, result: Result[Any]) -> str:
    """The options that continue the session of `result`, from the current directory."""
    words = [] if result.provider == "claude" else ["--provider", result.provider]
    if command.working_dir != os.getcwd():
        words += "--dir", command.working_dir
    return shlex.join([*words, "--resume", result.session_id or ""])
