"""One CLI process. `spawn`, `survey`, `end_commands` and `kill` block; the owner waits on `watches()`."""

from __future__ import annotations

import atexit
import errno
import logging
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Literal, TypeAlias

from activecli import _checks
from activecli._host import discovery, environment, forking
from activecli._host.pipes import Pipes, Sink
from activecli._runtime.refusals import SHORTAGES, refusal, trying_to
from activecli._secrets import redact, secrets
from activecli.adapter import Launch, PrivateFile
from activecli.errors import CliNotFoundError, WorkingDirError
from activecli.provider import Provider

if TYPE_CHECKING:
    from activecli._runtime.base import Watch

    if sys.platform == "win32":
        from activecli._host.windows import Keeper
    else:
        from activecli._host.posix import Keeper

_log = logging.getLogger("activecli")

Stdin: TypeAlias = Literal["pipe", "null", "terminal"]
"""With "terminal" the process shares all three of the host's streams, and its process group."""

_STDERR_KEPT = 1 << 16
_GRACE_AT_EXIT = 0.5
_BAD_DIRECTORY = 267
_BAD_PROGRAM = 2, 3, 5, 193, 216, 740  # Windows names no file: missing, denied, not a program, needs elevation

_live: set[Child] = set()


class Child:
    """`on_stdout` and `on_stderr` get each chunk, and an empty one at the end, where `watches()` are served.
    `on_change` is called, from any thread, when `watches()` or an attribute has changed.
    """

    carries_others = False
    """Whether this is no CLI, but the way to one. `stop_all` ends it last, and sends it no signal."""

    def __init__(
        self,
        provider: Provider,
        on_stdout: Sink,
        on_change: Callable[[], object],
        *,
        on_stderr: Sink | None = None,
        stdin: Stdin = "pipe",
    ) -> None:
        self.provider = provider
        self.on_stdout = on_stdout
        self.on_stderr = on_stderr
        self.stdin = stdin
        self.program: str | None = None
        """The CLI's path, once it has been found."""
        self.pid: int | None = None
        self.pgid: int | None = None
        """The process group that it leads, if it leads one."""
        self.marker = environment.new_marker()
        self.exited = False
        self.exit_code: int | None = None
        """Known after `kill()`. Negative for a signal."""
        self.survived: OSError | None = None
        """Why the last `kill()` could not end the tree."""
        self.failure: BaseException | None = None
        """Why the process was lost, if that was not its own doing."""
        self.notices: deque[str] = deque()
        """What the user is to be told of the place where it runs. Any thread may add to it."""
        self.stdout_open = False
        self.hidden: list[str] = []
        """What to mask in `stderr`."""
        self.changes = 0
        self._on_change = on_change
        self._lock = threading.RLock()
        self._doomed = self._killing = self._gone = False
        self._last_write = False
        self._keeper: Keeper | None = None
        self._pipes = Pipes(None, {}, on_change)
        self._exit_watch: Watch | None = None
        self._folder: str | None = None
        self._private_files: list[str] = []
        self._stderr_tail = bytearray()
        self._started = time.monotonic()

    @property
    def stderr(self) -> str:
        """The end of what the process wrote there."""
        return redact(self._stderr_tail.decode(errors="replace"), self.hidden)

    @property
    def stdin_open(self) -> bool:
        return self._pipes.writable

    @property
    def flushed(self) -> bool:
        return self._pipes.flushed

    @trying_to("start the CLI")
    def spawn(self, launch: Launch, environ: Mapping[str, str], working_dir: str) -> None:
        from subprocess import DEVNULL, PIPE

        provider = self.provider
        if not os.path.isdir(working_dir):
            problem = "is not a directory" if os.path.exists(working_dir) else "does not exist"
            raise WorkingDirError(f"The working directory {working_dir} {problem}. Create it, or pass another.")
        program = discovery.locate(provider, environ)
        self.program, marker = program[0], self.marker
        streams: list[int | None] = [PIPE if self.stdin == "pipe" else DEVNULL, PIPE, PIPE]
        if self.stdin == "terminal":
            streams = [None] * 3
        keeper_type, pipes_type = _system()
        with forking.lock, self._lock:
            if self._doomed:
                return
            _live.add(self)
            argv = [*program, *map(self._text, launch.args), *provider.args]
            changes = {name: None if value is None else self._text(value) for name, value in launch.env.items()}
            env = environment.updated(environ, {**changes, "PWD": working_dir, **environment.markers(), marker: "1"})
            self.hidden += secrets(env)
            keeper = self._keeper = keeper_type(provider, marker, terminal=self.stdin == "terminal")
            try:
                popen = keeper.start(argv, streams, working_dir, env, self._folder)
            except OSError as error:
                code = getattr(error, "winerror", None)
                if error.errno in (*SHORTAGES, errno.E2BIG):
                    raise
                if error.filename == working_dir or code == _BAD_DIRECTORY:
                    raise WorkingDirError(f"Cannot work in {working_dir}: {error.strerror}.") from error
                if error.filename is None and code not in _BAD_PROGRAM:
                    raise
                raise CliNotFoundError(
                    f"Cannot run {program[0]}: {error.strerror}. Install it again, or give another path as binary."
                ) from error
            self.pid = popen.pid
            self.pgid = popen.pid if keeper.leads_group else None
            if popen.stdout and popen.stderr:
                self.stdout_open = True
                outputs: dict[IO[bytes], Sink] = {popen.stdout: self._take_stdout, popen.stderr: self._take_stderr}
                self._pipes = pipes_type(popen.stdin, outputs, self._changed)
            self._exit_watch = keeper.watch_exit(popen.pid, self._note_exit)
        _log.debug("started %s as process %d in %s", program[0], popen.pid, working_dir)

    @trying_to("write a private file for the CLI")
    def _text(self, item: str | PrivateFile) -> str:
        if isinstance(item, str):
            return item
        if self._folder is None:
            import tempfile

            self._folder = tempfile.mkdtemp(prefix="activecli-")
        self._private_files.append(path := os.path.join(self._folder, item.name))
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(item.content)
        return item.prefix + path

    def descriptors(self) -> list[int]:
        """Those of stdin, stdout and stderr, for an owner that serves them itself."""
        popen = self._keeper.popen if self._keeper else None
        assert popen is not None
        return [pipe.fileno() for pipe in (popen.stdin, popen.stdout, popen.stderr) if pipe is not None]

    def _changed(self) -> None:
        self.changes += 1
        self._on_change()

    def _note_exit(self) -> None:
        self._pipes.settle()
        self.exited = True
        self._changed()

    def poll(self) -> None:
        """Bring `exited` up to date, for a process that nobody has been watching."""
        if self._keeper and not self.exited and self._keeper.has_exited():
            self._pipes.settle()
            self.exited = True

    def watches(self) -> list[Watch]:
        """What to serve during the next wait. Call it anew for each."""
        if self._last_write and self.flushed and self.stdin_open:
            self.close_stdin()
            self._changed()
        watches = self._pipes.watches()
        if self._exit_watch is not None and not self.exited:
            watches.append(self._exit_watch)
        return watches

    def _take_stdout(self, chunk: bytes) -> None:
        if not chunk:
            self.stdout_open = False
        self.on_stdout(chunk)

    def _take_stderr(self, chunk: bytes) -> None:
        self._stderr_tail += chunk
        del self._stderr_tail[:-_STDERR_KEPT]
        if self.on_stderr is not None:
            self.on_stderr(chunk)

    def read(self) -> None:
        """Pass on a chunk of each output, if there is one, without a wait."""
        self._pipes.read()

    def drain(self) -> None:
        """Read what a process that has exited left in its pipes, and end its output."""
        self._pipes.drain()

    def write(self, data: bytes) -> None:
        """Queue bytes for stdin. They go out whole and in order, whoever stops waiting for them."""
        self._pipes.write(data)

    def finish_stdin(self) -> None:
        """Close stdin once all that was written has gone out. The owner has to go on serving `watches()`."""
        self._last_write = True
        self._changed()

    def close_stdin(self) -> None:
        """At once. Not while `watches()` are being waited on."""
        self._pipes.close_stdin()
        if self._keeper:
            self._keeper.release_stdin()

    def survey(self) -> None:
        """Prepare for an ending: note the descendants while the CLI still shows whose they are, and end sandboxes."""
        with self._lock:
            if self._keeper and not self._doomed:
                with suppress(OSError):  # then `kill()` has the marker to go by
                    self._keeper.survey()

    @trying_to("end the commands of an interrupted turn")
    def end_commands(self, since: float) -> None:
        """Return once the commands that began after this `time.monotonic()` are gone."""
        with self._lock:
            if self._keeper and not self._doomed:
                self._keeper.end_commands(since)

    def terminate(self) -> bool:
        """Send the provider's signal. False if none was sent, as on Windows."""
        with self._lock:
            return self._keeper is not None and not self._doomed and self._keeper.terminate()

    def let_go(self) -> None:
        """From now on, `kill()` ends only the CLI itself."""
        with self._lock:
            if self._keeper:
                self._keeper.let_go()

    def kill(self) -> None:
        """End the tree at once and reap the CLI, last, so that its id cannot be reused meanwhile.

        Safe from any thread, and from a signal handler. If Ctrl-C cuts it short, the next call finishes the work.
        So it does if the system refuses, which is noted in `survived` and not raised.
        """
        with self._lock:
            if self._gone or self._killing:
                return
            try:
                self._doomed = self._killing = True
                self._kill()
                self.survived = None
            except OSError as error:
                if self.survived is None:
                    self.survived = refusal("end the CLI and its commands", error)
                    _log.error("process %s: %s", self.pid, self.survived)
                return
            finally:
                self._killing = False
        if self._keeper:
            self._keeper.release()
        self._gone = True
        _live.discard(self)

    def _kill(self) -> None:
        if self._keeper and (popen := self._keeper.popen) and self.exit_code is None:
            self._keeper.kill()
            self.exit_code = popen.wait()
            self._pipes.settle()
            elapsed = time.monotonic() - self._started
            _log.debug("process %d ended with status %d after %.1f s", popen.pid, self.exit_code, elapsed)
        self.exited = True
        if self._folder is not None:
            import shutil

            with suppress(OSError):  # by name first, as it takes a descriptor to list a folder
                while self._private_files:
                    os.unlink(self._private_files.pop())
                os.rmdir(self._folder)
            shutil.rmtree(self._folder, ignore_errors=True)

    def close(self) -> None:
        """`kill()`, and free the descriptors. Not while `watches()` are being waited on."""
        self.kill()
        self.stdout_open = False
        self._pipes.close()
        if self._keeper:
            self._keeper.close()

    def _disown(self) -> None:
        """In a forked process, which must neither end its parent's CLI nor hold that CLI's stdin open."""
        self._lock = threading.RLock()
        self._doomed = self._gone = self.exited = True
        if self._keeper and self._keeper.popen:
            self._keeper.popen.returncode = 0
        self.close()


def _system() -> tuple[type[Keeper], type[Pipes]]:
    if sys.platform == "win32":
        from activecli._host.pipe_threads import ThreadPipes
        from activecli._host.windows import Keeper

        return Keeper, ThreadPipes
    else:
        from activecli._host.posix import Keeper

        return Keeper, Pipes


def stop_all(grace: float = 0.0) -> None:
    """Kill every CLI that this process has running, with all that they started. Safe from a signal handler.

    With a `grace`, each is signalled first, and has that many seconds, or its own `kill_grace` if less, to exit.
    """
    _checks.number("grace", grace, zero=True)
    children, began = sorted(_live.copy(), key=lambda child: child.carries_others), time.monotonic()
    try:
        limits = {}
        for child in children:
            if (seconds := min(grace, child.provider.kill_grace)) and not child.carries_others:
                child.survey()
                if child.terminate():
                    limits[child] = began + seconds
        for child, limit in limits.items():
            while not child.exited and time.monotonic() < limit:
                time.sleep(0.005)
                child.poll()
    finally:
        for child in children:
            child.kill()


def _disown_all() -> None:
    while _live:
        _live.pop()._disown()


atexit.register(stop_all, _GRACE_AT_EXIT)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown_all)
