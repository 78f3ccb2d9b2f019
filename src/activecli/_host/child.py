"""One CLI process and its pipes. `spawn`, `survey`, `end_commands` and `kill` block; the owner waits on `watches()`."""

from __future__ import annotations

import atexit
import logging
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO, TYPE_CHECKING

from activecli._host import discovery, environment, tree
from activecli.adapter import Launch, PrivateFile
from activecli.errors import CliNotFoundError, WorkingDirError
from activecli.provider import Provider

if TYPE_CHECKING:
    from subprocess import Popen

    from activecli._runtime.base import Watch

_log = logging.getLogger("activecli")

_CHUNK = 1 << 16
_STDERR_KEPT = 1 << 16
_LAST_CHUNKS = 64  # more than a pipe can hold: a grandchild may write for ever

_live: set[Child] = set()


class Child:
    """`on_stdout` gets each chunk, and an empty one at the end. `on_change` is called, from any thread, when
    `watches()` or an attribute has changed.
    """

    def __init__(
        self, provider: Provider, on_stdout: Callable[[bytes], object], on_change: Callable[[], object]
    ) -> None:
        self.provider = provider
        self.on_stdout = on_stdout
        self.pid: int | None = None
        self.exited = False
        self.exit_code: int | None = None
        """Known after `kill()`. Negative for a signal."""
        self.stdout_open = False
        self.stdin_open = False
        self.hidden: list[str] = []
        """What to mask in `stderr`."""
        self.changes = 0
        self._on_change = on_change
        self._lock = threading.RLock()
        self._killed = False
        self._popen: Popen[bytes] | None = None
        self._tree: tree.Tree | None = None
        self._folder: str | None = None
        self._exit_fd: int | None = None
        self._stdin = self._stdout = self._stderr = -1
        self._outbox: deque[memoryview] = deque()
        self._stderr_tail = bytearray()
        self._started = time.monotonic()

    @property
    def stderr(self) -> str:
        """The end of what the process wrote there."""
        return environment.redact(self._stderr_tail.decode(errors="replace"), self.hidden)

    @property
    def flushed(self) -> bool:
        return not self._outbox

    def spawn(self, launch: Launch, environ: Mapping[str, str], working_dir: str) -> None:
        import subprocess

        provider = self.provider
        if not os.path.isdir(working_dir):
            problem = "is not a directory" if os.path.exists(working_dir) else "does not exist"
            raise WorkingDirError(f"The working directory {working_dir} {problem}. Create it, or pass another.")
        program = discovery.locate(provider, environ)
        marker = tree.new_marker()
        with self._lock:
            if self._killed:
                return
            _live.add(self)
            argv = [*program, *map(self._text, launch.args), *provider.args]
            changes = {name: None if value is None else self._text(value) for name, value in launch.env.items()}
            env = environment.updated(environ, {**changes, "PWD": working_dir, marker: "1"})
            self.hidden += environment.secrets(env)
            pipe = subprocess.PIPE
            try:
                popen = self._popen = subprocess.Popen(
                    argv, 0, None, pipe, pipe, pipe, cwd=working_dir, env=env, start_new_session=provider.process_group
                )
            except OSError as error:
                if error.filename == working_dir:
                    raise WorkingDirError(f"Cannot work in {working_dir}: {error.strerror}.") from error
                if error.filename is None:  # the host is out of something
                    raise
                raise CliNotFoundError(
                    f"Cannot run {program[0]}: {error.strerror}. Install it again, or give another path as binary."
                ) from error
            self.pid = popen.pid
            self._stdin, self._stdout, self._stderr = map(_non_blocking, (popen.stdin, popen.stdout, popen.stderr))
            self.stdin_open = self.stdout_open = True
            if provider.process_group:
                self._tree = tree.Tree(popen.pid, marker)
            self._watch_exit(popen.pid)
        _log.debug("started %s as process %d in %s", program[0], popen.pid, working_dir)

    def _text(self, item: str | PrivateFile) -> str:
        if isinstance(item, str):
            return item
        if self._folder is None:
            import tempfile

            self._folder = tempfile.mkdtemp(prefix="activecli-")
        path = os.path.join(self._folder, item.name)
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(item.content)
        return item.prefix + path

    def _watch_exit(self, pid: int) -> None:
        """Exit is watched apart from the pipes, which a grandchild can hold open."""
        try:
            self._exit_fd = os.pidfd_open(pid)
        except (AttributeError, OSError):
            from activecli._runtime.base import start_thread

            start_thread(lambda: self._wait_for_exit(pid), "activecli-exit")

    def _wait_for_exit(self, pid: int) -> None:
        with suppress(ChildProcessError):
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        self._note_exit()

    def _changed(self) -> None:
        self.changes += 1
        self._on_change()

    def _note_exit(self) -> None:
        self.exited = True
        self._changed()

    def poll(self) -> None:
        """Bring `exited` up to date, for a process that nobody has been watching."""
        if self.pid is not None and not self.exited:
            try:
                self.exited = bool(os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG))
            except ChildProcessError:
                self.exited = True

    def watches(self) -> list[Watch]:
        watches: list[Watch] = []
        if self.stdout_open:
            watches.append((self._stdout, False, self._read_stdout))
        if self._stderr >= 0:
            watches.append((self._stderr, False, self._read_stderr))
        if self._outbox and self.stdin_open:
            watches.append((self._stdin, True, self._write_more))
        if self._exit_fd is not None and not self.exited:
            watches.append((self._exit_fd, False, self._note_exit))
        return watches

    def _read_stdout(self) -> bool:
        if not self.stdout_open:
            return False
        try:
            chunk = os.read(self._stdout, _CHUNK)
        except BlockingIOError:
            return False
        if not chunk:
            self.stdout_open = False
            self._changed()
        self.on_stdout(chunk)
        return True

    def _read_stderr(self) -> bool:
        if self._stderr < 0:
            return False
        try:
            chunk = os.read(self._stderr, _CHUNK)
        except BlockingIOError:
            return False
        self._stderr_tail += chunk
        del self._stderr_tail[:-_STDERR_KEPT]
        if not chunk:
            self._stderr = -1
            self._changed()
        return True

    def drain(self) -> None:
        """Read what a process that has exited left in its pipes, and end its output."""
        for read in self._read_stdout, self._read_stderr:
            for _ in range(_LAST_CHUNKS):
                if not read():
                    break
        if self.stdout_open:
            self.stdout_open = False
            self.on_stdout(b"")

    def write(self, data: bytes) -> None:
        """Queue bytes for stdin. They go out whole and in order, whoever stops waiting for them."""
        waiting = bool(self._outbox)
        self._outbox.append(memoryview(data))
        if not waiting:
            self._flush()
            if self._outbox:
                self._changed()

    def _write_more(self) -> None:
        self._flush()
        if not self._outbox or not self.stdin_open:
            self._changed()

    def _flush(self) -> None:
        outbox = self._outbox
        try:
            while outbox and self.stdin_open:
                outbox[0] = outbox[0][os.write(self._stdin, outbox[0]) :]
                if not outbox[0]:
                    outbox.popleft()
        except BlockingIOError:
            pass
        except OSError:
            self.stdin_open = False

    def close_stdin(self) -> None:
        """Not while `watches()` are being waited on."""
        self.stdin_open = False
        if self._popen and self._popen.stdin:
            self._popen.stdin.close()

    def survey(self) -> None:
        """Note the descendants, while the CLI is still there to show whose they are."""
        with self._lock:
            if self._tree and not self._killed:
                self._tree.members()

    def end_commands(self, since: float) -> None:
        """Return once the commands that began after this `time.monotonic()` are gone."""
        with self._lock:
            if self._tree and not self._killed:
                self._tree.end_commands(since)

    def terminate(self) -> None:
        with self._lock, suppress(ProcessLookupError, PermissionError):
            if self.pid is not None and not self._killed:
                (os.killpg if self._tree else os.kill)(self.pid, self.provider.termination_signal)

    def kill(self) -> None:
        """End the tree at once and reap the CLI, last, so that its id cannot be reused meanwhile. From any thread."""
        with self._lock:
            if self._killed:
                return
            self._killed = True
            if popen := self._popen:
                if self._tree:
                    self._tree.kill()
                else:
                    with suppress(ProcessLookupError):
                        os.kill(popen.pid, signal.SIGKILL)
                self.exit_code = popen.wait()
                elapsed = time.monotonic() - self._started
                _log.debug("process %d ended with status %d after %.1f s", popen.pid, self.exit_code, elapsed)
            self.exited = True
            if self._folder is not None:
                import shutil

                shutil.rmtree(self._folder, ignore_errors=True)
            _live.discard(self)

    def close(self) -> None:
        """`kill()`, and free the descriptors. Not while `watches()` are being waited on."""
        self.kill()
        self.stdin_open = self.stdout_open = False
        self._stderr = -1
        if popen := self._popen:
            for pipe in filter(None, (popen.stdin, popen.stdout, popen.stderr)):
                pipe.close()
        if self._exit_fd is not None:
            fd, self._exit_fd = self._exit_fd, None
            os.close(fd)


def _non_blocking(pipe: IO[bytes] | None) -> int:
    assert pipe is not None
    os.set_blocking(pipe.fileno(), False)
    return pipe.fileno()


@atexit.register
def stop_all() -> None:
    """Kill every CLI that this process has running, with all that they started."""
    for child in _live.copy():
        child.kill()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_live.clear)
