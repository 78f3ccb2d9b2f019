"""List the sessions that the CLIs have stored for a folder, or show one."""

import argparse
from typing import TYPE_CHECKING

import msgspec

from activecli._host import discovery
from activecli._host.machine import LOCAL
from activecli._providers import BUILT_IN, resolve
from activecli.cli._activity import describe
from activecli.cli._exit import Exit, UsageError, exit_for
from activecli.cli._options import in_flags
from activecli.cli._places import add_place_options, read_place
from activecli.cli._screen import Screen
from activecli.cli._text import BOLD, DIM, in_order, literal
from activecli.errors import ActiveCliError, CliNotFoundError, ResumeError
from activecli.provider import Provider

if TYPE_CHECKING:
    from activecli._sync.client.client import Client
    from activecli.sessions import SessionInfo, StoredTurn

_LONGEST_TITLE = 80


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("id", nargs="?", metavar="ID", help="the session to show")
    add("--provider", metavar="NAME", help=f"{', '.join(BUILT_IN)} (default: all that are installed)")
    add("--dir", metavar="PATH", help="the sessions' working directory (default: the current one)")
    add("--limit", type=int, metavar="N", help="only the newest N sessions, or the last N turns of one")
    add("--json", action="store_true", help="print JSON")
    add("--timeout", type=float, default=60, metavar="SECONDS", help="for each CLI (default: 60)")
    add_place_options(parser)


def run(args: argparse.Namespace, screen: Screen) -> Exit:
    from activecli._sync.client.client import Client

    if args.limit is not None and args.limit < 1:
        raise UsageError(f"--limit must be at least 1, not {args.limit}")
    try:
        place = read_place(args)
        if place is not None and args.provider is None:
            raise ValueError("name the CLI whose sessions in that place are wanted, with --provider")
        providers = _installed() if args.provider is None else [resolve(args.provider)]
        clients = [Client(provider, working_dir=args.dir, timeout=args.timeout, place=place) for provider in providers]
        return _list(clients, args, screen) if args.id is None else _show(clients, args, screen)
    except ValueError as error:
        raise UsageError(error) from None


def _installed() -> list[Provider]:
    found = []
    for provider in map(resolve, BUILT_IN):
        try:
            discovery.locate(provider, LOCAL.environment(provider))
        except CliNotFoundError:
            continue
        found.append(provider)
    if not found:
        raise CliNotFoundError(f"none of {', '.join(BUILT_IN)} was found. `activecli doctor` says how to install them.")
    return [provider for provider in found if provider.capabilities.sessions]


def _list(clients: "list[Client]", args: argparse.Namespace, screen: Screen) -> Exit:
    """One CLI's failure does not hide the sessions of the others."""
    sessions: list[SessionInfo] = []
    code = Exit.OK
    for client in clients:
        try:
            sessions += client.sessions(args.limit)
        except ActiveCliError as error:
            code = _failed(client, error, screen)
    sessions = sorted(sessions, key=lambda session: session.modified, reverse=True)[: args.limit]
    if args.json:
        screen.json(msgspec.to_builtins(sessions))
        return code
    ids = [literal(session.id) for session in sessions]
    width = max(map(len, ids), default=0)
    for session, shown in zip(sessions, ids, strict=True):
        title = " ".join((session.title or session.preview).split())
        title = title if len(title) <= _LONGEST_TITLE else title[: _LONGEST_TITLE - 3] + "..."
        when = f"{session.modified.astimezone():%Y-%m-%d %H:%M}"
        screen.say(f"{when}  {session.provider:8}  {shown:{width}}  {literal(title)}".rstrip())
    if not sessions and code is Exit.OK:
        screen.note("[no sessions are stored for this folder]")
    return code


def _show(clients: "list[Client]", args: argparse.Namespace, screen: Screen) -> Exit:
    failures = []
    for client in clients:
        try:
            turns = client.read_session(args.id)[-(args.limit or 0) :]
        except ActiveCliError as error:
            if args.provider is not None or not isinstance(error, ResumeError):
                failures.append((client, error))
            continue
        if args.json:
            fields = [{name: getattr(turn, name) for name in ("message", "text", "tool_calls")} for turn in turns]
            screen.json({"id": args.id, "provider": client.provider.name, "turns": msgspec.to_builtins(fields)})
        else:
            for number, turn in enumerate(turns):
                _print(turn, screen, first=not number)
        return Exit.OK
    if failures:  # The session may be one of theirs.
        return max([_failed(client, error, screen) for client, error in failures])
    raise ResumeError(f"no CLI has a session {args.id!r} for this folder. `activecli sessions` lists them.")


def _print(turn: "StoredTurn", screen: Screen, *, first: bool) -> None:
    """Each line is behind a margin, so that no answer can pass for a message or a tool call."""
    if not first:
        screen.say("")
    for line in turn.message.splitlines():
        screen.say(f"> {in_order(line)}", BOLD)
    for call in turn.tool_calls:
        screen.say(f"[{describe(call)}]", DIM)
    for line in turn.text.splitlines():
        screen.say(f"  {in_order(line)}".rstrip())


def _failed(client: "Client", error: ActiveCliError, screen: Screen) -> Exit:
    screen.warn(f"{client.provider.name}: {in_flags(str(error))}")
    return exit_for(error)
