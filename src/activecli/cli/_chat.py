"""Hold a conversation, in which the provider, the model and the mode can be switched."""

import argparse
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from activecli._host import discovery
from activecli._host.environment import environment
from activecli._providers import BUILT_IN, resolve
from activecli._sync.command.command import Command
from activecli._sync.command.turn import Turn
from activecli.cli import _listings, _status, _undo
from activecli.cli._activity import todo_rows
from activecli.cli._exit import UsageError
from activecli.cli._options import add_command_options, in_flags, open_command, read_fallback, resume_options
from activecli.cli._person import put_to_person
from activecli.cli._screen import Screen, summary
from activecli.cli._text import Page, Row, literal, write
from activecli.errors import ActiveCliError, CheckpointError
from activecli.events import UsageEvent
from activecli.permissions import Permissions
from activecli.provider import Provider

T = TypeVar("T")

_HELP = """\
/provider [NAME]     switch CLI; the new one is told the conversation so far
/model [NAME]        switch model, or list the models; `default` leaves it to the CLI
/permissions [MODE]  switch what may run unasked
/attach [PATH]       send a file or folder with the next message; with no path, send none
/compact [HOW]       have the CLI replace its history with a summary
/status              show the settings, the session, the context, the quota and the cost so far
/todos               show the agent's to-do list
/mcp                 show the CLI's MCP servers, and whether they work
/commands            list the CLI's own commands and skills
/run NAME [TEXT]     run one of those
/diff                show what this conversation's turns have changed in the files
/undo                take back the last turn, and its changes to files
/undo conversation   take back the last turn, and leave the files as they are
/fork                go on in a copy of the conversation
/back                leave a fork for the conversation that it was made from
/new                 start a new conversation with the same settings
/quit, /exit         leave, as Ctrl-D does
Ctrl-C interrupts a turn. End a line with \\ to go on in the next. Begin with // to send a leading /."""
# These CLIs leave their to-do tools off unless they are asked for.
_ASKED_FOR_TODOS = "claude", "codex", "qwen"


def configure(parser: argparse.ArgumentParser) -> None:
    add_command_options(parser)
    parser.add_argument(
        "--checkpoints",
        action=argparse.BooleanOptionalAction,
        help="whether to record each turn's changes to files, for /undo and /diff (default: yes, but not over SSH)",
    )


def run(args: argparse.Namespace, screen: Screen) -> None:
    chat = _Chat(args, screen)
    try:
        chat.hold()
    finally:
        chat.close()


class _Chat:
    """A person at the keyboard can go on after an error or Ctrl-C. A script cannot see them, so they end it."""

    def __init__(self, args: argparse.Namespace, screen: Screen) -> None:
        args.checkpoints = args.ssh is None if args.checkpoints is None else args.checkpoints
        self.command = open_command(args, _with_todos, checkpoints=args.checkpoints)
        self._fixed = {name: getattr(args, name) for name in ("allow", "trust_project", "timeout", "checkpoints")}
        self._fixed["place"] = self.command._state.options.place
        self._fixed["fallback"] = read_fallback(args.fallback, _with_todos)
        self._chosen = self.command.provider, self.command.model  # By the person, and not by a fallback.
        self._originals: list[Command] = []  # Those that were left for a fork, oldest first. They have no process.
        self._rewound: set[Command] = set()  # Those that have had no turn since an /undo.
        self._screen = screen
        self._cost: float | None = None  # Of the conversation, with the running turn so far.
        screen.status = lambda: _status.facts(self.command.context, self.command.quota, self._cost)
        self._attended = sys.stdin is not None and sys.stdin.isatty()
        self._actions: dict[str, Callable[[str], None]] = {
            "provider": self._provider,
            "model": self._model,
            "permissions": self._permissions,
            "attach": self._attach,
            "compact": self._compact,
            "status": self._status,
            "todos": self._todos,
            "mcp": lambda _: self._list(_listings.servers, self.command.mcp_status()),
            "commands": lambda _: self._list(_listings.commands, self.command.slash_commands()),
            "run": self._run,
            "diff": lambda _: _undo.show_diff(self.command, screen),
            "undo": self._undo,
            "fork": self._fork,
            "back": self._back,
            "new": self._new,
            "help": lambda _: screen.tell(_HELP),
        }

    def hold(self) -> None:
        _check_usable(self.command)
        if self._attended:
            _edit_lines()
            self._screen.note(f"{self._settings()}\n/help lists the commands. Ctrl-D leaves.")
        while True:
            try:
                self._cost = self.command.total_cost_usd
                self._screen.show_status()
                line = self._read()
                if line is None or line.strip() in ("/quit", "/exit"):
                    break
                self._take(line)
            except KeyboardInterrupt:
                if not self._attended:
                    raise
                self._screen.interrupted("[interrupted; Ctrl-D leaves]")
            except (ActiveCliError, UsageError) as error:
                if not self._attended:
                    raise
                self._screen.warn(in_flags(str(error)))
        self._hint_resume()

    def close(self) -> None:
        for command in self.command, *self._originals:
            command.close()

    def _read(self) -> str | None:
        lines: list[str] = []
        try:
            while (line := self._line("... " if lines else f"\n{self.command.provider.name}> ")).endswith("\\"):
                lines.append(line[:-1])
        except EOFError:
            if self._attended:
                self._screen.note("")
                return None
            return "\n".join(lines) or None
        except UnicodeDecodeError:
            raise UsageError(f"the input is not {sys.stdin.encoding} text") from None
        return "\n".join([*lines, line])

    def _line(self, prompt: str) -> str:
        if sys.stdin is None:
            raise EOFError
        if self._attended and sys.stdout.isatty():
            write(sys.stdout, "\n" * prompt.count("\n"))
            return input(prompt.lstrip("\n"))
        if self._attended:
            write(sys.stderr, prompt)
        if not (line := sys.stdin.buffer.readline()):
            raise EOFError
        return line.decode(sys.stdin.encoding).removeprefix("\ufeff").rstrip("\r\n")

    def _take(self, line: str) -> None:
        # A path such as /etc/hosts is no command.
        if match := re.fullmatch(r"/([a-z]+)(?:\s+(.*))?", line.strip(), re.DOTALL):
            if match[1] not in self._actions:
                raise UsageError(f"there is no /{match[1]}. /help lists the commands; //{match[1]} sends it as text.")
            try:
                self._actions[match[1]](match[2] or "")
            except ValueError as error:
                raise UsageError(error) from None
        elif line.strip():
            self._send(line[1:] if line.startswith("//") else line)

    def _send(self, message: str, *, expand: bool = False) -> None:
        self._cost = before = self.command.total_cost_usd
        with self._screen.turn(), _undo.send(self.command, message, self._screen, expand=expand) as turn:
            self._rewound.discard(self.command)
            try:
                self._follow(turn, before)
            except CheckpointError as error:  # The agent has done its work all the same.
                self._screen.warn(error.args[0])

    def _follow(self, turn: Turn[Any], before: float | None) -> None:
        for event in turn:
            if isinstance(event, UsageEvent) and before is not None and event.cost_usd is not None:
                self._cost = before + event.cost_usd
            self._screen.show(event)
            put_to_person(event, self._screen)
        self._screen.note(f"[{summary(turn.result())}]")

    def _compact(self, instructions: str) -> None:
        self._screen.note("[compacting the conversation]")
        result = self.command.compact(instructions or None)
        self._screen.note(f"[{'compacted' if result.status == 'completed' else result.status}: {summary(result)}]")

    def _run(self, line: str) -> None:
        if not line:
            raise UsageError("/run takes the name of a command or skill. /commands lists them.")
        wanted = line.lstrip("/$")
        for offered in self.command.slash_commands():
            if re.match(rf"{re.escape(offered.name)}(\s|$)", wanted):  # A name may have spaces in it.
                self._send(offered.prefix + wanted, expand=True)
                return
        raise UsageError(
            f"{self.command.provider.name} does not offer {line.split()[0]!r}. /commands lists what it does."
        )

    def _list(self, lay_out: Callable[[list[T], Page], Iterable[Row]], items: list[T]) -> None:
        self._screen.tell_rows(partial(lay_out, items))

    def _todos(self, _: str) -> None:
        if (items := self.command.todos) is None:
            self._screen.tell(f"{self.command.provider.name} has told of no to-do list.")
        else:
            self._screen.tell_rows(partial(todo_rows, items))

    def _provider(self, name: str) -> None:
        if name:
            self._switch("provider", _with_todos(name))
        else:
            self._screen.tell(f"{self.command.provider.name} (one of {', '.join(BUILT_IN)})")

    def _model(self, name: str) -> None:
        if name:
            self._switch("model", name)
            return
        for model in self.command.models():
            mark = "*" if model.id == (self.command.model or "default") else " "
            self._screen.tell(literal(f"{mark} {model.id:28} {model.description or model.name}"))

    def _permissions(self, name: str) -> None:
        if name:
            self._switch("permissions", name)
        else:
            self._screen.tell(f"{self.command.permissions} (one of {', '.join(Permissions)})")

    def _attach(self, path: str) -> None:
        self._switch("attachments", [*self.command.attachments, *_paths(path)] if path else [])

    def _switch(self, setting: str, value: object) -> None:
        """Refuse now what the next message would fail on, and keep the setting that worked."""
        before = getattr(self.command, setting)
        setattr(self.command, setting, value)
        try:
            _check_usable(self.command)
        except BaseException:
            setattr(self.command, setting, before)
            raise
        if setting in ("provider", "model"):
            self._chosen = self.command.provider, self.command.model
        self._screen.note(self._settings())

    def _status(self, _: str) -> None:
        command = self.command
        cost = "unknown" if command.total_cost_usd is None else f"${command.total_cost_usd:.4f}"
        self._screen.tell(f"{self._settings()}\nsession {command.session_id or 'not started'}")
        self._screen.tell(f"turns {len(command.history)}, cost {cost}")
        # At a terminal, the status line follows anyway.
        if not sys.stderr.isatty() and (told := _status.facts(command.context, command.quota, None)):
            self._screen.tell("\n".join(told))

    def _undo(self, what: str) -> None:
        _undo.undo(self.command, what, self._screen)
        self._rewound.add(self.command)

    def _fork(self, _: str) -> None:
        old = self.command
        fork = old.fork(checkpoints=_undo.has_checkpoints(old)).set_attachments(old.attachments)
        self._originals.append(old)
        self.command = fork
        if old in self._rewound:
            self._rewound.add(fork)
        old.stop()
        self._screen.tell("This is a fork, in the same folder. /back returns to the original.")
        if way := self._way_to(old):
            self._screen.tell(f"To continue the original later: {way}")

    def _back(self, _: str) -> None:
        if not self._originals:
            raise UsageError("this conversation is no fork. /fork makes one.")
        fork, self.command = self.command, self._originals.pop()
        fork.close()
        self._screen.tell("This is the original again. The files are as the fork left them.")
        if (way := self._way_to(fork)) and way != self._way_to(self.command):
            self._screen.tell(f"To continue the fork later: {way}")

    def _new(self, _: str) -> None:
        old, (provider, model) = self.command, self._chosen
        self._hint_resume()
        old.stop()
        self.command = Command.open(
            provider,
            working_dir=old.working_dir,
            model=model,
            permissions=old.permissions,
            **self._fixed,
        )
        for command in old, *self._originals:
            command.close()
        self._originals.clear()
        self._rewound.clear()
        self._screen.note("[new conversation]")

    def _settings(self) -> str:
        command = self.command
        line = f"{command.provider.name}, model {command.model or 'default'}, mode {command.permissions}"
        attached = "".join(f"\nattached: {literal(str(item))}" for item in command.attachments)
        place = f" in {literal(repr(where))}" if (where := self._fixed["place"]) else ""
        return f"{line}, in {literal(command.working_dir)}{place}{attached}"

    def _hint_resume(self) -> None:
        if way := self._way_to(self.command):
            self._screen.note(f"To continue: {way}")

    def _way_to(self, command: Command) -> str | None:
        """The command line that resumes a conversation. A CLI may store a rewind only with the next message."""
        if not (history := command.history) or not history[-1].session_id:
            return None
        caveat = "\nThat session may still have the turns that were undone last." if command in self._rewound else ""
        return f"activecli chat {resume_options(command, history[-1])}{caveat}"


def _with_todos(name: str) -> Provider:
    provider = resolve(name)
    return provider.replace(todos=True) if provider.name in _ASKED_FOR_TODOS else provider


def _paths(typed: str) -> list[str]:
    """One path as it is, or else those of files that were dropped on a terminal, which quotes them for a shell."""
    if sys.platform == "win32":
        return [typed.strip('"')]
    with suppress(ValueError):  # a quote that is not closed
        words = shlex.split(typed)
        if not os.path.exists(os.path.expanduser(typed)) and all(os.path.exists(os.path.expanduser(w)) for w in words):
            return words
    return [typed]


def _check_usable(command: Command) -> None:
    if command._state.options.place is None:
        discovery.locate(command.provider, environment(command.provider))
    command.to_payload()


def _edit_lines() -> None:
    """Give `input()` editing and history where Python has them, and keep a pasted text in one message."""
    if sys.platform != "win32" and sys.stdout.isatty():
        with suppress(ImportError):
            import readline

            if "libedit" not in (readline.__doc__ or "") and os.environ.get("TERM") != "dumb":
                readline.parse_and_bind("set enable-bracketed-paste on")
