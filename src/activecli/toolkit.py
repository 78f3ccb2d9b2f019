"""The subcommands behind `Client`'s own methods, for one CLI. Provisional, like `activecli.adapter`."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from activecli import _wire
from activecli.adapter import Launch, Setup
from activecli.errors import TurnFailedError
from activecli.provider import Provider
from activecli.status import AuthStatus, McpServer, Version
from activecli.subcommand import CommandOutput, Subcommand

_T = TypeVar("_T")
_J = TypeVar("_J", dict[str, Any], list[Any])

_ESCAPE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[@-Z\\^_])"


def plain(text: str) -> str:
    """Text without colours, hyperlinks, cursor movements and carriage returns."""
    return re.sub(_ESCAPE, "", text).replace("\r\n", "\n")


def find_json(text: str, kind: type[_J], key: str | None = None) -> _J:
    """The first object or array, with `key` if given, that has its lines to itself. Noise around it is passed over."""
    import json

    text, decoder, end = plain(text).lstrip("\ufeff"), json.JSONDecoder(strict=False), 0
    for start in re.finditer(r"(?m)^[\[{]", text):
        if start.start() < end:
            continue
        try:
            value, end = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            continue
        if isinstance(value, kind) and (key is None or key in value) and not text[end:].partition("\n")[0].strip():
            found: _J = _wire.scrub(value)
            return found
    raise ValueError(f"it holds no JSON {'array' if kind is list else 'object'}" + (f" with {key!r}" if key else ""))


class Fixed(Subcommand[_T]):
    """A run that always has the same arguments, and changes nothing."""

    repeatable = True
    words: ClassVar[str]

    def to_argv(self) -> list[str]:
        return self.words.split()

    def describe(self) -> str:
        return self.words


class Probe(Subcommand[bool]):
    """Asks for a subcommand's help, from which `known` tells whether the CLI has it."""

    repeatable = True

    def __init__(self, word: str, known: Callable[[str], bool]) -> None:
        self._word = word
        self._known = known

    def to_argv(self) -> list[str]:
        return [self._word, "--help"]

    def describe(self) -> str:
        return "--help"

    def accepts(self, output: CommandOutput) -> bool:
        return output.exit_code >= 0  # If the CLI is broken, the run itself will show how.

    def parse(self, output: CommandOutput) -> bool:
        return self._known(output.stdout + output.stderr)


class Login(Subcommand[CommandOutput]):
    """A run that shows a URL, and exits once the user has been there."""

    _hands_over = True
    _not_in_a_place: ClassVar[str] = ""
    """Why it cannot end there, and the cure."""
    url_pattern: ClassVar[str] = r"https://\S+/oauth/authorize\S*"
    takes_code: ClassVar[bool] = False
    """Whether it reads a code from stdin."""

    def __init__(self, name: str, argv: Sequence[str]) -> None:
        self._name = name
        self._argv = tuple(argv)

    def to_argv(self) -> list[str]:
        return list(self._argv)

    def describe(self) -> str:
        return self._name

    def parse(self, output: CommandOutput) -> CommandOutput:
        return output

    def find(self, text: str) -> tuple[str, str | None] | None:
        """The URL, and any code to enter there, once all of both is in what a stream has had so far."""
        match = re.search(rf"({self.url_pattern})\s", plain(text))
        return (match[1].rstrip(".,;:!?)]}>'\""), None) if match else None


class VersionCommand(Fixed[Version]):
    words = "--version"

    def parse(self, output: CommandOutput) -> Version:
        text = plain(output.stdout)
        # Wrappers and version managers print notices with versions of their own, so a line that leads with one wins.
        for before in r"(?m)^v?", r"(?m)^\S+ v?", r"(?<![\w.])v?":
            if match := re.search(before + r"(\d+\.\d+\.\d+)", text):
                return Version.parse(match[1])
        raise ValueError("it holds no version number")


class Toolkit:
    """A provider may have one as its attribute `toolkit`. A method returns `None` if the CLI has no such command."""

    tested: ClassVar[tuple[Version, Version] | None] = None
    """The oldest and the newest version that the library is meant for."""
    login_advice: ClassVar[str] = "Log in with the CLI's own command."
    env: ClassVar[tuple[tuple[str, str], ...]] = ()
    """Variables for every subcommand, unless the provider's `env` names them."""

    def launch(self, provider: Provider, launch: Launch, setup: Setup, environ: Mapping[str, str]) -> Launch:
        """A subcommand's launch, changed so that no code of an untrusted project runs. `setup` holds only
        `working_dir`, `trust_project` and the `machine` whose files may be read.
        """
        return launch

    def tested_for(self, version: Version) -> tuple[Version, Version] | None:
        """`tested` for an installed version. Override it if each major version has a range of its own."""
        return self.tested

    def version(self) -> Subcommand[Version] | None:
        return VersionCommand()

    def auth_status(self) -> Subcommand[AuthStatus] | None:
        return None

    def mcp_servers(self) -> Subcommand[list[McpServer]] | None:
        return None

    def login(self, options: Mapping[str, Any]) -> Login | None:
        return None

    def probe(self, word: str, global_args: tuple[str, ...]) -> Subcommand[bool] | None:
        """For a CLI that takes an unknown subcommand for a prompt: a harmless run that says whether it knows this."""
        return None

    def classify(self, output: CommandOutput) -> TurnFailedError | None:
        """The error for a failed run, if the model's API was the cause."""
        return None


def toolkit_of(provider: Provider) -> Toolkit:
    return own if isinstance(own := getattr(provider, "toolkit", None), Toolkit) else Toolkit()
