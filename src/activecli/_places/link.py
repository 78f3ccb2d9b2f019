"""One supervisor in a place, and the thread that starts, serves and ends it. The methods are for any thread."""

from __future__ import annotations

import json
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from math import inf
from time import monotonic
from typing import Any

from activecli._host import forking
from activecli._places import replies
from activecli._places.far.mux import CHUNK, STDERR, STDOUT, Channel, Mux, ProtocolError
from activecli._places.site import Dial, Greeting, Site
from activecli._places.transport import Patience, Transport, no_answer
from activecli._runtime.base import start_thread
from activecli._runtime.refusals import trying_to
from activecli.errors import PlaceError, RunCancelledError

_UNASKED = 0
_LOOK_AGAIN = 0.05
_SPARE_LIFE = 2.0
"""Seconds for which a link with no CLI is kept after its last call."""
_BRIEFLY = 2.0
"""Seconds for which an answer is awaited even by one who is giving up."""
_LONGEST_STALL = 5.0
"""Seconds for which a frozen link may hold up an event loop."""
_SLOWEST = 50_000
"""Bytes a second. A long message earns its call more time at this rate."""
_TIME_TO_LEAVE, _TIME_IF_BROKEN = 3.0, 0.3


class LinkGone(PlaceError):
    """The link was closed before a call was answered."""


class _Call:
    def __init__(self, limit: int) -> None:
        self.limit, self.answered = limit, threading.Event()
        self.message: bytes | None = None
        self.is_awaited = True


class Link:
    """It lasts until `close()`, or until the other end goes. Unless it is kept, it closes itself when left idle."""

    def __init__(self, site: Site, notices: deque[str]) -> None:
        self.site, self.notices = site, notices
        self.services: dict[int, Dial] = {}
        """All that the place can reach through this link."""
        self.on_change: Callable[[], object] = bool
        self.transport: Transport | None = None
        self.exit_code: int | None = None
        """The CLI's."""
        self.failure: BaseException | None = None
        """Why the link ended, if it was not told to."""
        self.ending = False
        """Whether it has been told to end, or has failed."""
        self.over = threading.Event()
        self.used_at = monotonic()
        self._open: tuple[Greeting, Mux] | None = None
        self._settled, self._exited = threading.Event(), threading.Event()  # Both are also set when it is over.
        self._calls: dict[int, _Call] = {}
        self._ids, self._numbers = count(1), count(4, 2)
        self._lock = threading.RLock()
        self._kept, self._patience = False, _TIME_TO_LEAVE
        self._thread: int | None = None
        start_thread(self._run, "activecli-place")

    def keep(self) -> bool:
        """Have it stay however idle it is. False if it is too late, or another has kept it."""
        with self._lock:
            was_free, self._kept = not (self._kept or self.ending), True
            return was_free

    def greeting(self, give_up: Callable[[], bool] = bool) -> Greeting:
        """Wait until the link is open."""
        while not self._settled.wait(_LOOK_AGAIN):
            if give_up():
                self.close()
                raise RunCancelledError(f"The start of {self.site.name} was given up.")
        if self._open is None:
            raise self._why_gone()
        return self._open[0]

    def call(
        self,
        kind: Any,
        name: str,
        *args: object,
        data: bytes = b"",
        limit: int = CHUNK,
        give_up: Callable[[], bool] = bool,
        seconds: float | None = None,
    ) -> Any:
        """Call the supervisor, for a value of the type `kind` in at most about `limit` bytes.

        Raises the call's own `OSError` or `ValueError`, the link's failure, or `LinkGone`. A link has failed if it does
        not answer within the provider's `startup_timeout`, or carries next to nothing for `seconds`.
        """
        self.greeting(give_up)
        number, call = next(self._ids), _Call(limit + CHUNK)
        with self._lock:
            if self.ending:
                call.answered.set()
            else:
                self._calls[number] = call  # It stays until it is answered, even if nobody waits for that.
        try:
            self._send(number, name, args, data)
            self._await(call, len(data), give_up, _LONGEST_STALL if seconds is None and on_event_loop() else seconds)
        finally:
            call.is_awaited = False
        if call.message is not None:
            try:
                return replies.answer(call.message, kind)
            except replies.Nonsense:
                self.reject()
        self.close()
        raise self._why_gone()

    def _await(self, call: _Call, sent: int, give_up: Callable[[], bool], seconds: float | None) -> None:
        assert self._open is not None
        site, mux = self.site, self._open[1]
        patience, stall = Patience(site.provider.startup_timeout), Patience(seconds or inf)
        carried, received = mux.carried, 0
        while not call.answered.wait(_LOOK_AGAIN) and not self.ending:
            received = max(received, len(mux.message))
            if mux.carried > carried + CHUNK:  # A slow link that is busy is not frozen.
                carried, stall.used = mux.carried, 0.0
            if patience.is_spent((sent + received) / _SLOWEST):
                self._fail(no_answer(site, patience.seconds))
            elif stall.is_spent():
                self._fail(PlaceError(f"The link to {site.name} was ended, as it gave no answer for {seconds:g} s."))
            elif patience.used > _BRIEFLY and give_up():
                self._patience = _TIME_IF_BROKEN
                if not self._kept:
                    self.close()
                raise RunCancelledError(f"The wait for an answer from {site.name} was given up.")

    def tell(self, name: str, *args: object) -> None:
        """Call the supervisor, and do not wait."""
        self._send(_UNASKED, name, args, b"")

    def _send(self, number: int, name: str, args: tuple[object, ...], data: bytes) -> None:
        if self._open is not None and not self.ending:
            self._open[1].send_message(number, json.dumps([name, *args]).encode() + b"\n" + data)

    def attach(self, number: int, channel: Channel, port: int | None = None) -> None:
        """Hand a stream's descriptors over to the link."""
        if self._open is None or not self._open[1].post(partial(self._open[1].attach, number, channel, port)):
            channel.close()

    def connect(self, descriptor: int, port: int) -> None:
        """Join a socket, which the link then owns, to a port of the place's loopback."""
        self.attach(next(self._numbers), Channel(descriptor, descriptor), port)

    def notice(self, text: str) -> None:
        self.notices.append(text)
        self.on_change()

    def kill(self) -> None:
        """Kill the CLI and its commands, and wait a short while for its status."""
        self.tell("kill_all")
        if threading.get_ident() != self._thread and not self._exited.wait(_BRIEFLY):
            self._patience = _TIME_IF_BROKEN

    def close(self) -> None:
        """End the supervisor, with all that runs there, and wait for that."""
        self._stop()
        is_late = threading.get_ident() != self._thread and not self.over.wait(_TIME_TO_LEAVE + _BRIEFLY)
        if is_late and self.transport is not None:
            self.transport.kill_now()

    def reject(self) -> PlaceError:
        """End a link that has given an answer which cannot be right."""
        self._fail(error := PlaceError(f"An answer from {self.site.name} makes no sense."))
        return error

    def _fail(self, error: BaseException) -> None:
        with self._lock:
            if not self.ending:
                self.failure, self._patience, self.used_at = error, _TIME_IF_BROKEN, monotonic()
            self._stop()

    def _stop(self) -> None:
        with self._lock:
            self.ending = True
        if self._open is not None:
            self._open[1].stop()

    def _why_gone(self) -> BaseException:
        return self.failure or LinkGone(f"The link to {self.site.name} has ended.")

    def _disown(self) -> None:
        """In a forked process, which has no thread for the link."""
        self._lock, self.ending = threading.RLock(), True
        self.over = self._settled = self._exited = threading.Event()
        self.over.set()
        if self._open is not None:
            self._open[1].disown()

    # The rest runs on the link's thread.

    def _run(self) -> None:
        self._thread = threading.get_ident()
        try:
            try:
                with trying_to(f"start {self.site.name}"):
                    opened = self._start()
                if opened is not None:
                    self._serve(*opened)
            except BaseException as error:
                self._fail(error)
            self._end_transport()
        except Exception as error:
            self.failure = self.failure or error
            self.notice(f"Clearing up after {self.site.name} failed: {error}")
        finally:
            self._stop()
            if self._open is not None:
                self._open[1].close()
            for event in self.over, self._settled, self._exited, *(call.answered for call in self._calls.values()):
                event.set()
            tell, self.on_change = self.on_change, bool
            tell()

    def _start(self) -> tuple[Mux, bytes] | None:
        transport = self.transport = Transport(self.site, self.close, self._disown)
        if (greeted := transport.shake_hands(lambda: self.ending)) is None:
            self._patience = _TIME_IF_BROKEN
            return None
        sink, source, stderr = transport.descriptors()
        with forking.lock:
            mux = Mux(source, sink, self._on_message, self._on_open, self.site.lease)
            self._open = greeted[0], mux
        mux.message_limit = self._limit
        mux.watched[stderr] = lambda: transport.read_stderr(stderr) or mux.watched.pop(stderr)
        self.used_at = monotonic()
        self._expire(mux)
        self._settled.set()
        return None if self.ending else (mux, greeted[1])

    def _serve(self, mux: Mux, received: bytes) -> None:
        name = self.site.name
        try:
            mux.feed(received)
            mux.run()
            problem = f"The link to {name} was lost."
        except TimeoutError:
            problem = f"The link to {name} was ended, as nothing came from there for {self.site.lease:g} s."
        except ProtocolError as error:
            problem = f"The link to {name} was ended, as {error}."
        except OSError as error:
            problem = f"The link to {name} failed: {error.strerror}."
        if self.exit_code is None or STDOUT in mux.channels or STDERR in mux.channels:
            self._fail(PlaceError(problem))

    def _end_transport(self) -> None:
        self._stop()
        if (transport := self.transport) is not None:
            try:
                transport.end(self._patience)
                self.notices += transport.remarks
                if isinstance(self.failure, PlaceError):
                    self.failure._fill(stderr=transport.stderr or None)
            finally:
                transport.close()
                self.site.ended(self.notice)

    def _expire(self, mux: Mux) -> None:
        with self._lock:
            if not self._kept:
                is_busy = any(call.is_awaited for call in self._calls.values())
                due = (monotonic() if is_busy else self.used_at) + _SPARE_LIFE
                mux.alarm = due, partial(self._expire, mux)
                if monotonic() >= due:
                    self._stop()

    def _limit(self, number: int) -> int:
        if number == _UNASKED and self.exit_code is None:
            return len("-127")
        if (call := self._calls.get(number)) is None:
            raise ProtocolError("it sent a message that was not asked for")
        return call.limit

    def _on_message(self, number: int, message: bytes) -> None:
        if number != _UNASKED:
            call, self.used_at = self._calls.pop(number), monotonic()
            call.message = message
            call.answered.set()
            return
        try:
            self.exit_code = replies.decode(message, replies.ExitCode)
        except replies.Nonsense:
            raise ProtocolError("it sent an exit status that makes no sense") from None
        self._exited.set()
        self.on_change()

    def _on_open(self, number: int, port: int) -> None:
        if self._open is not None and number > STDERR and number % 2 and (dial := self.services.get(port)):
            with suppress(OSError):
                descriptor = dial().detach()
                self._open[1].attach(number, Channel(descriptor, descriptor))


def on_event_loop() -> bool:
    """Whether a wait on this thread holds up other tasks."""
    asyncio, trio = sys.modules.get("asyncio"), sys.modules.get("trio")
    return bool((asyncio and asyncio._get_running_loop()) or (trio and trio.lowlevel.in_trio_task()))
