"""Shows a turn in a cell as it streams, and puts its requests to the person there."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any, overload

from activecli import _checks
from activecli._async.command.turn import AsyncTurn
from activecli._sync.command.turn import Turn
from activecli.cli._person import put_to_person, settle
from activecli.cli._screen import Screen
from activecli.events import Event, PermissionRequestEvent, PlanEvent, QuestionEvent, RequestEvent
from activecli.integrations.notebook import _history, _html
from activecli.integrations.notebook._transcript import Transcript

_SHORTEST_PAUSE = 0.1
# Jupyter's server drops a kernel's output above 1 MB a second, and each update carries the whole view.
_CHARACTERS_A_SECOND = 250_000


@overload
def show(turn: Turn[Any]) -> None: ...


@overload
def show(turn: AsyncTurn[Any]) -> Coroutine[Any, Any, None]: ...


def show(turn: Turn[Any] | AsyncTurn[Any]) -> Coroutine[Any, Any, None] | None:
    """Display a turn until it ends; for an `AsyncTurn`, await this. The stop button interrupts the turn.

    A request that has no handler is asked in the cell. A turn that fails raises, as it does when it is iterated.
    """
    if isinstance(turn, AsyncTurn):
        return _follow_async(turn)
    if not isinstance(turn, Turn):
        raise _checks.wrong_type("turn", "what send() returned (awaited, on an AsyncCommand)", turn)
    _follow(turn)
    return None


def _follow(turn: Turn[Any]) -> None:
    view = _view()
    try:
        with turn, suppress(StopIteration):
            while True:
                view.take(turn.next_event(view.pause()))
    finally:
        # What is left says how the turn ended. Its error, if any, is on its way up or was overtaken by another.
        with suppress(Exception):
            while event := turn.next_event(0):
                view.take(event, ask=False)
        view.draw()


async def _follow_async(turn: AsyncTurn[Any]) -> None:
    view = _view()
    try:
        async with turn:
            with suppress(StopAsyncIteration):
                while True:
                    view.take(await turn.next_event(view.pause()))
    finally:
        try:
            with suppress(Exception):
                while event := await turn.next_event(0):
                    view.take(event, ask=False)
        finally:
            view.draw()


def _view() -> _Cell | _Console:
    _history.watch()
    return _Cell() if hasattr(_history.current_shell(), "kernel") else _Console()


class _Console:
    """For IPython in a terminal, and for a notebook that was exported as a script."""

    def __init__(self) -> None:
        self._screen = Screen(sys.stdout, sys.stderr)

    def pause(self) -> None:
        return None

    def take(self, event: Event | None, *, ask: bool = True) -> None:
        assert event is not None
        self._screen.show(event)
        if ask and isinstance(event, RequestEvent) and event._awaits_reader():
            put_to_person(event, self._screen)

    def draw(self) -> None:
        self._screen.end_line()


class _Cell:
    """One output of a cell, drawn again as the turn goes on. It is also the `Person` for the turn's requests."""

    def __init__(self) -> None:
        from IPython.display import DisplayHandle

        self._transcript = Transcript()
        self._question: list[str] = []
        self._due = 0.0
        handle: Any = DisplayHandle
        self._handle = handle()
        self._handle.display(self._bundle(), raw=True)

    def pause(self) -> float | None:
        """How long to wait for an event before what is not yet drawn must be."""
        return max(self._due - monotonic(), 0) if self._transcript.changed else None

    def take(self, event: Event | None, *, ask: bool = True) -> None:
        if event is not None:
            self._transcript.take(event)
        if ask and isinstance(event, PermissionRequestEvent | QuestionEvent | PlanEvent) and event._awaits_reader():
            self._ask(event)
        elif self._transcript.changed and monotonic() >= self._due:
            self.draw()

    def draw(self) -> None:
        began, bundle = monotonic(), self._bundle()
        self._handle.update(bundle, raw=True)
        size, now = sum(map(len, bundle.values())), monotonic()
        self._due = now + max(_SHORTEST_PAUSE, size / _CHARACTERS_A_SECOND, 4 * (now - began))

    def heading(self, text: str) -> None:
        self._question.append(_html.heading(text))

    def quote(self, text: str) -> None:
        self._question.append(_html.block(text, whole=True))

    def read(self, prompt: str) -> str:
        self.draw()
        with _stoppable():
            return input(prompt).strip()

    def _ask(self, event: PermissionRequestEvent | QuestionEvent | PlanEvent) -> None:
        try:
            settle(event, self)
        except (EOFError, NotImplementedError):  # The second is IPython's, under a runner such as nbconvert.
            event.deny("Nobody is at the notebook to answer.")
            self._transcript.add(_html.small("Denied, as this front end takes no input."))
        finally:
            self._question.clear()
            self._transcript.changed = True

    def _bundle(self) -> dict[str, str]:
        question = _html.card(*self._question, colour=_html.AMBER) if self._question else ""
        return {"text/html": self._transcript.html(question), "text/plain": self._transcript.plain()}


@contextmanager
def _stoppable() -> Iterator[None]:
    """In a cell that awaits, ipykernel leaves the stop button to the loop, which does not run during `input()`."""
    before = signal.getsignal(signal.SIGINT)
    if before is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
