"""Output: the agent's text on stdout, all else on stderr. Nothing that an agent wrote may control the terminal."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from activecli.cli import _status
from activecli.cli._activity import Activity
from activecli.cli._footer import Footer
from activecli.cli._text import DIM, YELLOW, Page, Row, in_order, write
from activecli.cli._text import literal as literal
from activecli.cli._text import prose as prose
from activecli.events import (
    BlockDiscardedEvent,
    Event,
    ProviderChangedEvent,
    ResultEvent,
    TextDeltaEvent,
    TextEvent,
    ThinkingDeltaEvent,
    TurnFailedEvent,
)
from activecli.results import Result


def summary(result: Result[Any]) -> str:
    """Who answered, and what it took. What the CLI did not report is left out."""
    tokens, cost = result.usage.total_tokens, result.cost_usd
    facts = (
        result.provider,
        result.model,
        f"{result.duration:.1f} s",
        None if tokens is None else f"{tokens:,} tokens",
        None if cost is None else f"${cost:.4f}",
    )
    return literal(", ".join(filter(None, facts)))


class Screen:
    """Shows the events of a turn, and the program's own remarks. Warnings may come from any thread."""

    def __init__(self, out: TextIO, err: TextIO) -> None:
        self.status: Callable[[], list[str]] = list
        """Gives the facts of the status line."""
        self._out = out
        self._err = err
        # Deltas can be withdrawn and a pipe cannot take them back, so it gets each block once that is whole.
        self._live = out.isatty()
        self._watched = err.isatty()
        # The reader of a pipe may print to this terminal at any moment, and a redraw would erase that.
        self._redraws = self._live and self._watched and os.environ.get("TERM") != "dumb"
        self._mid_line = False
        self._printed: set[str] = set()  # The ids of this turn's whole blocks.
        self._activity = Activity()
        self._footer = Footer(err, lambda page: [*self._activity.passing(page), *_status.rows(self.status(), page)])

    def show(self, event: Event) -> None:
        with self._footer.lock:
            match event:
                case TextDeltaEvent(agent_id=None) if self._live:
                    self._text(event.text)
                case TextDeltaEvent() | ThinkingDeltaEvent():
                    pass
                case TextEvent(agent_id=None):
                    if not self._live:
                        self._text(event.text)
                    self._printed.add(event.block_id)
                    self.end_line()
                case BlockDiscardedEvent() if event.block_id in self._printed:
                    self.warn("the agent withdrew text that is printed above, so it is no part of the answer")
                case ProviderChangedEvent():
                    self.warn(f"falling back to {event.provider}: {literal(' '.join(event.reason.split()))}")
                case ResultEvent() | TurnFailedEvent():
                    self._end_turn()
                    return
                case BlockDiscardedEvent(agent_id=None) if self._mid_line:
                    self.note("[the agent withdrew this unfinished text]")
                case _ if self._watched and not self._activity.note(event):
                    self._rows(self._activity.take(event, Page(self._err)))
            if self._redraws and not self._mid_line:
                self._footer.refresh()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Surrounds a turn, whose last event is not read after Ctrl-C."""
        try:
            yield
        finally:
            self._end_turn()

    def _end_turn(self) -> None:
        """Stop redrawing, and print for good what was still changing."""
        with self._footer.lock:
            self._printed.clear()
            self._footer.hide()
            self._rows(self._activity.finish(Page(self._err)))

    def show_status(self) -> None:
        if self._watched:
            self.tell_rows(lambda page: _status.rows(self.status(), page))

    def say(self, line: str, style: str | None = None) -> None:
        """Put a line of the program's own on stdout."""
        self._line(self._out, line, style)

    def json(self, value: object) -> None:
        """Put a value on stdout, on one line. It is all ASCII, so no character of it can control a terminal."""
        self.say(json.dumps(value))

    def tell(self, line: str) -> None:
        """Answer the person, apart from the agent's text."""
        self._line(self._err, line, None)

    def tell_rows(self, lay_out: Callable[[Page], Iterable[Row]]) -> None:
        """Answer the person with rows that are fitted to the terminal."""
        with self._footer.lock:
            self._rows(list(lay_out(Page(self._err))))

    def interrupted(self, line: str) -> None:
        """A note below the line on which the terminal has echoed Ctrl-C."""
        self.note(line if self._mid_line else f"\n{line}")

    def note(self, line: str) -> None:
        """Report progress, but only to a person who is watching."""
        if self._watched:
            self._line(self._err, line, DIM)

    def warn(self, message: str) -> None:
        """A message may quote a CLI or an agent, so at a terminal its further lines are indented."""
        text = in_order(f"activecli: {message}")
        self._line(self._err, text.replace("\n", "\n  ") if self._watched else text, YELLOW)

    def end_line(self) -> None:
        """Leave the cursor at the start of an empty row, and draw nothing until the next event."""
        with self._footer.lock:
            self._make_way()
            self._break_line()

    def _make_way(self) -> None:
        self._footer.hide()
        self._activity.interpose()
        if self._activity.unsettled:
            self._rows(self._activity.settle(Page(self._err)))

    def _break_line(self) -> None:
        if self._mid_line:
            self._mid_line = False
            write(self._out, "\n")

    def _rows(self, rows: list[Row]) -> None:
        if rows:
            self._footer.hide()
            self._break_line()
            write(self._err, Page(self._err).render(rows))

    def _line(self, stream: TextIO, line: str, style: str | None) -> None:
        with self._footer.lock:
            self.end_line()
            write(stream, prose(line), style)
            write(stream, "\n")

    def _text(self, text: str) -> None:
        if text := prose(text):
            self._make_way()
            write(self._out, in_order(text) if self._live else text)
            self._mid_line = not text.endswith("\n")
