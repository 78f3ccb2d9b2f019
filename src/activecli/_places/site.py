"""What differs between the kinds of place."""

from __future__ import annotations

import errno
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from activecli._files import Files
from activecli.errors import ActiveCliError
from activecli.provider import Provider

Dial = Callable[[], socket.socket]
"""Gives the host's end of a connection that the place has opened. It must not block for long."""
Servers = Mapping[str, Mapping[str, Any]]


class Greeting(msgspec.Struct, frozen=True):
    """What the supervisor says of its place."""

    folder: str
    """For its private files. It does not exist yet."""
    python: str
    account: str
    """The home folder that the user's account names."""
    environ: dict[str, str]


class Site(ABC):
    """A place, for one provider in one working directory. Making one does no I/O, and every method may block."""

    name: str
    """For messages, as in `the sandbox`."""
    lease: float | None = None
    """Seconds of silence after which each end gives up on the other, where a link can freeze."""
    keeps_daemons = False
    """Whether daemons that the command starts here are the user's own, and outlive the link."""

    def __init__(self, provider: Provider, working_dir: str) -> None:
        self.provider, self.working_dir = provider, working_dir
        self.remarks: list[str] = []
        """What the user is to be told when the next CLI starts."""
        self.give_up: Callable[[], bool] = bool
        """Whether nobody wants the start that is under way. Its machine sets it."""

    @abstractmethod
    def command(self, python_args: Sequence[str]) -> tuple[list[str], dict[str, str]]:
        """The arguments and the environment of a program here that runs Python there with these arguments.

        It is called for each link. Raises if the place cannot be had.
        """

    @abstractmethod
    def explain(self, exit_code: int | None, stderr: str) -> ActiveCliError:
        """The cause and the cure, for a command that ended before the supervisor greeted."""

    def surroundings(self, files: Files, there: Mapping[str, str]) -> Mapping[str, str]:
        """The supervisor's variables, with what only the place's files can tell. `environment` gets these."""
        return there

    @abstractmethod
    def environment(self, there: Mapping[str, str]) -> dict[str, str]:
        """The CLI's variables, given the supervisor's own. Of this program's, it gets only those that it must."""

    def services(
        self, files: Files, environ: dict[str, str], urls: Sequence[str], notice: Callable[[str], object]
    ) -> dict[int, Dial]:
        """The ports of the place's loopback that lead to the host, for a CLI that is about to start.

        It may change `environ`. `urls` are those of the command's MCP servers. `notice` is for any thread.
        """
        return {}

    def servers(self, files: Files, given: Servers, urls: Sequence[str]) -> Servers:
        """The MCP servers as the next CLI is to be told of them. `services` follows."""
        return given

    def does_without(self, port: int, code: int, notice: Callable[[str], object]) -> bool:
        """Whether the CLI may start although a port of `services` could not be opened, with this errno."""
        return code == errno.EADDRINUSE

    def login_home(self, files: Files) -> str:
        """What `~` means in a working directory."""
        return files.folder("home")

    def ended(self, notice: Callable[[str], object]) -> None:  # noqa: B027
        """The link of one `command()` is gone, with all that ran there."""


def to_port(port: int) -> Dial:
    """Leads to a port of the host's loopback."""

    def dial() -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", port), 1.0)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    return dial
