"""Output: the agent's text on stdout, all else on stderr. Nothing that an agent wrote may control the terminal."""

import json
import os
from typing import Any, TextIO

from activecli.events import (
    BlockDiscardedEvent,
    Event,
    PermissionRequestEvent,
    ResultEvent,
    RetryEvent,
    TextDeltaEvent,
    TextEvent,
    ToolCallEvent,
    ToolResultEvent,
    TurnFailedEvent,
)
from activecli.results import Result

BOLD, DIM, YELLOW = "1", "2", "33"

_NOTE_WIDTH = 200
_CONTROLS: dict[int, str | None] = {
    code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) not in "\t\n"
} | {ord("\r"): None}


def prose(text: str) -> str:
    """Spell out control characters. Each is handled alone, so an escape split between two deltas is caught too."""
    return text.translate(_CONTROLS)


def literal(line: str) -> str:
    """Spell out all that is invisible, bidirectional overrides included, for text that a person must judge."""
    return "".join(char if char.isprintable() or char == "\t" else ascii(char)[1:-1] for char in line)


def write(stream: TextIO, text: str, style: str | None = None) -> None:
    if style and stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        text = f"\x1b[{style}m{text}\x1b[0m"
    stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding))
    stream.flush()


def describe(call: ToolCallEvent | PermissionRequestEvent) -> str:
    return _one_line(f"{call.name} {call.command or ' '.join(map(str, call.paths))}")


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


def _one_line(text: str) -> str:
    return literal(" ".join(text[:_NOTE_WIDTH].split())) + ("..." if len(text) > _NOTE_WIDTH else "")


class Screen:
    """Shows the events of a turn, and the program's own remarks."""

    def __init__(self, out: TextIO, err: TextIO) -> None:
        self._out = out
        self._err = err
        # Deltas can be withdrawn and a pipe cannot take them back, so it gets each block once that is whole.
        self._live = out.isatty()
        self._mid_line = False
        self._printed: set[str] = set()  # The ids of this turn's whole blocks.

    def show(self, event: Event) -> None:
        match event:
            case TextDeltaEvent(agent_id=None) if self._live:
                self._text(event.text)
            case TextEvent(agent_id=None):
                if not self._live:
                    self._text(event.text)
                self._printed.add(event.block_id)
                self.end_line()
            case BlockDiscardedEvent() if event.block_id in self._printed:
                self.warn("the agent withdrew text that is printed above, so it is no part of the answer")
            case ResultEvent() | TurnFailedEvent():
                self._printed.clear()
            case BlockDiscardedEvent(agent_id=None) if self._mid_line:
                self.note("[the agent withdrew this unfinished text]")
            case ToolCallEvent():
                self.note(f"[{describe(event)}]")
            case ToolResultEvent(is_error=True):
                self.note(f"[failed: {_one_line(event.text)}]")
            case RetryEvent():
                self.note(f"[retry {event.attempt}: {_one_line(str(event.reason))}]")

    def say(self, line: str, style: str | None = None) -> None:
        """Put a line of the program's own on stdout."""
        self._line(self._out, line, style)

    def json(self, value: object) -> None:
        """Put a value on stdout, on one line. It is all ASCII, so no character of it can control a terminal."""
        self.say(json.dumps(value))

    def tell(self, line: str) -> None:
        """Answer the person, apart from the agent's text."""
        self._line(self._err, line, None)

    def interrupted(self, line: str) -> None:
        """A note below the line on which the terminal has echoed Ctrl-C."""
        self.note(line if self._mid_line else f"\n{line}")

    def note(self, line: str) -> None:
        """Report progress, but only to a person who is watching."""
        if self._err.isatty():
            self._line(self._err, line, DIM)

    def warn(self, message: str) -> None:
        self._line(self._err, f"activecli: {message}", YELLOW)

    def end_line(self) -> None:
        if self._mid_line:
            self._text("\n")

    def _line(self, stream: TextIO, line: str, style: str | None) -> None:
        self.end_line()
        write(stream, prose(line), style)
        write(stream, "\n")

    def _text(self, text: str) -> None:
        if text := prose(text):
            write(self._out, text)
            self._mid_line = not text.endswith("\n")
