"""Runs in a place: answers the host's calls, runs at most one CLI, and leaves nothing behind.

It ends when the host says so or goes away, on a signal, and when the lease passes in silence.
A message is a line of JSON, and then any bytes. An answer has the number of its call.
"""

from __future__ import annotations

import errno
import json
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count

from activecli._places.far import changes, disk, owners, tree
from activecli._places.far.mux import MOST_CHANNELS, STDERR, STDIN, STDOUT, Channel, Mux, widen

TYPE_CHECKING = False  # Importing `typing` would slow each start.
if TYPE_CHECKING:
    import socket
    from subprocess import Popen

GREETING = b"\n\0activecli "
UNASKED = 0
"""The number of a call that wants no answer, and of the message with the CLI's exit status."""
BAD_VALUE = -1
"""In place of an errno: a `ValueError`, as for a path with a NUL in it."""
_ENDING_SIGNALS = signal.SIGHUP, signal.SIGINT, signal.SIGTERM
_GRACE_ALONE = 0.7
"""The most seconds that a CLI has to leave once its host has gone."""


class Supervisor:
    def __init__(self, folder: str, lease: float | None) -> None:
        self.mux = Mux(0, 1, self._on_message, self._connect, lease)
        self._folder = folder
        self._is_shared = os.getpid() != 1
        """Whether others use this loopback. A sandbox and a container have one of their own."""
        self._cli: Popen[bytes] | None = None
        self._exited, self._spawning = threading.Event(), threading.Lock()
        self._leaving = False
        self._signal, self._grace = int(signal.SIGTERM), 0.0
        self._numbers = count(3, 2)  # The host's are even.
        own = self.listen, self.spawn, self.signal, self.end_commands, tree.kill_all, tree.end_sandboxes, tree.clock
        calls = *disk.CALLS, *changes.CALLS, *own
        self._calls: dict[str, Callable[..., object]] = {call.__name__: call for call in calls}

    def run(self) -> None:
        try:
            self.mux.run()
        finally:
            with self._spawning:
                self._leaving = True
            if self._cli is not None and not self._exited.is_set():
                _remove(self._folder)  # First, as a host's guardian may not wait for the rest.
                tree.end_sandboxes()
                self.signal(self._signal)
                self._exited.wait(min(self._grace, _GRACE_ALONE))
            _clear(self._folder)

    def _on_message(self, number: int, message: bytes) -> None:
        """Each call has a thread, so that a slow disk holds up no stream."""
        try:
            threading.Thread(target=self._answer, args=(number, message), daemon=True).start()
        except RuntimeError:  # The agent's commands may have used up the place's processes.
            self._answer(number, message)

    def _answer(self, number: int, message: bytes) -> None:
        head, _, data = message.partition(b"\n")
        name, *args = json.loads(head)
        try:
            value = self._calls[name](*args, *([data] if data else []))
            reply, data = ({}, value) if isinstance(value, bytes) else ({"value": value}, b"")
        except Exception as error:
            code = BAD_VALUE if isinstance(error, ValueError) else getattr(error, "errno", None) or errno.EIO
            reply, data = {"error": [code, getattr(error, "strerror", None) or repr(error)[:500]]}, b""
        if number != UNASKED:
            self.mux.send_message(number, json.dumps(reply).encode() + b"\n" + data)

    def spawn(
        self,
        argv: list[str],
        env: dict[str, str],
        cwd: str,
        ending: tuple[int, float],
        sizes: dict[str, int],
        data: bytes = b"",
    ) -> None:
        """Start the CLI. `ending` is its signal and its grace. `data` holds its private files, one after another."""
        from subprocess import Popen

        with self._spawning:
            if self._leaving or self._cli is not None:
                raise OSError(errno.EBUSY, "the supervisor takes no further CLI")
            try:
                for name, size in sizes.items():
                    disk.put(os.path.join(self._folder, name), True, data[:size])
                    data = data[size:]
            except OSError as error:
                problem = f"its private files cannot be written in {os.path.dirname(self._folder)} ({error.strerror})"
                raise OSError(errno.EIO, problem) from None
            self._signal, self._grace = ending
            (source, stdin), (stdout, sink), (stderr, error_sink) = os.pipe(), os.pipe(), os.pipe()
            widen(stdout)
            try:
                cli = self._cli = Popen(
                    argv, 0, None, source, sink, error_sink, cwd=cwd, env=env, start_new_session=True
                )
            finally:
                for descriptor in source, sink, error_sink:
                    os.close(descriptor)
        channels = {STDIN: Channel(None, stdin), STDOUT: Channel(stdout, None), STDERR: Channel(stderr, None)}
        channels[STDOUT].paced = True
        for stream, channel in channels.items():
            self.mux.post(partial(self.mux.attach, stream, channel))
        threading.Thread(target=self._reap, args=(cli,), daemon=True).start()

    def signal(self, number: int) -> None:
        if self._cli is not None and not self._exited.is_set():
            with suppress(OSError):
                os.killpg(self._cli.pid, number)

    def end_commands(self, since: float) -> None:
        if self._cli is not None:
            tree.end_commands(self._cli.pid, since)

    def _reap(self, cli: Popen[bytes]) -> None:
        pid = status = 0
        while pid != cli.pid:
            pid, status = os.wait()
        cli.returncode = os.waitstatus_to_exitcode(status)
        self._exited.set()
        try:
            _clear(self._folder)
        finally:  # The host ends the link once it has all the output.
            for stream in STDOUT, STDERR:
                self.mux.post(partial(self.mux.finish, stream))
            self.mux.send_message(UNASKED, b"%d" % cli.returncode)

    def listen(self, ports: list[int]) -> list[int]:
        """Pass each connection to these ports of the place's loopback on to the host.

        Return an errno or 0 for each. It is `EPERM` if another user has the port.
        """
        import socket

        outcomes = []
        for port in ports:
            try:
                server = socket.create_server(("127.0.0.1", port))
            except OSError as error:
                is_anothers = error.errno == errno.EADDRINUSE and owners.is_anothers(port)
                outcomes.append(errno.EPERM if is_anothers else error.errno or errno.EIO)
                continue
            server.setblocking(False)
            self.mux.post(partial(self.mux.watched.__setitem__, server.fileno(), partial(self._accept, server, port)))
            outcomes.append(0)
        return outcomes

    def _accept(self, server: socket.socket, port: int) -> None:
        with suppress(OSError), server.accept()[0] as connection:
            is_own = not self._is_shared or owners.is_own_client(connection.getpeername(), port)
            if is_own and len(self.mux.channels) < MOST_CHANNELS:
                self.mux.attach(next(self._numbers), _channel(connection), port)

    def _connect(self, number: int, port: int) -> None:
        import socket

        with suppress(OSError), socket.socket() as connection:
            connection.settimeout(1.0)
            connection.connect(("127.0.0.1", port))
            self.mux.attach(number, _channel(connection))


def _clear(folder: str) -> None:
    tree.kill_all()
    _remove(folder)


def _remove(folder: str) -> None:
    with suppress(OSError):  # As a rule it is flat, and `shutil` is slow to import.
        for name in os.listdir(folder) if not os.path.islink(folder) else ():
            os.unlink(os.path.join(folder, name))
        os.rmdir(folder)
    if os.path.lexists(folder):
        import shutil

        shutil.rmtree(folder, ignore_errors=True)


def _split(folder: str) -> int:
    """Go on in a child, so that if either process is killed, the other clears up.

    Return a descriptor that becomes readable when the parent is killed or told to end.
    """
    watch, alive = os.pipe()
    if pid := os.fork():
        try:
            for number in _ENDING_SIGNALS:
                signal.signal(number, lambda *_: os.write(alive, b"!"))
            os.waitpid(pid, 0)
            _clear(folder)
        finally:
            os._exit(0)
    os.close(alive)
    tree.adopt_orphans()
    return watch


def _channel(connection: socket.socket) -> Channel:
    import socket

    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    descriptor = connection.detach()
    return Channel(descriptor, descriptor)


def main(lease: float | None) -> None:
    import pwd

    if not os.path.exists("/proc/self/stat"):
        sys.exit("activecli: a place has to run Linux, with /proc mounted")
    # Left ignored by a parent, it would have the kernel discard the CLI's status.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    tree.adopt_orphans()
    account = os.devnull
    with suppress(KeyError):
        account = pwd.getpwuid(os.geteuid()).pw_dir
    folder = os.path.abspath(os.path.join(os.environ.get("TMPDIR") or "/tmp", f"activecli-{os.urandom(8).hex()}"))
    parent = None if os.getpid() == 1 else _split(folder)  # With process 1, the kernel ends all the others.
    about = {"folder": folder, "python": sys.executable, "account": account, "environ": dict(os.environ)}
    greeting = GREETING + json.dumps(about).encode() + b"\n"
    os.set_blocking(1, True)
    while greeting:
        greeting = greeting[os.write(1, greeting) :]
    supervisor = Supervisor(folder, lease)
    if parent is not None:
        supervisor.mux.watched[parent] = supervisor.mux.stop
    for number in _ENDING_SIGNALS:
        signal.signal(number, lambda *_: supervisor.mux.stop())
    try:
        supervisor.run()
    except TimeoutError:
        os.write(2, f"activecli: the agent was ended, as nothing came from its host for {lease:g} s\n".encode())
    except Exception as error:
        os.write(2, f"activecli: the supervisor failed with {error!r}\n".encode())
    finally:
        os._exit(0)
