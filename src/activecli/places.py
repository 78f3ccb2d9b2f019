"""Where a CLI runs, if not beside this program. A place is a plain value, and runs nothing."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, ClassVar, Self

from activecli import _checks


class Place(_checks.Frozen):
    """The base of `Sandbox`, `Ssh` and `Container`: frozen, hashable and picklable."""

    _site: ClassVar[str]
    """The full name of its `Site`."""
    _shares_project: ClassVar[bool] = True
    """Whether the working directory is a folder of this machine's."""

    def replace(self, **changes: Any) -> Self:
        """A copy with some settings changed."""
        return type(self)(**{**vars(self), **changes})

    def __repr__(self) -> str:
        shown = (f"{name}={value!r}" for name, value in vars(self).items() if value)
        return f"{type(self).__name__}({', '.join(shown)})"


class Sandbox(Place):
    """A bubblewrap sandbox, in which the agent writes only the project and reaches only its model."""

    _site = "activecli._places.sandbox.site.SandboxSite"

    read: tuple[str, ...]
    """Further files and folders that it may read. A relative path starts at the working directory."""
    write: tuple[str, ...]
    """Further files and folders that it may write."""
    network: tuple[str, ...]
    """Further hosts that it and its commands may reach."""

    def __init__(
        self,
        *,
        read: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
        write: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
        network: str | Iterable[str] = (),
    ) -> None:
        from activecli import _hosts

        hosts = _hosts.checked("network", [network] if isinstance(network, str) else network)
        vars(self).update(read=_paths("read", read), write=_paths("write", write), network=hosts)


def _paths(name: str, given: object) -> tuple[str, ...]:
    paths = _checks.arguments(name, [given] if isinstance(given, str | os.PathLike) else given)
    if "" in paths:
        raise ValueError(f"a path in {name} is empty")
    return paths


class Ssh(Place):
    """Another machine, reached with the user's own `ssh` and its configuration."""

    _site = "activecli._places.ssh.site.SshSite"
    _shares_project = False

    host: str
    """What `ssh` takes: a name from its configuration, `user@name`, or `ssh://user@name:port`."""
    args: tuple[str, ...]
    """Further options for `ssh`, such as `["-p", "2222"]` or `["-F", "/etc/ci/ssh_config"]`."""
    program: str
    """The name or the path of `ssh` here."""
    python: str
    """The name or the path of Python there."""
    lease: float
    """Seconds of silence after which the agent there is ended, and the turn fails."""
    place: Sandbox | None
    """What confines the agent there."""

    def __init__(
        self,
        host: str,
        *,
        args: Iterable[str | os.PathLike[str]] = (),
        program: str | os.PathLike[str] = "ssh",
        python: str | os.PathLike[str] = "python3",
        lease: float = 60.0,
        place: Sandbox | None = None,
    ) -> None:
        from activecli import _ssh_args

        vars(self).update(
            host=_ssh_args.host("host", host),
            args=_ssh_args.options("args", args),
            program=_checks.word("program", _checks.argument("program", program)),
            python=_checks.word("python", _checks.argument("python", python)),
            lease=_checks.number("lease", lease),
            place=None if place is None else _checks.instance("place", place, Sandbox),
        )


class Container(Place):
    """A podman or docker container of this image, with the project mounted."""

    _site = "activecli._places.container.ContainerSite"

    image: str

    def __init__(self, image: str) -> None:
        vars(self).update(image=_checks.word("image", image))
