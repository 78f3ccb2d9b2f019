# Generated from src/activecli/_async/command/engine.py by build_sync.py. Do not edit.
"""What a command's handles ask of its driver, and how they wait for it."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from time import monotonic

from activecli._command.core import Core
from activecli._command.invocations import AdapterCall
from activecli._command.link import Link
from activecli._command.requests import Request
from activecli._command.turn import StartRequest, TurnSpec, TurnState
from activecli._runtime import Backend, Runtime
from activecli._runtime.base import Signal
from activecli._sync.command.driver import Driver
from activecli._sync.command.handlers import Handlers
from activecli.errors import DeadlineError, TurnInFlightError

_LOOK_AGAIN = 0.25


class Engine:
    """Only a command, its turns and its subscriptions refer to this. With the last of them, the process goes."""

    def __init__(self, core: Core) -> None:
        self.core = core
        self.handlers = Handlers(core)

    @property
    def driver(self) -> Driver | None:
        driver = self.handlers.driver
        return None if driver is None or driver.retired else driver

    @property
    def link(self) -> Link | None:
        driver = self.driver
        return None if driver is None else driver.link

    def __del__(self) -> None:
        """The collector may call this in the middle of any code, so it only asks."""
        self.core.closing = True
        if (driver := self.driver) is not None:
            self.core.poke()
            if not driver.backend.running and driver.link is not None:
                driver.link.child.kill()

    def backend(self) -> Backend:
        """The caller's backend. A driver on a loop that no longer runs is given up, so that nobody waits for it."""
        backend = Runtime.current()
        if (driver := self.driver) is not None and not driver.backend.running:
            driver.abandon()
        return backend

    def _post(self, backend: Backend) -> None:
        """Call with the lock held, having written down what is wanted."""
        if self.driver is None:
            handlers = self.handlers
            driver = handlers.driver = Driver(self.core, backend, lambda: handlers.dispatch(backend))
            try:
                driver.start()
            except BaseException:
                driver.abandon()
                raise
        self.core.poke()

    def send(self, make_order: Callable[[], TurnSpec]) -> TurnState:
        """Return once the prompt is written, or the turn has been interrupted before that."""
        core, backend = self.core, self.backend()
        self.handlers.refuse_inside("send()")
        turn = None
        try:
            with core.lock:
                core.check_open()
                if core.turn is not None:
                    raise TurnInFlightError("A turn is still running. Wait for its result(), or interrupt() it.")
                turn = TurnState(make_order())
                core.begin(turn)
                self._post(backend)
            self._attend(backend, turn.signal, lambda: turn.written or turn.done)
        except BaseException:
            if turn is not None:
                self.interrupt(turn)
            raise
        if turn.error is not None and not turn.written:
            self.handlers.observe(backend, turn.last_seq)
            raise turn.error
        return turn

    def start(self, order: TurnSpec) -> None:
        core, backend = self.core, self.backend()
        self.handlers.refuse_inside("start()")
        errand = StartRequest(order)
        try:
            with core.lock:
                core.check_open()
                if core.turn is not None and core.turn.written:
                    return
                core.starts.append(errand)
                self._post(backend)
            backend.wait(errand.signal, lambda: errand.done)
        except BaseException:
            errand.ending = True
            core.poke()
            backend.wait(errand.signal, lambda: errand not in core.starts, shield=True)
            raise
        if errand.error is not None:
            raise errand.error
        core.check_open()

    def interrupt(self, turn: TurnState | None, *, background: bool = False) -> None:
        core, backend = self.core, self.backend()
        with core.lock:
            if self.driver is None:
                return
            if turn is not None and not turn.done:
                turn.end()
            elif not background:
                return
            background = background and (core.busy or core.agent_turn is not None)
            core.quiet_wanted |= background
            core.poke()

        def over() -> bool:
            return (turn is None or turn.done) and not (background and (core.busy or core.agent_turn))

        if not self.handlers.inside:
            backend.wait(core.changed, over, shield=True)

    def stop(self, *, final: bool = False) -> None:
        core, backend = self.core, self.backend()
        with core.lock:
            core.closing |= final
            driver = self.driver
            if driver is not None:
                core.stops_wanted += 1
                if core.turn is not None:
                    core.turn.end()
                core.poke()
            wanted = core.stops_wanted
        core.changed.notify()
        if self.handlers.inside:
            return
        if driver is not None:
            backend.wait(core.changed, lambda: driver.retired or core.stops_done >= wanted, shield=True)
        if final and backend.runs_handlers_inline and not self.handlers.observing:
            self.handlers.observe(backend, core.replay.seq)

    def control(self, control: AdapterCall, what: str, seconds: float) -> object:
        """The adapter's answer, or `None` if there is no process to give one."""
        core, backend = self.core, self.backend()
        with core.lock:
            if core.pid is None or core.stopping:
                return None
            core.controls.append(control)
            core.poke()
        try:
            if not backend.wait(core.changed, lambda: control.done or core.pid is None, monotonic() + seconds):
                message = f"The CLI did not answer {what} within {seconds:g} s. Raise the provider's startup_timeout."
                raise DeadlineError(message, seconds=seconds, option="startup_timeout")
        finally:
            with core.lock:
                if not control.done:
                    control.done = True
                    core.controls.remove(control)
        return control.value

    def wait_idle(self, timeout: float | None) -> bool:
        core = self.core
        self.handlers.refuse_inside("wait_idle()")
        return self.watch(lambda: core.idle, None if timeout is None else monotonic() + timeout, deny=True)

    def watch(self, until: Callable[[], object], deadline: float | None, *, deny: bool = False) -> bool:
        """Wait for a change to the command, on behalf of someone who is not reading its turn."""
        try:
            return self._attend(self.backend(), self.core.changed, until, deadline, deny=deny)
        except KeyboardInterrupt:
            self.interrupt(self.core.turn)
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
        core, handlers = self.core, self.handlers
        inline = backend.runs_handlers_inline and not handlers.inside

        def waiting() -> list[Request]:
            return [one for one in core.unread_requests() if (inline if one.handler else deny)]

        while inline or deny:
            if not backend.wait(signal, lambda: until() or waiting(), deadline):
                return False
            if until():
                return True
            served = False
            for request in waiting():
                assert request.turn is not None
                if request.turn.deserted(request.since) or (request.handler and core.sent_from_here()):
                    served = True
                    handlers.observe(backend, request.event.seq)
                    handlers.answer_inline(request)
                    if request.handler is None:
                        request.lapse(warn=True)
            if not served:
                if deadline is not None and monotonic() >= deadline:
                    return False
                backend.wait(signal, until, min(deadline or inf, monotonic() + _LOOK_AGAIN))
        return backend.wait(signal, until, deadline)
