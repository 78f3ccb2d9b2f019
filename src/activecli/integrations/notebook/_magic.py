"""`%%agent` sends a cell to one conversation that lasts as long as the kernel. `%agent` sets it up or shows it."""

from __future__ import annotations

import argparse
import shlex
from collections import ChainMap
from typing import Any, NoReturn

from activecli._command import placed
from activecli._command.options import checked_place
from activecli._providers import BUILT_IN, resolve
from activecli._sync.command.command import Command
from activecli.cli._options import add_trust_options, in_flags
from activecli.cli._places import add_place_options, read_place
from activecli.cli._screen import prose
from activecli.errors import ActiveCliError
from activecli.integrations.notebook import _history
from activecli.integrations.notebook._live import show
from activecli.permissions import Permissions
from activecli.provider import Provider

_PLAIN_TYPES: dict[str, type] = {"bool": bool, "int": int, "float": float, "str": str}


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext activecli` calls. Loading it again keeps the conversation."""
    _history.watch()
    if hasattr(shell.find_cell_magic("agent"), "conversation"):
        return
    conversation = _Conversation(shell)

    def agent(line: str, cell: str | None = None) -> None:
        try:
            conversation.run(line, cell)
        except (ActiveCliError, KeyboardInterrupt) as error:
            # It is raised, so that "run all" stops here, but the library's frames would tell the reader nothing.
            brief = prose(f"{type(error).__name__}: {in_flags(str(error)) or 'the conversation can go on'}")
            vars(error)["_render_traceback_"] = [brief].copy
            raise

    agent.__doc__ = _parser().format_help()
    vars(agent)["conversation"] = conversation
    shell.register_magic_function(agent, "line_cell", "agent")


def _refuse(message: object) -> NoReturn:
    from IPython.core.error import UsageError

    raise UsageError(prose(str(message))) from None


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _refuse(f"{message}. `%agent?` lists the options.")


def _parser() -> _Parser:
    about = "Send the cell to a coding agent. All cells share one conversation, which %agent alone displays."
    parser = _Parser(prog="%%agent", description=about, add_help=False, allow_abbrev=False)
    add = parser.add_argument
    add(
        "--provider",
        metavar="NAME",
        help=f"{', '.join(BUILT_IN)}, or a variable that holds a Provider (at first: claude)",
    )
    add("--model", metavar="NAME", help="the model; `default` leaves it to the CLI")
    add("--permissions", metavar="MODE", help=f"{', '.join(Permissions)} (at first: ask-before-edit)")
    add_trust_options(parser)
    add("--checkpoints", action=argparse.BooleanOptionalAction, help="record and show each turn's changes to files")
    add(
        "--fallback",
        action="append",
        metavar="NAME[:MODEL]",
        help="a provider that takes over after a usage limit or an outage; may be repeated; `none` for no fallback",
    )
    add_place_options(parser)
    add("--place", metavar="VARIABLE", help="a Sandbox, Ssh or Container of your own; `none` for no place")
    add("--new", action="store_true", help="start a new conversation")
    add("--dir", metavar="PATH", help="the working directory of a new conversation")
    add("--resume", metavar="ID", help="the session that a new conversation continues")
    add("--command", metavar="VARIABLE", help="go on with a Command of your own")
    add("--attach", action="append", default=[], metavar="PATH", help="a file or folder to send with this cell")
    add("--timeout", type=float, metavar="SECONDS", help="the longest that this cell's turn may take")
    add("--output", metavar="VARIABLE", help="a type or JSON Schema for this cell's answer")
    add("--to", metavar="VARIABLE", help="where to store this cell's Result")
    return parser


def _words(line: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""  # A backslash is part of a Windows path.
    return list(lexer)


class _Conversation:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._command: Command | None = None
        self._borrowed = False

    def run(self, line: str, cell: str | None) -> None:
        try:
            args = _parser().parse_args(_words(line))
            if cell is None and (args.attach or args.output or args.to or args.timeout is not None):
                _refuse("--attach, --output, --timeout and --to are for one message: use them with %%agent")
            if args.to is not None and not args.to.isidentifier():
                _refuse(f"--to takes the name of a variable, not {args.to!r}")
            output = None if args.output is None else self._variable(args.output, _PLAIN_TYPES)
            command = self._set_up(args)
            if cell is None:
                self._shell.display_pub.publish(*self._shell.display_formatter.format(command))
                return
            turn = command.send(cell.strip(), attachments=args.attach, timeout=args.timeout, output=output)
        except (ValueError, TypeError) as error:
            _refuse(error)
        show(turn)
        if args.to is not None:
            self._shell.user_ns[args.to] = turn.result()

    def _set_up(self, args: argparse.Namespace) -> Command:
        """Try the options on a command that never runs, so that a wrong one changes nothing."""
        current = self._command if args.command is None else self._variable(args.command)
        if args.command is not None and not isinstance(current, Command):
            _refuse(f"--command takes a Command, and {args.command} is of type {type(current).__name__}")
        if args.command is not None and args.new:
            _refuse("--command goes on with that command's conversation, so it cannot go with --new")
        provider = self._provider(args.provider) if args.provider else current.provider if current else "claude"
        before = current._state.options if current else None
        place = self._place(args, old := before and before.place)
        same_disk = place == old or not (placed.is_remote(place) or placed.is_remote(old))
        folder = placed.working_dir(place, args.dir or (current.working_dir if current and same_disk else None))
        allow: Any = args.allow or (before and before.allow)
        # Trust was given to a folder, so it does not go along to another.
        trusted = before.trust_project if before and same_disk and folder == before.working_dir else None
        fresh = Command.open(
            provider,
            working_dir=folder,
            model=args.model or (current.model if current and current.provider == provider else None),
            permissions=args.permissions or (current.permissions if current else Permissions.ASK_BEFORE_EDIT),
            allow=allow,
            trust_project=trusted if args.trust_project is None else args.trust_project,
            resume=args.resume,
            place=place,
            checkpoints=bool(before and before.checkpoints) if args.checkpoints is None else args.checkpoints,
            fallback=self._fallback(args.fallback) if args.fallback else before.fallback if before else None,
        )
        fresh._try_out()
        if current is None or args.new:
            return self._adopt(fresh, borrowed=False)
        if place != old:
            _refuse("a conversation stays in its place: add --new")
        if fresh.working_dir != current.working_dir or args.resume not in (None, current.session_id):
            _refuse("--dir and --resume are for a new conversation: add --new")
        if any(getattr(fresh._state.options, name) != getattr(before, name) for name in ("allow", "trust_project")):
            _refuse("--allow and --trust-project are for a new conversation: add --new")
        if any(getattr(fresh._state.options, name) != getattr(before, name) for name in ("checkpoints", "fallback")):
            _refuse("--checkpoints and --fallback are for a new conversation: add --new")
        current.provider, current.permissions = fresh.provider, fresh.permissions
        if args.model:
            current.model = args.model
        return self._adopt(current, borrowed=self._borrowed or args.command is not None)

    def _adopt(self, command: Command, *, borrowed: bool) -> Command:
        if command is not self._command:
            if self._command is not None and not self._borrowed:
                self._command.close()
            self._command, self._borrowed = command, borrowed
        return command

    def _place(self, args: argparse.Namespace, before: Any) -> Any:
        named = read_place(args)
        if args.place is None:
            return named or before
        if named is not None:
            _refuse("--place cannot go with --sandbox, --ssh or --container")
        if args.place == "none":
            return None
        return checked_place("--place", self._variable(args.place))

    def _provider(self, name: str) -> Provider:
        """A variable wins if it holds a provider, as `claude = Claude(effort="high")` is meant to."""
        value = self._shell.user_ns.get(name)
        is_provider = isinstance(value, Provider) or (isinstance(value, type) and issubclass(value, Provider))
        return resolve(value if is_provider else name)

    def _fallback(self, entries: list[str]) -> list[tuple[Provider, str | None]]:
        parts = [entry.partition(":") for entry in entries if entry != "none"]
        return [(self._provider(name), model or None) for name, _, model in parts]

    def _variable(self, name: str, built_in: dict[str, type] | None = None) -> Any:
        known = ChainMap(self._shell.user_ns, built_in or {})
        if name not in known:
            _refuse(f"there is no variable named {name!r}")
        return known[name]
