"""A CLI in a place. Its owner sees local pipes, which the link's thread fills and empties."""

from __future__ import annotations

import errno
import os
import posixpath
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from io import FileIO
from typing import IO, Protocol

from activecli._host import child, discovery, environment, forking
from activecli._host.child import Child, Stdin
from activecli._host.pipes import Pipes, Sink
from activecli._places.far.mux import STDERR, STDIN, STDOUT, Channel, widen
from activecli._places.link import Link, LinkGone
from activecli._runtime.refusals import trying_to
from activecli._secrets import secrets
from activecli.adapter import Launch, PrivateFile
from activecli.errors import ActiveCliError, CliNotFoundError, PlaceError, UnsupportedError, WorkingDirError
from activecli.provider import Provider

SHIPPED = "/.activecli-private"
"""Stands for the folder of the private files, until it is known which link a CLI gets."""
_LOST = 255
"""The status of a CLI whose link ended first."""
_TIME_TO_END_COMMANDS = 10.0


class Host(Protocol):
    """What a child needs of its machine."""

    def take_link(self) -> Link: ...

    def gives_up(self) -> bool: ...

    def home(self, environ: Mapping[str, str]) -> str: ...

    def scripts(self) -> dict[str, str]:
        """The library's scripts that a CLI needs: the path that stands for each in a launch, and its path here."""

    def open_ports(self, link: Link, environ: dict[str, str]) -> None:
        """Lead from the place's loopback to all that a CLI with these variables may reach. It may change them."""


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
        with self._lock:
            if self._doomed:
                return
            child._live.add(self)
            link = self.link = self._host.take_link()
            link.on_change, self.notices = self._look, link.notices
        try:
            self._start(link, launch, environ, working_dir)
        except LinkGone:
            if not self._doomed:
                raise

    def _start(self, link: Link, launch: Launch, environ: Mapping[str, str], working_dir: str) -> None:
        provider, host = self.provider, self._host
        private = _PrivateFiles(link.greeting(host.gives_up).folder, host.scripts())
        self.program, *rest = self._locate(link, environ, working_dir)
        argv = [self.program, *rest, *map(private.text, launch.args), *provider.args]
        changes = {name: None if value is None else private.text(value) for name, value in launch.env.items()}
        env = environment.updated(environ, {**changes, "PWD": working_dir})
        host.open_ports(link, env)
        self.hidden += secrets(env)
        assert link.transport is not None
        link.transport.hidden = self.hidden
        with forking.lock, self._lock:
            if self._doomed:
                return
            self._open_pipes(link)
        ending = provider.termination_signal, provider.kill_grace
        sizes, data = {name: len(one) for name, one in private.contents.items()}, b"".join(private.contents.values())
        try:
            link.call(None, "spawn", argv, env, working_dir, ending, sizes, data=data, give_up=host.gives_up)
        except ActiveCliError:
            raise
        except OSError as error:
            kind = CliNotFoundError if error.errno in (errno.ENOENT, errno.EACCES, errno.ENOEXEC) else PlaceError
            raise kind(f"Cannot run {self.program} in {link.site.name}: {error.strerror}.") from None
        while link.site.remarks:
            link.notice(link.site.remarks.pop(0))
        with self._lock:
            if not self._doomed:
                self.pid, self.pgid, self.marker = link.transport.pid, link.transport.pgid, link.transport.marker
                if self.stdin == "null":
                    self.close_stdin()

    def _locate(self, link: Link, environ: Mapping[str, str], working_dir: str) -> list[str]:
        """The words that start the CLI. This also checks the working directory, in the same round trip."""
        provider, where = self.provider, link.site.name
        program, *rest = discovery.launcher(provider)
        if program.startswith("~/"):
            program = self._host.home(environ) + program[1:]
        folders = [""] if "/" in program else [one for one in environ.get("PATH", "").split(":") if one.startswith("/")]
        paths = [posixpath.join(folder, program) for folder in folders]
        exists, found = link.call(tuple[bool, int | None], "locate", working_dir, paths, give_up=self._host.gives_up)
        if not exists:
            raise WorkingDirError(f"The working directory {working_dir} does not exist in {where}.")
        if found in range(len(paths)):
            return [paths[found], *rest]
        install = f"Install it there with `{provider.install_hint}`" if provider.install_hint else "Install it there"
        raise CliNotFoundError(
            f"Cannot run {provider.name}: there is no {program} in {where}. "
            f"{install}, or give its path there as binary=.",
            provider=provider.name,
        )

    def _open_pipes(self, link: Link) -> None:
        """They are attached before the CLI starts, so that none of its output is dropped."""
        with ExitStack() as undo:
            made: list[int] = []
            for _ in range(3):
                made += os.pipe()
                for descriptor in made[-2:]:
                    undo.callback(os.close, descriptor)
            undo.pop_all()
        source, stdin, stdout, sink, stderr, error_sink = made
        widen(sink)
        outputs: dict[IO[bytes], Sink] = {FileIO(stdout): self._take_stdout, FileIO(stderr): self._take_stderr}
        self._pipes, self.stdout_open = Pipes(FileIO(stdin, "w"), outputs, self._changed), True
        link.attach(STDIN, Channel(source, None, self._input_ended))
        link.attach(STDOUT, Channel(None, sink, self._output_ended))
        link.attach(STDERR, Channel(None, error_sink, self._output_ended))

    def _input_ended(self) -> None:
        """The write that the CLI refused had succeeded here, so no later one may come to show that it is deaf."""
        self._pipes.writable = False
        self._changed()

    def _output_ended(self) -> None:
        self._open_outputs -= 1
        self._look()

    def _look(self) -> None:
        """The CLI counts as exited once all that it wrote is in the local pipes."""
        link = self.link
        if link is not None and not self.exited:
            if link.over.is_set():
                self.failure, self.exited = link.failure, True
            elif link.exit_code is not None and not self._open_outputs and not link.ending:
                self.exited = True
        self._changed()

    @property
    def _running_link(self) -> Link | None:
        return None if self.pid is None or self._doomed or self.exited else self.link

    def survey(self) -> None:
        if self.provider.footprint.has_sandboxes and (link := self._running_link):  # A link may be slow.
            with suppress(ActiveCliError, OSError, ValueError):  # Then `kill()` does it.
                link.call(None, "end_sandboxes", give_up=lambda: True)

    @trying_to("end the commands of an interrupted turn")
    def end_commands(self, since: float) -> None:
        if link := self._running_link:
            with suppress(LinkGone):  # Then all has ended.
                # Reckoned once the answer is here, the time errs early by as much as news of a command is late.
                now = link.call(float, "clock", seconds=_TIME_TO_END_COMMANDS)
                link.call(None, "end_commands", now - (time.monotonic() - since), seconds=_TIME_TO_END_COMMANDS)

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
            if not self.exited:
                self.failure = link.failure
            if self.pid is not None and self.exit_code is None:
                self.exit_code = _LOST if link.exit_code is None or self.failure else link.exit_code
            if link.transport is not None and link.transport.survived is not None:
                link.transport.kill_now()
                if survived := link.transport.survived:
                    raise OSError(survived.errno, survived.strerror)
        self.exited = True


class _PrivateFiles:
    """Collects the files of a launch, and gives their paths in the place."""

    def __init__(self, folder: str, scripts: Mapping[str, str]) -> None:
        self.contents: dict[str, bytes] = {}
        self._folder, self._scripts = folder, scripts
        for stand_in, path in scripts.items():
            with open(path, "rb") as file:
                self.contents[posixpath.relpath(stand_in, SHIPPED)] = file.read()

    def text(self, item: str | PrivateFile) -> str:
        if isinstance(item, PrivateFile):
            self.contents[item.name] = item.content
            return item.prefix + posixpath.join(self._folder, item.name)
        for folder in set(map(posixpath.dirname, self._scripts)):  # A launch may name a script's folder alone.
            item = item.replace(folder, self._folder + folder.removeprefix(SHIPPED))
        return item
