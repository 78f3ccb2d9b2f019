# Generated from src/activecli/_async/command/engine.py by build_sync.py. Do not edit.
"""The callers' side of a command: each method writes to the inbox, makes sure of a driver, and waits for it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from math import inf
from threading import get_ident
from time import monotonic
from typing import TYPE_CHECKING

from activecli import _checks
from activecli._command.inbox import AdapterCall, StartRequest
from activecli._command.requests import Request
from activecli._command.spec import TurnSpec
from activecli._command.state import CommandState
from activecli._command.turn import TurnState
from activecli._runtime import Backend, Runtime
from activecli._runtime.base import Signal
from activecli._runtime.refusals import naming_shortages
from activecli._sync.command.handlers import Handlers
from activecli.errors import DeadlineError

if TYPE_CHECKING:
    from activecli._sync.command.driver import Driver

_LOOK_AGAIN = 0.25


@cache
def _driver_type() -> type[Driver]:
    """The driver and its parts are a quarter of the library's import time, so they load with the first start."""
    with naming_shortages():
        from activecli._sync.command.driver import Driver

    return Driver


class Engine:
    """The part that a command, its turns and its subscriptions share. With the last of them, the process goes."""

    def __init__(self, state: CommandState) -> None:
        self.state = state
        self.handlers = Handlers(state)
        self._driver: Driver | None = None

    @property
    def driver(self) -> Driver | None:
        driver = self._driver
        return None if driver is None or driver.retired else driver

    def __del__(self) -> None:
        """The collector may call this in the middle of any code, so it only asks."""
        self.state.inbox.close()
        if (driver := self.driver) is not None and not driver.backend.running:
            driver.kill_process()

    def backend(self) -> Backend:
        """The caller's backend. A driver whose loop has stopped is given up, so that nobody waits for it."""
        backend = Runtime.current()
        self._check_driver(backend)
        return backend

    def _check_driver(self, backend: Backend) -> None:
        if (driver := self.driver) is not None:
            if not driver.backend.running:
                driver.abandon()
            elif driver.backend.loop is not backend.loop:
                self.state.inbox.shared_by_loops = True

    def _post(self, backend: Backend) -> None:
        """Have a driver read the inbox. Call it with the lock held."""
        if self.driver is None:
            self.state.inbox.shared_by_loops = False
            self._driver = _driver_type()(self.state, backend, partial(self.handlers.dispatch, backend))
            self._driver.start()
            self.state.changed.notify()
        self.state.inbox.poke()

    def _prepare(self, what: str) -> None:
        """Do what may fail before anything is put into the inbox."""
        self.handlers.refuse_inside(what)
        self._end_survivor()
        _driver_type()

    def _end_survivor(self) -> None:
        """Kill a process that the system did not let the last driver end, or raise."""
        if (driver := self._driver) is not None and driver.retired and (error := driver.kill_process()):
            raise error

    def wait(
        self,
        backend: Backend,
        signal: Signal,
        until: Callable[[], object],
        deadline: float | None = None,
        *,
        shield: bool = False,
    ) -> bool:
        """Wait for the driver. Nothing announces that another event loop has stopped, so one is watched meanwhile."""
        if backend.loop is None:
            return backend.wait(signal, until, deadline, shield=shield)

        def elsewhere() -> bool:
            return (driver := self.driver) is not None and driver.backend.loop is not backend.loop

        def watch() -> None:
            while not backend.wait(signal, lambda: not waiting, monotonic() + _LOOK_AGAIN):
                self._check_driver(backend)

        while not elsewhere():
            met = backend.wait(signal, lambda: until() or elsewhere(), deadline, shield=shield)
            if not met or until():
                return met
        waiting = True
        backend.spawn(watch, bool)
        try:
            return backend.wait(signal, until, deadline, shield=shield)
        finally:
            waiting = False
            signal.notify()

    def send(self, make_spec: Callable[[], TurnSpec], on_written: Callable[[TurnSpec], object]) -> TurnState:
        """Return once the prompt is written, or the turn has been interrupted before that."""
        inbox, backend = self.state.inbox, self.backend()
        self._prepare("send()")
        turn = None
        try:
            with self.state.lock:
                inbox.check_open()
                inbox.check_free()
                turn = TurnState(make_spec())
                inbox.add_turn(turn)
                self._post(backend)
            self._attend(backend, turn.signal, lambda: turn.written or turn.done)
        except BaseException:
            if turn is not None:
                self.interrupt(turn)
            raise
        finally:
            if turn is not None and turn.written:
                on_written(turn.spec)
        if not turn.written:
            self.raise_if_failed(backend, turn)
        return turn

    def raise_if_failed(self, backend: Backend, turn: TurnState) -> None:
        """Raise the error of a turn that is done. `on_event` sees the whole turn first, since it can fail it too."""
        self.handlers.observe(backend, turn.last_seq)
        if (error := turn.error or turn.failure) is not None:
            raise _checks.raisable(error)

    def start(self, spec: TurnSpec) -> None:
        inbox, backend = self.state.inbox, self.backend()
        self._prepare("start()")
        request = StartRequest(spec)
        try:
            with self.state.lock:
                inbox.check_open()
                if inbox.turn is not None and inbox.turn.written:
                    return
                inbox.starts.append(request)
                self._post(backend)
            self.wait(backend, request.signal, lambda: request.done)
        except BaseException:
            for one in inbox.starts[:]:
                if one is request or one.ahead:
                    one.stop.ask()
            inbox.poke()
            self.wait(
                backend, request.signal, lambda: request not in inbox.starts or not self.driver, shield=True
            )
            raise
        if request.value is not None:
            raise request.value
        inbox.check_open()

    def start_ahead(self, spec: TurnSpec, on_reply: Callable[[], object]) -> StartRequest:
        """A start for which nobody waits."""
        backend, request = self.backend(), StartRequest(spec, ahead=True)
        self._prepare("start()")
        request.signal.wakers.append(on_reply)
        with self.state.lock:
            self.state.inbox.starts.append(request)
            self._post(backend)
        return request

    def interrupt(self, turn: TurnState | None, *, background: bool = False) -> None:
        state, backend = self.state, self.backend()
        with state.lock:
            if self.driver is None:
                return
            if turn is not None and not turn.done:
                turn.stop.ask()
                for request in state.inbox.starts[:1]:
                    if request.ahead:
                        request.stop.ask()
            elif not background:
                return
            background = background and state.has_background_work
            if background:
                state.inbox.interrupt_background = True
            state.inbox.poke()

        def over() -> bool:
            return (turn is None or turn.done) and not (background and state.has_background_work)

        if not self.handlers.inside:
            self.wait(backend, state.changed, over, shield=True)

    def stop(self, *, final: bool = False) -> None:
        state, inbox, backend = self.state, self.state.inbox, self.backend()
        with state.lock:
            if final:
                inbox.close()
            if self.driver is not None:
                inbox.stops_wanted += 1
                if inbox.turn is not None:
                    inbox.turn.stop.ask()
                inbox.poke()
            wanted, driver = inbox.stops_wanted, self.driver
        state.changed.notify()
        if self.handlers.inside:
            return
        if driver is not None:
            self.wait(
                backend, state.changed, lambda: driver.retired or state.status.stops_done >= wanted, shield=True
            )
        if final and backend.runs_handlers_inline and not self.handlers.observing:
            self.handlers.observe(backend, state.feed.replay.seq)
        self._end_survivor()

    def call_adapter(self, call: AdapterCall, what: str, seconds: float) -> object:
        """The adapter's reply, or `None` if there is no process to give one."""
        state, backend = self.state, self.backend()
        with state.lock:
            if state.status.pid is None or state.stopping:
                return None
            state.inbox.calls.append(call)
            state.inbox.poke()
        try:
            if not self.wait(backend, call.signal, lambda: call.done, monotonic() + seconds):
                message = f"The CLI did not answer {what} within {seconds:g} s. Raise the provider's startup_timeout."
                raise DeadlineError(message, seconds=seconds, option="startup_timeout")
        finally:
            call.stop.ask()
        return call.value

    def wait_idle(self, timeout: float | None) -> bool:
        state = self.state
        self.handlers.refuse_inside("wait_idle()")
        return self.watch(lambda: state.idle, None if timeout is None else monotonic() + timeout, deny=True)

    def watch(self, until: Callable[[], object], deadline: float | None, *, deny: bool = False) -> bool:
        """Wait for a change to the command, on behalf of someone who is not reading its turn."""
        try:
            return self._attend(self.backend(), self.state.changed, until, deadline, deny=deny)
        except KeyboardInterrupt:
            self.interrupt(self.state.inbox.turn)
            raise

    def _attend(
        self,
        backend: Backend,
        signal: Signal,
        until: Callable[[], object],
        deadline: float | None = None,
        *,
        deny: bool = False,
    ) -> bool:
        """Wait, and meanwhile see to the requests that the turn's reader does not come for.

        A blocking thread calls their handlers: at once if it sent the turn. With `deny`, those with none are denied.
        """
        state, handlers = self.state, self.handlers
        inline = backend.runs_handlers_inline and not handlers.inside

        def waiting() -> list[Request]:
            return [one for one in state.requests.unread(state.inbox.turn) if (inline if one.handler else deny)]

        while inline or deny:
            if not self.wait(backend, signal, lambda: until() or waiting(), deadline):
                return False
            if until():
                return True
            served = False
            for request in waiting():
                assert request.turn is not None
                if request.turn.reader.away(request.since) or (request.handler and request.turn.thread == get_ident()):
                    served = True
                    handlers.catch_up(backend, request.event.seq, request)
                    if request.handler is None:
                        request.deny_if_unanswered(warn=True)
            if not served:
                if deadline is not None and monotonic() >= deadline:
                    return False
                self.wait(backend, signal, until, min(deadline or inf, monotonic() + _LOOK_AGAIN))
        return self.wait(backend, signal, until, deadline)
