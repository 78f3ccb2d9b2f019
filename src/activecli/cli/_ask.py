"""Send one message to an installed CLI and stream its answer."""

import argparse
import sys
import threading
from typing import Any

from activecli._sync.command.command import Command
from activecli.cli._exit import UsageError
from activecli.cli._options import add_command_options, add_schema_option, open_command, read_schema, resume_options
from activecli.cli._person import put_to_person
from activecli.cli._screen import Screen, summary
from activecli.errors import ActiveCliError
from activecli.events import ProviderChangedEvent, TextDeltaEvent, TextEvent
from activecli.results import Result

_MAX_PIPED_CHARS = 10_000_000
_QUIET_STDIN_SECONDS = 3.0


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("message", nargs="*", help="what to ask; piped input is added below it")
    add_command_options(parser)
    add_schema_option(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the whole result, or the error, as one JSON object")
    form.add_argument("--events", action="store_true", help="print each event as a line of JSON")
    parser.add_argument("--dry-run", action="store_true", help="show what would be run and sent, and run nothing")


def run(args: argparse.Namespace, screen: Screen) -> None:
    try:
        schema = read_schema(args.schema)
        with open_command(args) as command:
            command.message = _message(args.message, screen, optional=bool(args.attach))
            if args.dry_run:
                _preview(command, schema, screen, as_json=args.json or args.events)
            else:
                _take_turn(command, schema, args, screen)
    except (ActiveCliError, UsageError) as error:
        if args.json:
            screen.json(_failure(error))
        raise


def _take_turn(command: Command, schema: dict[str, Any] | None, args: argparse.Namespace, screen: Screen) -> None:
    prints_text = schema is None and not args.json and not args.events
    with screen.turn(), command.send(output=schema) as turn:
        for event in turn:
            if args.events:
                screen.json(event.to_dict())
                if isinstance(event, ProviderChangedEvent):
                    screen.show(event)
            elif prints_text or not isinstance(event, TextDeltaEvent | TextEvent):
                screen.show(event)
            put_to_person(event, screen)
        result = turn.result()
    if args.json:
        screen.json(result.to_dict())
    elif schema is not None and not args.events:
        screen.json(result.output)
    screen.note(f"[{summary(result)}]")
    if result.session_id:
        screen.note(f"[to continue: {resume_options(command, result)}]")


def _preview(command: Command, schema: dict[str, Any] | None, screen: Screen, *, as_json: bool) -> None:
    text = command.inspect(output=schema)
    if as_json:
        rows = (line.partition(":") for line in text.split("\n"))
        screen.json({name.replace(" ", "_"): value.strip() for name, _, value in rows} | {"schema": schema})
    else:
        screen.say(text)


def _failure(error: Exception) -> dict[str, Any]:
    known = error if isinstance(error, ActiveCliError) else ActiveCliError()
    so_far = known.result or Result(text="", provider=known.provider or "", session_id=known.session_id)
    return so_far.to_dict() | {"status": "failed", "error": {"type": type(error).__name__, "message": str(error)}}


def _message(words: list[str], screen: Screen, *, optional: bool) -> str:
    typed = "" if words == ["-"] else " ".join(words)  # By custom, a dash stands for the piped input.
    parts = [part for part in (typed, _piped(screen)) if part.strip()]
    if not parts and not optional:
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
