"""What a `Client` runs. A subcommand is a frozen value that makes its arguments and reads its output, with no I/O."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from activecli import _checks

_T_co = TypeVar("_T_co", covariant=True)


class CommandOutput(msgspec.Struct, frozen=True):
    """All that a run wrote. Bytes that are not UTF-8 are U+FFFD. An interactive run writes to the terminal instead."""

    stdout: str
    stderr: str
    exit_code: int

    @property
    def success(self) -> bool:
        """Whether the exit code was 0."""
        return self.exit_code == 0

    def __str__(self) -> str:
        return self.stdout


class Subcommand(Generic[_T_co]):
    """One run of a CLI, which gives a `T`. A subclass defines `to_argv` and `parse`."""

    __slots__ = ()

    cli: ClassVar[str | None] = None
    """The name of the provider that it is for, or `None` for any."""
    repeatable: ClassVar[bool] = False
    """Whether the client's retry policy applies. What changes state is retried only if the call passes a policy."""
    calls_api: ClassVar[bool] = False
    """Whether a failure may be the model API's, and so an `AuthError` or a `RateLimitError`."""
    _hands_over: ClassVar[bool] = False
    """Whether what it starts, such as a browser, is for the user, and stays when the CLI exits."""

    def to_argv(self) -> list[str]:
        """The arguments that follow the program and the client's global arguments."""
        raise NotImplementedError

    def parse(self, output: CommandOutput) -> _T_co:
        """The result. A `ValueError` says that the output cannot be read, and becomes a `CommandFailedError`."""
        raise NotImplementedError

    def accepts(self, output: CommandOutput) -> bool:
        """Whether the run is an answer, to be parsed, and not a failure."""
        return output.success

    def to_stdin(self) -> bytes | None:
        """What to write to the process. With `None` it reads the null device."""
        return None

    def to_env(self) -> Mapping[str, str | None]:
        """Variables for this run alone. They win over the provider's `env`."""
        return {}

    def needs_terminal(self) -> bool:
        """Whether the process gets this program's own stdin, stdout and stderr."""
        return False

    def needs_keyboard(self) -> bool:
        """Whether it would hang unless that stdin is a terminal, and so is refused."""
        return False

    def secrets(self) -> Iterable[str]:
        """What to mask where an error quotes the CLI."""
        return ()

    def describe(self) -> str:
        """Its name in logs and errors, which holds no prompt and no value."""
        return type(self).__name__


class Query(Subcommand[_T_co]):
    """A subcommand that is a turn of the agent. It runs on the turn engine, so `Client.stream` takes it too."""

    __slots__ = ()

    def _preview(self, client: Any) -> Any:
        """A command that has the query's and the client's settings, and is never sent."""
        raise NotImplementedError


@dataclass(frozen=True, init=False, repr=False)
class RawCommand(Subcommand[CommandOutput]):
    """Any subcommand that has no class, as in `RawCommand("plugin", "test", "mod")`. It gives a `CommandOutput`.

    Args:
        subcommand: The first argument.
        *args: The other arguments.
        stdin: What to write to the process. By default it reads the null device.
        interactive: Whether the process gets this program's stdin, stdout and stderr. Nothing is captured then.
    """

    repeatable = True
    calls_api = True

    argv: tuple[str, ...]
    stdin: bytes | None = None
    interactive: bool = False

    def __init__(
        self, subcommand: str, *args: str | PathLike[str], stdin: str | bytes | None = None, interactive: bool = False
    ) -> None:
        if not _checks.argument("subcommand", subcommand).strip():
            raise ValueError("subcommand must not be blank")
        if not isinstance(stdin, str | bytes | None):
            raise _checks.wrong_type("stdin", "a str or bytes", stdin)
        if _checks.boolean("interactive", interactive) and stdin is not None:
            raise ValueError("an interactive command reads the terminal, so it cannot be given stdin")
        data = stdin.encode() if isinstance(stdin, str) else stdin
        vars(self).update(argv=_checks.arguments("args", (subcommand, *args)), stdin=data, interactive=interactive)

    def to_argv(self) -> list[str]:
        return list(self.argv)

    def parse(self, output: CommandOutput) -> CommandOutput:
        return output

    def to_stdin(self) -> bytes | None:
        return self.stdin

    def needs_terminal(self) -> bool:
        return self.interactive

    def secrets(self) -> Iterable[str]:
        """The values in headers, and in whatever looks like `NAME=value`."""
        in_headers = False
        for argument in self.argv:
            if argument.startswith("-"):
                in_headers = argument.startswith(("-H", "--header"))
            if match := re.fullmatch(r"(?s)[^:]*:\s*(.*)" if in_headers else r"(?s)(?:--env=)?\w+=(.*)", argument):
                yield match[1]

    def describe(self) -> str:
        return re.split(r"[\s=]", self.argv[0].strip())[0]

    def __repr__(self) -> str:
        return f"RawCommand({self.describe()!r}{', ...' if self.argv[1:] else ''})"
