"""Runs in a place: answers the host's calls, runs at most one CLI, and leaves nothing behind.

It ends when the CLI does, when the host says so or goes away, on a signal, and when the lease passes in silence.
A message is a line of JSON, and then any bytes.
"""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from activecli._places.far import disk, tree
from activecli._places.far.mux import MOST_CHANNELS, STDERR, STDIN, STDOUT, Channel, Mux

GREETING = b"\0activecli "
PRIVATE = "/.activecli-private"
"""In a launch's arguments and variables, this stands for the folder of the private files."""
_GRACE_ALONE = 1.0
"""The most seconds that a CLI has to leave once its host has gone."""


class Supervisor:
    def __init__(self, lease: float | None) -> None:
        self.mux = Mux(0, 1, self._on_message, self._connect, lease)
        self.mux.message_limit = lambda: sys.maxsize
        self.folder = os.path.join(os.environ.get("TMPDIR") or "/tmp", f"activecli-{os.urandom(8).hex()}")
        self._cli: Any = None
        self._exited, self._spawning = threading.Event(), threading.Lock()
        self._leaving = False
        self._signal, self._grace = int(signal.SIGTERM), 0.0
        self._numbers = count(3, 2)  # The host's are even.
        own = self.spawn, self.listen, self.signal, self.kill, self.end_commands, tree.end_sandboxes
        self._calls = {**disk.CALLS, **{call.__name__: call for call in own}}

    def run(self) -> None:
        try:
            with suppress(TimeoutError):
                self.mux.run()
        finally:
            with self._spawning:
                self._leaving = True
            if self._cli is not None and not self._exited.is_set():
                tree.end_sandboxes()
                self.signal(self._signal)
                self._exited.wait(min(self._grace, _GRACE_ALONE))
            self._clear()

    def _clear(self) -> None:
        if self._cli is not None:
            tree.kill_all()
        if os.path.lexists(self.folder):
            import shutil

            shutil.rmtree(self.folder, ignore_errors=True)

    def _on_message(self, message: bytes) -> None:
        """Each call has a thread, so that a slow disk holds up no stream."""
        head, _, data = message.partition(b"\n")
        threading.Thread(target=self._answer, args=(json.loads(head), data), daemon=True).start()

    def _answer(self, call: dict[str, Any], data: bytes) -> None:
        reply: dict[str, Any] = {"id": call["id"]}
        try:
            value = self._calls[call["name"]](*call["args"], *([data] if data else []))
        except Exception as error:
            value = b""
            reply["error"] = [getattr(error, "errno", None) or 0, getattr(error, "strerror", None) or repr(error)]
        if not isinstance(value, bytes):
            reply["value"], value = value, b""
        self._tell(reply, value)

    def _tell(self, message: dict[str, Any], data: bytes = b"") -> None:
        self.mux.send_message(json.dumps(message).encode() + b"\n" + data)

    def spawn(self, argv: list[str], env: dict[str, str], cwd: str, number: int, grace: float) -> str:
        """Start the CLI, and return the path of its program."""
        import subprocess

        argv = [word.replace(PRIVATE, self.folder) for word in argv]
        env = {name: value.replace(PRIVATE, self.folder) for name, value in env.items()}
        (source, stdin), (stdout, sink), (stderr, error_sink) = os.pipe(), os.pipe(), os.pipe()
        try:
            with self._spawning:
                if self._leaving or self._cli is not None:
                    raise RuntimeError("the supervisor takes no further CLI")
                self._cli = subprocess.Popen(
                    argv, 0, None, source, sink, error_sink, cwd=cwd, env=env, start_new_session=True
                )
        finally:
            for descriptor in source, sink, error_sink:
                os.close(descriptor)
        self._signal, self._grace = number, grace
        channels = {STDIN: Channel(None, stdin), STDOUT: Channel(stdout, None), STDERR: Channel(stderr, None)}
        channels[STDOUT].paced = True
        for stream, channel in channels.items():
            self.mux.post(partial(self.mux.attach, stream, channel))
        threading.Thread(target=self._reap, daemon=True).start()
        return argv[0]

    def signal(self, number: int) -> None:
        if self._cli is not None and not self._exited.is_set():
            with suppress(OSError):
                os.killpg(self._cli.pid, number)

    def kill(self) -> None:
        tree.kill_all()

    def end_commands(self, age: float) -> None:
        tree.end_commands(self._cli.pid, age)

    def _reap(self) -> None:
        pid = status = 0
        while pid != self._cli.pid:
            pid, status = os.wait()
        self._cli.returncode = os.waitstatus_to_exitcode(status)
        self._exited.set()
        self._clear()
        self._tell({"exit": self._cli.returncode})  # The host ends the link once it has all the output.

    def listen(self, port: int) -> None:
        """Pass each connection to this port of the place's loopback on to the host."""
        import socket

        server = socket.create_server(("127.0.0.1", port))
        server.setblocking(False)

        def accept() -> None:
            with suppress(OSError), server.accept()[0] as connection:
                if len(self.mux.channels) < MOST_CHANNELS:
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    descriptor = connection.detach()
                    self.mux.attach(next(self._numbers), Channel(descriptor, descriptor), port)

        self.mux.post(partial(self.mux.watched.__setitem__, server.fileno(), accept))

    def _connect(self, number: int, port: int) -> None:
        import socket

        with suppress(OSError):
            connection = socket.create_connection(("127.0.0.1", port), 1.0)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            descriptor = connection.detach()
            self.mux.attach(number, Channel(descriptor, descriptor))


def main(lease: float | None) -> None:
    import pwd

    if not os.path.exists("/proc/self/stat"):
        sys.exit("activecli: a place has to run Linux, with /proc mounted")
    tree.adopt_orphans()
    supervisor, account = Supervisor(lease), os.devnull
    with suppress(KeyError):
        account = pwd.getpwuid(os.geteuid()).pw_dir
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: supervisor.mux.stop())
    about = {"folder": supervisor.folder, "python": sys.executable, "account": account, "environ": dict(os.environ)}
    greeting = b"\n" + GREETING + json.dumps(about).encode() + b"\n"
    while greeting:
        with suppress(BlockingIOError):
            greeting = greeting[os.write(1, greeting) :]
    try:
        supervisor.run()
    except Exception as error:
        os.write(2, f"activecli's supervisor failed: {error!r}\n".encode())
    os._exit(0)
