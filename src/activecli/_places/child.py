"""A CLI in a place. Its owner sees local pipes, which the link's thread fills and empties."""

from __future__ import annotations

import errno
import os
import posixpath
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from io import FileIO
from typing import TYPE_CHECKING, Any, Protocol

from activecli._host import child, discovery, environment, forking
from activecli._host.child import Child, Stdin
from activecli._host.pipes import Pipes, Sink
from activecli._places.far.mux import STDERR, STDIN, STDOUT, Channel
from activecli._places.link import Link, LinkGone
from activecli._runtime.refusals import trying_to
from activecli._secrets import secrets
from activecli.adapter import Launch, PrivateFile
from activecli.errors import CliNotFoundError, PlaceError, UnsupportedError, WorkingDirError
from activecli.provider import Provider

if TYPE_CHECKING:
    from activecli._files import Files

_LOST = 255
"""The status of a CLI whose link ended first."""


class Host(Protocol):
    """What a child needs of its machine."""

    @property
    def files(self) -> Files: ...

    def take_link(self) -> Link: ...

    def provide(self, link: Link, environ: dict[str, str]) -> None:
        """Put the private files there, and open the ports, that a CLI with these variables needs."""


class PlaceChild(Child):
    """`pid` and `marker` are those of the program here that leads to the place."""

    def __init__(
        self,
        host: Host,
        provider: Provider,
        on_stdout: Sink,
        on_change: Callable[[], object],
        on_stderr: Sink | None,
        stdin: Stdin,
    ) -> None:
        if stdin == "terminal":
            raise UnsupportedError("A subcommand that needs a terminal cannot run in a place.", provider=provider.name)
        super().__init__(provider, on_stdout, on_change, on_stderr=on_stderr, stdin=stdin)
        self.link: Link | None = None
        self._host = host
        self._open_outputs = 2

    @trying_to("start the CLI")
    def spawn(self, launch: Launch, environ: Mapping[str, str], working_dir: str) -> None:
        provider, files = self.provider, self._host.files
        link = self._host.take_link()
        with self._lock:
            self.link = link
            child._live.add(self)
        if self._doomed:
            return self._kill()
        link.on_change, self.notices = self._look, link.notices
        if not files.isdir(working_dir):
            raise WorkingDirError(f"The working directory {working_dir} does not exist in {link.site.name}.")
        self.program, *rest = _locate(files, provider, environ, link.site.name)
        argv = [self.program, *rest, *map(self._text, launch.args), *provider.args]
        changes = {name: None if value is None else self._text(value) for name, value in launch.env.items()}
        env = environment.updated(environ, {**changes, "PWD": working_dir})
        self._host.provide(link, env)
        self.hidden += secrets(env)
        self._open_pipes(link)
        try:
            link.call(str, "spawn", argv, env, working_dir, provider.termination_signal, provider.kill_grace)
        except LinkGone:
            if not self._doomed:
                raise
            return None
        except OSError as error:
            kind = CliNotFoundError if error.errno in (errno.ENOENT, errno.EACCES, errno.ENOEXEC) else PlaceError
            raise kind(f"Cannot run {self.program} in {link.site.name}: {error.strerror}.") from None
        link.attach(STDIN, self._input)
        self._input = Channel(None, None)
        self.pid, self.pgid, self.marker = link.transport.pid, link.transport.pgid, link.transport.marker
        if self.stdin == "null":
            self.close_stdin()
        return None

    _input = Channel(None, None)

    def _open_pipes(self, link: Link) -> None:
        """The outputs are attached before the CLI starts, and its input after, so that nothing is dropped."""
        with forking.lock:
            made: list[int] = []
            try:
                for _ in range(3):
                    made += os.pipe()
            except OSError:
                for descriptor in made:
                    os.close(descriptor)
                raise
            source, stdin, stdout, sink, stderr, error_sink = made
            outputs: dict[Any, Sink] = {
                FileIO(stdout): self._take_stdout,
                FileIO(stderr): self._take_stderr,
            }
            self._pipes, self.stdout_open = Pipes(FileIO(stdin, "w"), outputs, self._changed), True
        self._input = Channel(source, None)
        link.attach(STDOUT, Channel(None, sink, self._output_ended))
        link.attach(STDERR, Channel(None, error_sink, self._output_ended))

    def _text(self, item: str | PrivateFile) -> str:
        if isinstance(item, str):
            return item
        assert self.link is not None
        path = posixpath.join(self.link.greeting.folder, item.name)
        self.link.call(bool, "put", path, True, data=item.content)
        return item.prefix + path

    def _output_ended(self) -> None:
        self._open_outputs -= 1
        self._look()

    def _look(self) -> None:
        """The CLI counts as exited once all that it wrote is in the local pipes."""
        link = self.link
        if link is not None and (link.over.is_set() or (link.exit_code is not None and not self._open_outputs)):
            self.failure, self.exited = link.failure, True
        self._changed()

    def _ask(self, name: str, *args: object) -> None:
        if self.link is not None and self.pid is not None and not (self._doomed or self.exited):
            with suppress(LinkGone):
                self.link.call(type(None), name, *args)

    def survey(self) -> None:
        if self.provider.name == "codex":  # Only it has sandboxes to take down, and a link may be slow.
            self._ask("end_sandboxes")

    def end_commands(self, since: float) -> None:
        self._ask("end_commands", time.monotonic() - since)

    def terminate(self) -> bool:
        if self.link is None or self._doomed:
            return False
        self.link.tell("signal", int(self.provider.termination_signal))
        return True

    def _kill(self) -> None:
        if (link := self.link) is not None:
            if link.exit_code is None and self.pid is not None:
                link.kill()
            link.close()
            if self.pid is not None and self.exit_code is None:
                self.exit_code = _LOST if link.exit_code is None else link.exit_code
        unattached, self._input = self._input.source, Channel(None, None)
        if unattached is not None:
            os.close(unattached)
        self.exited = True


def _locate(files: Files, provider: Provider, environ: Mapping[str, str], where: str) -> list[str]:
    program, *rest = discovery.launcher(provider)
    home = files.home(environ)
    if program.startswith("~/"):
        program = home + program[1:]
    folders = [""] if "/" in program else [one for one in environ.get("PATH", "").split(":") if one.startswith("/")]
    for folder in folders:
        if files.is_program(path := posixpath.join(folder, program)):
            return [path, *rest]
    install = f"Install it there with `{provider.install_hint}`" if provider.install_hint else "Install it there"
    raise CliNotFoundError(
        f"Cannot run {provider.name}: there is no {program} in {where}. {install}, or give its path there as binary=.",
        provider=provider.name,
    )
