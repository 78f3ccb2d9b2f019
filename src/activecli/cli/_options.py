"""The options that subcommands share, and what they describe."""

import argparse
import json
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from activecli import _checks
from activecli._command import placed
from activecli._providers import BUILT_IN, resolve
from activecli._sync.command.command import Command
from activecli.cli._exit import UsageError
from activecli.cli._places import add_place_options, as_flags, read_place
from activecli.permissions import Permissions
from activecli.provider import Provider
from activecli.results import Result

DEFAULT_PROVIDER = "claude"


def add_agent_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--provider", default=DEFAULT_PROVIDER, metavar="NAME", help=f"{', '.join(BUILT_IN)} (default: %(default)s)")
    add("--model", metavar="NAME", help="the model (default: the CLI's own choice)")
    add(
        "--fallback",
        action="append",
        default=[],
        metavar="NAME[:MODEL]",
        help="the CLI that goes on after a usage limit or an outage; may be repeated",
    )
    add(
        "--permissions",
        default=Permissions.ASK_BEFORE_EDIT.value,
        metavar="MODE",
        help=f"what may run unasked: {', '.join(Permissions)} (default: %(default)s)",
    )
    add_trust_options(parser)
    add("--dir", metavar="PATH", help="the agent's working directory (default: the current one)")
    add("--timeout", type=float, metavar="SECONDS", help="the longest that a turn may take")
    add_place_options(parser)


def add_trust_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow",
        action="append",
        metavar="RULE",
        help="a shell command that runs unasked, such as 'pytest *'; may be repeated",
    )
    parser.add_argument(
        "--trust-project",
        action=argparse.BooleanOptionalAction,
        help="whether the project's own hooks, servers and plugins run (default: if you have trusted it in that CLI)",
    )


def in_flags(text: str) -> str:
    """A message of the library's, with the keywords that it advises as they are typed in a command line."""
    return text.replace("trust_project=True", "--trust-project").replace("trust_project=False", "--no-trust-project")


def add_command_options(parser: argparse.ArgumentParser) -> None:
    add_agent_options(parser)
    add = parser.add_argument
    add("--resume", metavar="ID", help="continue this session")
    add("--attach", action="append", default=[], metavar="PATH", help="an image, file or folder; may be repeated")


def add_schema_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--schema", help="a JSON Schema, or its file; an answer is then JSON that fits it")


def read_schema(given: str | None) -> dict[str, Any] | None:
    if given is None:
        return None
    from activecli._typed.output import Output

    try:
        schema = json.loads(given if given.lstrip().startswith("{") else Path(given).expanduser().read_bytes())
        if not isinstance(schema, dict):
            raise ValueError("it is not a JSON object")
        Output(schema)
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise UsageError(f"--schema takes a JSON Schema or its file, and this cannot be used: {error}") from None
    return schema


def read_fallback(given: list[str], choose: Callable[[str], Provider] = resolve) -> list[tuple[Provider, str | None]]:
    """A model's name may have colons of its own."""
    choices = []
    for text in given:
        name, colon, model = text.partition(":")
        try:
            choices.append((choose(name), _checks.word("the model", model) if colon else None))
        except ValueError as error:
            raise UsageError(f"--fallback takes NAME or NAME:MODEL, and {text!r} cannot be used: {error}") from None
    return choices


def open_command(
    args: argparse.Namespace, choose: Callable[[str], Provider] = resolve, *, checkpoints: bool = False
) -> Command:
    try:
        return Command.open(
            choose(args.provider),
            working_dir=args.dir,
            model=args.model,
            permissions=args.permissions,
            allow=args.allow,
            trust_project=args.trust_project,
            timeout=args.timeout,
            resume=args.resume,
            fallback=read_fallback(args.fallback, choose),
            checkpoints=checkpoints,
            place=read_place(args),
        ).set_attachments(args.attach)
    except ValueError as error:
        raise UsageError(error) from None


def resume_options(command: Command, result: Result[Any]) -> str:
    """The options that continue the session of `result`, from the current directory."""
    words = [] if result.provider == DEFAULT_PROVIDER else ["--provider", result.provider]
    words += as_flags(place := command._state.options.place)
    if command.working_dir != os.getcwd() or placed.is_remote(place):
        words += "--dir", command.working_dir
    return shlex.join([*words, "--resume", result.session_id or ""])
