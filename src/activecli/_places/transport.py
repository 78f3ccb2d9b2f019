"""The program that leads to a place: how it is started, given the supervisor, and ended."""

from __future__ import annotations

import os
import select
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from activecli._host.child import Child
from activecli._places import replies
from activecli._places.far.mux import CHUNK
from activecli._places.site import Greeting, Site
from activecli.adapter import Launch
from activecli.errors import DeadlineError, PlaceError
from activecli.provider import Provider

# With UTF-8 forced, a path means the same bytes there whatever the place's locale is.
_BOOTSTRAP = "-Xutf8", "-ISc", "import sys;i=sys.stdin.buffer;exec(i.read(int(i.readline())))"
_GREETING = b"\n\0activecli "
_LONGEST_GREETING = 1 << 20
"""Bytes, with whatever a shell prints before it."""
_NOTICE = "activecli-notice: "
_LOOK_AGAIN = 0.05
_TIME_TO_OBEY = 0.3


class _Program(Provider):
    name = "place"


class Transport(Child):
    """It is guarded as any CLI is. Its link's thread uses it; `stop_all` and a fork reach the link through it."""

    carries_others = True

    def __init__(self, site: Site, close_link: Callable[[], object], disown_link: Callable[[], object]) -> None:
        argv, self._environ = site.command(_BOOTSTRAP)
        super().__init__(_Program(argv, kill_grace=1.5, keep_daemons=site.keeps_daemons), bool, bool)
        self._site, self._close_link, self._disown_link = site, close_link, disown_link

    def shake_hands(self, give_up: Callable[[], bool]) -> tuple[Greeting, bytes] | None:
        """Start the program and send the supervisor. Return its greeting and what followed that, unless given up."""
        site = self._site
        self.spawn(Launch([]), self._environ, "/")
        if self.pid is None:
            return None
        sink, source, stderr = self.descriptors()
        code = f"{_far_code(site.lease is None)}\nmain({site.lease!r})".encode()
        unsent, received = b"%d\n%s" % (len(code), code), b""
        poll, patience = select.poll(), Patience(site.provider.startup_timeout)
        for descriptor, events in (sink, select.POLLOUT), (source, select.POLLIN), (stderr, select.POLLIN):
            poll.register(descriptor, events)
        while b"\n" not in (greeting := received.partition(_GREETING)[2]):
            if give_up():
                return None
            if patience.is_spent():
                raise no_answer(site, patience.seconds)._fill(stderr=self.stderr)
            exited, ready = self.exited, dict(poll.poll(_LOOK_AGAIN * 1000))
            if stderr in ready and not self.read_stderr(stderr):
                poll.unregister(stderr)
            if sink in ready and not (unsent := _after_writing(sink, unsent)):
                poll.unregister(sink)
            if source in ready and (chunk := os.read(source, CHUNK)):
                if len(received := received + chunk) > _LONGEST_GREETING:
                    raise PlaceError(f"A start-up file in {site.name} prints without end. Keep it quiet.")
            elif source in ready or exited:  # A process that it left may hold its stdout open.
                self.end(1.0)
                raise site.explain(self.exit_code, self.stderr)._fill(stderr=self.stderr)
            elif not ready:
                self.poll()
        line, _, rest = greeting.partition(b"\n")
        try:
            return replies.decode(line, Greeting), rest
        except replies.Nonsense:
            raise PlaceError(f"The greeting from {site.name} makes no sense.") from None

    @property
    def remarks(self) -> list[str]:
        """What the program has asked, on its stderr, to have the user told."""
        return [line.removeprefix(_NOTICE) for line in self.stderr.split("\n") if line.startswith(_NOTICE)]

    def read_stderr(self, descriptor: int) -> bool:
        """False at its end."""
        with suppress(BlockingIOError):
            self._take_stderr(chunk := os.read(descriptor, CHUNK))
            return bool(chunk)
        return True

    def end(self, patience: float) -> None:
        """The end of its stdin has the supervisor clear up and leave. If it does not in time, it is made to."""
        try:
            if self.pid is not None:
                self.close_stdin()
                if not self._await_exit(patience) and self.terminate():
                    self._await_exit(_TIME_TO_OBEY)
        finally:
            self.kill_now()
        self.drain()

    def _await_exit(self, seconds: float) -> bool:
        patience = Patience(seconds)
        while not self.exited and not patience.is_spent():
            time.sleep(0.002)
            self.read()
            self.poll()
        return self.exited

    def kill(self) -> None:
        """By way of the link, so that the place is left in order."""
        if not self._doomed:
            self._close_link()
        self.kill_now()

    def kill_now(self) -> None:
        super().kill()

    def _disown(self) -> None:
        self._disown_link()
        super()._disown()


class Patience:
    """A time limit that is looked at often. A long gap between two looks, as when the host slept, counts as short."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.used = seconds, 0.0
        self._last = time.monotonic()

    def is_spent(self, extra: float = 0.0) -> bool:
        now = time.monotonic()
        self.used, self._last = self.used + min(now - self._last, 0.5), now
        return self.used > self.seconds + extra


def no_answer(site: Site, seconds: float) -> DeadlineError:
    message = f"There was no answer from {site.name} within {seconds:g} s. Raise the provider's startup_timeout."
    return DeadlineError(message, seconds=seconds, option="startup_timeout")


def _after_writing(descriptor: int, data: bytes) -> bytes:
    try:
        return data[os.write(descriptor, data) :]
    except BlockingIOError:
        return data
    except BrokenPipeError:  # Its status and its stderr will say why.
        return b""


@cache
def _far_code(is_near: bool) -> str:
    """A program that makes the modules of `far` importable, and imports the supervisor's `main`.

    Compiling them is a quarter of the supervisor's start, so a place that is near is also sent this Python's bytecode.
    """
    import marshal
    from importlib.util import MAGIC_NUMBER, find_spec
    from pkgutil import get_data

    package, modules = "activecli._places.far", []
    far = [f"{package}.{name}" for name in ("mux", "disk", "changes", "tree", "owners", "supervisor")]
    for name in ("activecli._drafts", *far):
        get_code = getattr(getattr(find_spec(name), "loader", None), "get_code", None)
        compiled = marshal.dumps(get_code(name)) if is_near and get_code else b""
        parent, _, last = name.rpartition(".")
        modules.append((name, get_data(parent, f"{last}.py"), compiled))
    return f"""
import marshal, sys
if sys.version_info < (3, 9):
    sys.exit("activecli: a place needs Python 3.9 or later")
is_alike = getattr(sys.modules.get("_frozen_importlib_external"), "MAGIC_NUMBER", None) == {MAGIC_NUMBER!r}
package = sys.modules[{package!r}] = type(sys)({package!r})
for name, source, compiled in {modules!r}:
    module = sys.modules[name] = type(sys)(name)
    exec(marshal.loads(compiled) if compiled and is_alike else source, vars(module))
    setattr(package, name.rpartition(".")[2], module)
main = module.main"""
