"""Puts the agent's requests to the person at the terminal. Anything but a clear yes is a denial."""

import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TextIO

from activecli import Event, PermissionRequestEvent, PlanEvent, Question, QuestionEvent
from activecli.cli._screen import BOLD, Screen, describe, literal, write

_DECLINED = "The user declined."


def put_to_person(event: Event, screen: Screen) -> None:
    """Settle `event` if it is a request."""
    if not isinstance(event, PermissionRequestEvent | QuestionEvent | PlanEvent):
        return
    screen.end_line()
    with _terminal() as terminal:
        if terminal is None:
            event.deny("Nobody is at a terminal to answer.")
            screen.warn(_unanswerable(event))
        elif isinstance(event, PermissionRequestEvent):
            _permit(event, terminal)
        elif isinstance(event, QuestionEvent):
            _answer(event, terminal)
        else:
            _review(event, terminal)


def _unanswerable(event: PermissionRequestEvent | QuestionEvent | PlanEvent) -> str:
    if isinstance(event, PermissionRequestEvent):
        return f"no terminal to ask at, so denied: {describe(event)} (--permissions sets what runs unasked)"
    if isinstance(event, PlanEvent):
        return f"no terminal to ask at, so this plan was denied:\n{event.text}"
    return "no terminal to ask at, so denied a question: " + " ".join(question.text for question in event.questions)


class _Terminal:
    def __init__(self, keyboard: TextIO, display: TextIO) -> None:
        self._keyboard = keyboard
        self._display = display

    def heading(self, text: str) -> None:
        write(self._display, literal(text), BOLD)
        write(self._display, "\n")

    def quote(self, text: str) -> None:
        """Show all of `text`, behind a margin, so that no line of it can pass for the program's own."""
        write(self._display, "".join(f"  | {literal(line)}\n" for line in text.removesuffix("\n").split("\n")))

    def read(self, prompt: str) -> str:
        if sys.platform != "win32":
            import termios

            # What was typed before the request appeared is no answer to it.
            termios.tcflush(self._keyboard, termios.TCIFLUSH)
        write(self._display, prompt, BOLD)
        return self._keyboard.readline().strip()


@contextmanager
def _terminal() -> Iterator[_Terminal | None]:
    """Open the controlling terminal itself, since stdin and stdout may be pipes."""
    keyboard, display = ("CONIN$", "CONOUT$") if sys.platform == "win32" else ("/dev/tty", "/dev/tty")
    with ExitStack() as stack:
        try:
            terminal = _Terminal(
                stack.enter_context(open(keyboard, errors="replace")), stack.enter_context(open(display, "w"))
            )
        except OSError:
            terminal = None
        yield terminal


def _permit(event: PermissionRequestEvent, terminal: _Terminal) -> None:
    terminal.heading(f"The agent asks to use {event.name}")
    for name, value in event.input.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        terminal.quote(f"{name}:\n{text}" if "\n" in text else f"{name}: {text}")
    reply = terminal.read("Allow? [y]es, [a]lways this one, [N]o: ").lower()
    if reply in ("y", "yes", "a", "always"):
        event.approve(remember=reply.startswith("a"))
    else:
        event.deny(_DECLINED)


def _review(event: PlanEvent, terminal: _Terminal) -> None:
    terminal.heading("The agent proposes a plan")
    terminal.quote(event.text)
    if terminal.read("Go ahead, asking before edits? [y]es, [N]o: ").lower() in ("y", "yes"):
        event.approve()
    else:
        event.deny(_DECLINED)


def _answer(event: QuestionEvent, terminal: _Terminal) -> None:
    answers: dict[str, str | list[str]] = {}
    for question in event.questions:
        terminal.heading("The agent asks")
        terminal.quote(question.text)
        for number, option in enumerate(question.options, 1):
            terminal.quote(f"{number}. {option}")
        if not (choice := _choose(question, terminal)):
            event.deny(_DECLINED)
            return
        answers[question.text] = choice
    event.answer(answers)


def _choose(question: Question, terminal: _Terminal) -> str | list[str]:
    """Return the options picked by number, or else the reply as it was typed."""
    options = {str(number): option for number, option in enumerate(question.options, 1)}
    while True:
        reply = terminal.read(f"{'Numbers' if question.multiple else 'A number'}, or your own answer: ")
        picks = reply.replace(",", " ").split()
        if not picks or not all(pick in options for pick in picks):
            return reply
        if question.multiple:
            return [options[pick] for pick in picks]
        if len(picks) == 1:
            return options[picks[0]]
