"""The controlling terminal, where requests are shown and answered even if stdin and stdout are pipes."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TextIO

from activecli.cli._text import BOLD, CYAN, GREEN, RED, YELLOW, Page, Row, write

_MARGIN, _CONTINUED = "  | ", "  : "
_HUNK = re.compile(r"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
_SIGNS = {"+": GREEN, "-": RED}
_VIEW = "/view"


class Terminal:
    """Shows one request. Each row of the agent's text is behind a margin, so none can pass for the program's own."""

    def __init__(self, keyboard: TextIO, display: TextIO) -> None:
        self._keyboard = keyboard
        self._display = display
        self._unanswered: list[Row] = []  # All that was shown since the last reply.

    def heading(self, text: str) -> None:
        self._show(Page(self._display).wrap(text, BOLD, rest=_CONTINUED))

    def quote(self, text: str) -> None:
        self._show(_quoted(((line, None) for line in _lines(text)), Page(self._display)))

    def diff(self, text: str) -> None:
        self._show(diff_rows(text, Page(self._display)))

    def read(self, prompt: str) -> str:
        """Raises `EOFError` on Ctrl-D, or if the terminal has gone."""
        rows, self._unanswered = self._unanswered, []
        told = f"This is {len(rows):,} rows long, and starts above the screen. {_VIEW} shows it by the page."
        while True:
            page = Page(self._display)
            room = page.height - len([*page.wrap(prompt, rest="")])
            if len(rows) <= room:
                return self._input(prompt)
            warning = [*page.wrap(told, YELLOW, rest="")]
            write(self._display, page.render(warning))
            if (reply := self._input(prompt)) != _VIEW:
                return reply
            self._page_through(rows, page, max(room - len(warning), 1))  # Both follow the last page.

    def _page_through(self, rows: list[Row], page: Page, step: int) -> None:
        for start in range(0, len(rows), step):
            write(self._display, page.render(rows[start : start + step]))
            left = len(rows) - start - step
            if left > 0 and self._input(f"{left:,} more rows. Enter goes on, q stops: "):
                return

    def _input(self, prompt: str) -> str:
        if sys.platform != "win32":
            import termios

            # What was typed before the request appeared is no answer to it.
            try:
                termios.tcflush(self._keyboard, termios.TCIFLUSH)
            except termios.error:
                raise EOFError from None
        write(self._display, prompt, BOLD)
        if not (line := self._keyboard.readline()):
            write(self._display, "\n")
            raise EOFError
        return line.strip()

    def _show(self, rows: Iterable[Row]) -> None:
        listed = list(rows)
        self._unanswered += listed
        write(self._display, Page(self._display).render(listed))


@contextmanager
def open_terminal() -> Iterator[Terminal | None]:
    """`None` if the program has no terminal."""
    keyboard, display = ("CONIN$", "CONOUT$") if sys.platform == "win32" else ("/dev/tty", "/dev/tty")
    with ExitStack() as stack:
        try:
            terminal = Terminal(
                stack.enter_context(open(keyboard, errors="replace")), stack.enter_context(open(display, "w"))
            )
        except OSError:
            terminal = None
        yield terminal


def diff_rows(text: str, page: Page) -> Iterator[Row]:
    return _quoted(_coloured(_lines(text)), page)


def _quoted(lines: Iterable[tuple[str, str | None]], page: Page) -> Iterator[Row]:
    return (row for line, style in lines for row in page.wrap(line, style, _MARGIN, _CONTINUED))


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n")


def _coloured(lines: list[str]) -> Iterator[tuple[str, str | None]]:
    """A hunk's lines are counted, since an added `++ x` looks like the header of a file."""
    old = new = 0
    for line in lines:
        if hunk := _HUNK.match(line):
            old, new = (int(count or 1) for count in hunk.groups())
            yield line, CYAN
        elif old <= 0 and new <= 0 and line.startswith(("--- ", "+++ ")):
            yield line, BOLD
        else:
            old, new = old - line.startswith(("-", " ")), new - line.startswith(("+", " "))
            yield line, _SIGNS.get(line[:1])
