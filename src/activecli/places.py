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
    """A bubblewrap sandbox, in which the agent writes only the project and reaches only its model.

    It needs Linux. Each option takes one value or a list. The paths are checked when the CLI starts, and a sandbox that
    cannot be made then raises `PlaceError`.

    Args:
        read: Further files and folders that the agent may read. `~` is the CLI's home folder, and a relative path
            starts at the working directory.
        write: Further files and folders that the agent may write. It can also name a protected path, such as `.git`.
        network: Further hosts that the agent and its commands may reach, such as `"index.example.com"`,
            `"*.example.com"` or `"localhost:5432"`.

    Raises:
        ValueError: A path is empty, or an entry of `network` is not a host.
        TypeError: An option has the wrong type.
    """

    _site = "activecli._places.sandbox.site.SandboxSite"

    read: tuple[str, ...]
    write: tuple[str, ...]
    network: tuple[str, ...]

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
    """Another Linux machine, reached with your own `ssh` and its configuration.

    That machine needs Python 3.9 or later and the CLI. The command's `working_dir` has to name a folder there. The
    agent has all the rights of the remote account, unless `place` confines it.

    Args:
        host: A name from ssh's configuration, `user@name`, or `ssh://user@name:port`.
        args: Further options for `ssh`, such as `["-p", "2222"]` or `["-F", "ci/ssh_config"]`.
        program: The name or the path of `ssh` on this machine.
        python: The name or the path of Python on the other machine. It may start with `~/`.
        lease: Seconds of silence after which the remote agent is ended and the turn fails.
        place: A sandbox that confines the agent on the other machine.

    Raises:
        ValueError: `host` could be taken for an option, or holds shell syntax or a password. Or `args` changes a
            setting that the library fixes, such as agent forwarding. Or `lease` is not positive.
        TypeError: An option has the wrong type.
    """

    _site = "activecli._places.ssh.site.ssh_site"
    _shares_project = False

    host: str
    args: tuple[str, ...]
    program: str
    python: str
    lease: float
    place: Sandbox | None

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
    """A podman or docker container, in which the agent writes only the project and reaches only its model.

    It needs Linux, with the engine on this machine. A container that cannot be started raises `PlaceError` when the
    CLI starts.

    Args:
        image: An image with Python 3.9 or later and the CLI. It is never pulled for you.
        read: Further files and folders of this machine that the agent may read. Each is mounted at its own path.
        write: Further files and folders that the agent may write.
        network: Further hosts that the agent and its commands may reach, as for `Sandbox`.
        engine: The name or the path of podman or docker. The default is podman, if that is installed.
        args: Further options for the engine's `run`, such as `["--memory=4g"]`.
        python: The name or the path of Python in the image.

    Raises:
        ValueError: A path is empty, or an entry of `network` is not a host. Or `args` has an option for variables, the
            network, pulling, the entry point, a terminal, or the container's name or lifetime.
        TypeError: An option has the wrong type.
    """

    _site = "activecli._places.container.ContainerSite"

    image: str
    read: tuple[str, ...]
    write: tuple[str, ...]
    network: tuple[str, ...]
    engine: str | None
    args: tuple[str, ...]
    python: str

    def __init__(
        self,
        image: str,
        *,
        read: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
        write: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
        network: str | Iterable[str] = (),
        engine: str | os.PathLike[str] | None = None,
        args: Iterable[str] = (),
        python: str = "python3",
    ) -> None:
        vars(self).update(
            image=_checks.word("image", image),
            **vars(Sandbox(read=read, write=write, network=network)),
            engine=None if engine is None else _checks.word("engine", _checks.argument("engine", engine)),
            args=_run_options(args),
            python=_checks.word("python", python),
        )


# The options of `run` that would undo what a container promises, and what to do instead.
_NOT_FOR_RUN = {
    r"-i?e.*|--env(=.*)?": "Give variables to the provider's env=, which keeps them out of argv.",
    r"--net(work)?(=.*)?": "List hosts in network=.",
    r"--pull(=.*)?": "Pull the image beforehand.",
    r"--entrypoint(=.*)?": "Name the image's Python with python=.",
    r"-i*[dt][dit]*|--(detach|tty|name|rm|restart|interactive)(=.*)?|--": "The library runs and ends the container.",
}


def _run_options(given: object) -> tuple[str, ...]:
    import re

    args = _checks.arguments("args", given)
    for arg in args:
        for pattern, cure in _NOT_FOR_RUN.items():
            if re.fullmatch(pattern, arg, re.DOTALL):
                raise ValueError(f"args cannot hold {arg.partition('=')[0] if arg[1] == '-' else arg[:2]}. {cure}")
    return args
