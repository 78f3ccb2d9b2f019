"""Send one message to an installed CLI and stream its answer."""

import argparse
import sys
import threading

from activecli import Command, Permissions
from activecli.cli._exit import UsageError
from activecli.cli._person import put_to_person
from activecli.cli._screen import Screen

_MAX_PIPED_CHARS = 10_000_000
_QUIET_STDIN_SECONDS = 3.0


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("message", nargs="*", help="what to ask; piped input is added below it")
    parser.add_argument("--provider", default="claude", help="the CLI to drive (default: %(default)s)")
    parser.add_argument("--model", help="the model (default: the CLI's own choice)")
    parser.add_argument(
        "--permissions",
        default=Permissions.ASK_BEFORE_EDIT.value,
        metavar="MODE",
        help=f"what may run unasked: {', '.join(Permissions)} (default: %(default)s)",
    )
    parser.add_argument("--dir", help="the agent's working directory (default: the current one)")
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="the longest that the turn may take")


def run(args: argparse.Namespace, screen: Screen) -> None:
    try:
        command = Command.open(
            args.provider, working_dir=args.dir, model=args.model, permissions=args.permissions, timeout=args.timeout
        )
    except ValueError as error:
        raise UsageError(error) from None
    with command, command.send(_message(args.message, screen)) as turn:
        for event in turn:
            screen.show(event)
            put_to_person(event, screen)


def _message(words: list[str], screen: Screen) -> str:
    parts = [part for part in (" ".join(words), _piped(screen)) if part.strip()]
    if not parts:
        raise UsageError(
            'nothing to ask. Give a message, as in `activecli ask "Explain this project"`, or pipe one in.'
        )
    return "\n\n".join(parts)


def _piped(screen: Screen) -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    # A parent that leaves stdin open and silent would otherwise look like a hung agent.
    hint = threading.Timer(
        _QUIET_STDIN_SECONDS, screen.warn, ["waiting for piped input to end (if there is none, add </dev/null)"]
    )
    hint.daemon = True
    hint.start()
    try:
        with open(sys.stdin.fileno(), encoding="utf-8-sig", closefd=False) as stdin:
            text = stdin.read(_MAX_PIPED_CHARS + 1)
    except UnicodeDecodeError:
        raise UsageError("the piped input is not UTF-8 text. Convert it, or name the file in the message.") from None
    finally:
        hint.cancel()
    if len(text) > _MAX_PIPED_CHARS:
        raise UsageError(f"the piped input is over {_MAX_PIPED_CHARS:,} characters. Name the file in the message.")
    return text
