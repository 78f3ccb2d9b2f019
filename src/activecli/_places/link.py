"""One supervisor in a place, and the thread that serves it. All methods block, and are for any thread."""

from __future__ import annotations

import os
import select
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from itertools import count
from time import monotonic
from typing import Any, TypeVar

import msgspec

from activecli._host.child import Child
from activecli._places.far.mux import CHUNK, Channel, Mux, ProtocolError
from activecli._places.site import Dial, Greeting, Site
from activecli._runtime.base import start_thread
from activecli.adapter import Launch
from activecli.errors import ActiveCliError, DeadlineError, PlaceError, RunCancelledError
from activecli.provider import Provider

_T = TypeVar("_T")

_BOOTSTRAP = "-ISc", "import sys;i=sys.stdin.buffer;exec(i.read(int(i.readline())))"
_GREETING = b"\n\0activecli "
_LONGEST_GREETING = 1 << 20
"""Bytes, with whatever a shell prints before it."""
LONGEST_REPLY = 16 << 20
_LOOK_AGAIN = 0.05
_TIME_TO_LEAVE = 3.0


class _Transport(Provider):
    """The program that leads to the place, which is guarded and ended as any CLI is."""

    name = "place"


class _Reply(msgspec.Struct):
    id: int | None = None
    value: Any = None
    error: tuple[int, str] | None = None
    exit: int | None = None


class _Call:
    def __init__(self, limit: int) -> None:
        self.limit, self.answered = limit, threading.Event()
        self.reply: tuple[_Reply, bytes] | None = None


class Link:
    """It lasts until `close()`, or until the other end goes."""

    greeting: Greeting

    def __init__(self, site: Site) -> None:
        self.site = site
        self.services: dict[int, Dial] = {}
        """All that the place can reach through this link."""
        self.notices: deque[str] = deque(maxlen=100)
        self.on_change: Callable[[], object] = bool
        self.exit_code: int | None = None
        """The CLI's."""
        self.failure: ActiveCliError | None = None
        """Why the link ended, if it was not told to."""
        self.over = threading.Event()
        self._calls: dict[int, _Call] = {}
        self._ids, self._numbers = count(), count(4, 2)
        self._closing = False
        self._ended = threading.Event()  # The CLI or the link has.
        self._thread: int | None = None

    def open(self, give_up: Callable[[], bool]) -> None:
        argv, environ = self.site.command(_BOOTSTRAP)
        transport = self.transport = Child(
            _Transport(argv, kill_grace=1.5, keep_daemons=self.site.keeps_daemons), bool, bool
        )
        try:
            transport.spawn(Launch([]), environ, "/")
            sink, source, stderr = transport.descriptors()
            rest = self._shake_hands(sink, source, give_up)
            mux = self.mux = Mux(source, sink, self._on_message, self._on_open, self.site.lease)
            mux.message_limit = lambda: CHUNK + max((call.limit for call in self._calls.copy().values()), default=0)
            mux.watched[stderr] = partial(self._read_stderr, stderr)
            mux.post(partial(mux.feed, rest))
            try:
                start_thread(self._serve, "activecli-place")
            except BaseException:
                mux.close()
                raise
        except BaseException:
            self._end_transport()
            raise

    def _shake_hands(self, sink: int, source: int, give_up: Callable[[], bool]) -> bytes:
        """Send the supervisor, and wait for its greeting. Return what has followed that."""
        import json

        site, transport, code = self.site, self.transport, f"{_far_code()}\nmain({self.site.lease!r})".encode()
        unsent, received = b"%d\n%s" % (len(code), code), b""
        deadline = monotonic() + (seconds := site.provider.startup_timeout)
        stderr = transport.descriptors()[2]
        while b"\n" not in received.partition(_GREETING)[2]:
            if give_up():
                raise RunCancelledError(f"The start of {site.name} was given up.")
            if monotonic() > deadline:
                message = (
                    f"There was no answer from {site.name} within {seconds:g} s. Raise the provider's startup_timeout."
                )
                raise DeadlineError(message, seconds=seconds, option="startup_timeout", stderr=transport.stderr)
            poll = select.poll()
            poll.register(source, select.POLLIN)
            if unsent:
                poll.register(sink, select.POLLOUT)
            poll.poll(_LOOK_AGAIN * 1000)
            self._read_stderr(stderr)
            try:
                unsent = unsent[os.write(sink, unsent) :] if unsent else b""
            except BlockingIOError:
                pass
            except OSError:
                unsent = b""
            with suppress(BlockingIOError):
                if not (chunk := os.read(source, CHUNK)):
                    self._await_exit()
                    transport.kill()
                    transport.drain()
                    raise site.explain(transport.exit_code, transport.stderr)._fill(stderr=transport.stderr)
                if len(received := received + chunk) > _LONGEST_GREETING:
                    raise PlaceError(
                        f"A start-up file in {site.name} prints without end. Keep it quiet without a terminal."
                    )
        line, _, rest = received.partition(_GREETING)[2].partition(b"\n")
        try:
            self.greeting = msgspec.convert(json.loads(line), Greeting)
        except (ValueError, RecursionError):
            raise PlaceError(f"The greeting from {site.name} makes no sense.") from None
        return rest

    def call(self, kind: type[_T], name: str, *args: object, data: bytes = b"", limit: int = LONGEST_REPLY) -> _T:
        """Call the supervisor, for a value of this type. Raises its `OSError`, or the link's failure."""
        import json

        key, call, seconds = next(self._ids), _Call(limit), self.site.provider.startup_timeout
        self._calls[key] = call
        try:
            head = json.dumps({"id": key, "name": name, "args": args}).encode()
            if (
                self.mux.send_message(head + b"\n" + data)
                and not self.over.is_set()
                and not call.answered.wait(seconds)
            ):
                message = f"There was no answer from {self.site.name} within {seconds:g} s."
                self._fail(DeadlineError(message, seconds=seconds, option="startup_timeout"))
        finally:
            del self._calls[key]
        if call.reply is None:
            raise LinkGone(str(self.failure.args[0]) if self.failure else f"The link to {self.site.name} has ended.")
        reply, content = call.reply
        if reply.error is not None:
            raise OSError(reply.error[0], reply.error[1][:1000])
        try:
            value: _T = content if kind is bytes else msgspec.convert(reply.value, kind)  # type: ignore[assignment]
        except msgspec.ValidationError:
            self._fail(failure := PlaceError(f"An answer from {self.site.name} makes no sense."))
            raise failure from None
        return value

    def tell(self, name: str, *args: object) -> None:
        """Call the supervisor, and do not wait."""
        self.mux.send_message(msgspec.json.encode({"id": -1, "name": name, "args": args}) + b"\n")

    def attach(self, number: int, channel: Channel, port: int | None = None) -> None:
        if not self.mux.post(partial(self.mux.attach, number, channel, port)):
            for descriptor in {channel.source, channel.sink} - {None}:
                os.close(descriptor)  # type: ignore[arg-type]
            channel.on_close()

    def connect(self, descriptor: int, port: int) -> None:
        """Join a socket, which the link then owns, to a port of the place's loopback."""
        self.attach(next(self._numbers), Channel(descriptor, descriptor), port)

    def notice(self, text: str) -> None:
        self.notices.append(text)
        self.on_change()

    def kill(self) -> None:
        """Kill the CLI and its commands, and wait a short while for its status."""
        self.tell("kill")
        if threading.get_ident() != self._thread:
            self._ended.wait(_TIME_TO_LEAVE)

    def close(self) -> None:
        """End the supervisor, with all that runs there, and wait for that."""
        self._closing = True
        self.mux.stop()
        if threading.get_ident() != self._thread and not self.over.wait(2 * _TIME_TO_LEAVE):
            self.transport.kill()

    def _fail(self, error: ActiveCliError) -> None:
        if not self._closing:
            self.failure = self.failure or error
        self.mux.stop()

    def _serve(self) -> None:
        name, self._thread = self.site.name, threading.get_ident()
        try:
            self.mux.run()
            problem = f"The link to {name} was lost"
        except TimeoutError:
            problem = f"Nothing came from {name} for {self.site.lease:g} s"
        except ProtocolError as error:
            problem = f"The link to {name} was ended, as {error}"
        except Exception as error:
            problem = f"The link to {name} failed with {error!r}"
        try:
            was_unexpected = not self._closing and self.exit_code is None
            self._end_transport()
            if was_unexpected:
                self.failure = self.failure or PlaceError(f"{problem}.", stderr=self.transport.stderr)
        finally:
            self.mux.close()
            self.over.set()
            self._ended.set()
            for call in self._calls.copy().values():
                call.answered.set()
            self.on_change()

    def _end_transport(self) -> None:
        """The end of its stdin has the supervisor clear up and leave."""
        transport = self.transport
        try:
            if transport.pid is not None:
                transport.close_stdin()
                self._await_exit()
            transport.kill()
            transport.drain()
        finally:
            transport.close()
            self.site.ended(self.notice)

    def _await_exit(self) -> None:
        deadline, pause = monotonic() + _TIME_TO_LEAVE, threading.Event()
        while not self.transport.exited and monotonic() < deadline:
            pause.wait(0.002)
            self.transport.read()
            self.transport.poll()

    def _read_stderr(self, descriptor: int) -> None:
        with suppress(BlockingIOError):
            chunk = os.read(descriptor, CHUNK)
            self.transport._take_stderr(chunk)
            if not chunk and hasattr(self, "mux"):
                self.mux.watched.pop(descriptor, None)

    def _on_message(self, message: bytes) -> None:
        import json

        head, _, data = message.partition(b"\n")
        try:
            reply = msgspec.convert(json.loads(head), _Reply)
        except (ValueError, RecursionError):
            raise ProtocolError("it sent a message that makes no sense") from None
        if reply.exit is not None:
            self.exit_code = reply.exit
            self._ended.set()
            self.on_change()
        elif reply.id is not None and (call := self._calls.get(reply.id)):
            call.reply = reply, data
            call.answered.set()

    def _on_open(self, number: int, port: int) -> None:
        if number > 2 and number % 2 and (dial := self.services.get(port)):
            with suppress(OSError):
                descriptor = dial().detach()
                self.mux.attach(number, Channel(descriptor, descriptor))


class LinkGone(PlaceError):
    """The link ended before a call was answered."""


@cache
def _far_code() -> str:
    """A program that makes the modules of `far` importable, and imports the supervisor's `main`."""
    from importlib.resources import files

    package = "activecli._places.far"
    sources = {
        name: (files(package) / f"{name}.py").read_text("utf-8") for name in ("mux", "disk", "tree", "supervisor")
    }
    return f"""
import sys
if sys.version_info < (3, 9):
    sys.exit("activecli: a place needs Python 3.9 or later")
package = sys.modules[{package!r}] = type(sys)({package!r})
for name, source in {list(sources.items())!a}:
    module = sys.modules[package.__name__ + "." + name] = type(sys)(package.__name__ + "." + name)
    exec(compile(source, name, "exec"), vars(module))
    setattr(package, name, module)
main = module.main"""
