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
from activecli._command.latest import Latest
from activecli._sync.command.turn import Turn
from activecli.cli._person import Request, put_to_person, settle
from activecli.cli._screen import Screen
from activecli.events import Event, PermissionRequestEvent, RequestEvent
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
    """Display a turn until it ends. For an `AsyncTurn`, await this.

    The stop button interrupts the turn. A request that has no handler is asked in the cell.

    Args:
        turn: What `send()` returned.

    Raises:
        ActiveCliError: The turn failed.
    """
    if isinstance(turn, AsyncTurn):
        return _follow_async(turn)
    if not isinstance(turn, Turn):
        raise _checks.wrong_type("turn", "what send() returned (awaited, on an AsyncCommand)", turn)
    _follow(turn)
    return None


def _follow(turn: Turn[Any]) -> None:
    view = _view(turn)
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
    view = _view(turn)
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


def _view(turn: Turn[Any] | AsyncTurn[Any]) -> _Cell | _Console:
    _history.watch()
    earlier = turn._engine.state.status.latest.get(turn._state.spec.provider.name) or Latest()
    return _Cell(earlier) if hasattr(_history.current_shell(), "kernel") else _Console()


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

    def __init__(self, earlier: Latest) -> None:
        from IPython.display import DisplayHandle

        self._transcript = Transcript(earlier)
        self._question: list[str] = []
        self._lines: list[str] = []  # the one-line quotes that end the question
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
        if ask and isinstance(event, Request) and event._awaits_reader():
            self._ask(event)
        elif self._transcript.changed and monotonic() >= self._due:
            self.draw()

    def draw(self) -> None:
        began, bundle = monotonic(), self._bundle()
        self._handle.update(bundle, raw=True)
        size, now = sum(map(len, bundle.values())), monotonic()
        self._due = now + max(_SHORTEST_PAUSE, size / _CHARACTERS_A_SECOND, 4 * (now - began))

    def heading(self, text: str) -> None:
        self._add(_html.heading(text))

    def quote(self, text: str) -> None:
        """Single lines share a box. A longer text has its own, so that its lines cannot pass for other fields."""
        if "\n" in text:
            self._add(_html.block(text, whole=True))
        else:
            self._lines.append(text)

    def read(self, prompt: str) -> str:
        self._add("")
        self.draw()
        with _stoppable():
            return input(prompt).strip()

    def _ask(self, event: Request) -> None:
        if isinstance(event, PermissionRequestEvent):
            self._transcript.fold(event.id)
        try:
            settle(event, self, show_diff=self._show_diff)
        except NotImplementedError:  # IPython raises it under a runner such as nbconvert.
            event.deny("Nobody is at the notebook to answer.")
            self._transcript.add(_html.small("Denied, as this front end takes no input."))
        finally:
            self._question.clear()
            self._lines.clear()
            self._transcript.changed = True

    def _show_diff(self, diff: str) -> None:
        self._add(_html.diff_block(diff, whole=True))

    def _add(self, html: str) -> None:
        """Add to the question, after the lines that have been quoted."""
        if self._lines:
            self._question.append(_html.block("\n".join(self._lines), whole=True))
            self._lines.clear()
        self._question.append(html)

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
