"""Puts the agent's requests to the person at the terminal. Anything but a clear yes is a denial."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Protocol, TextIO

from activecli.cli._screen import BOLD, Screen, describe, literal, write
from activecli.events import Event, PermissionRequestEvent, PlanEvent, Question, QuestionEvent

_DECLINED = "The user declined."
_DEEPEST = 4


class Person(Protocol):
    """Where a request is shown and its answer typed: a terminal, or a notebook's cell."""

    def heading(self, text: str) -> None: ...

    def quote(self, text: str) -> None: ...

    def read(self, prompt: str) -> str: ...


def put_to_person(event: Event, screen: Screen) -> None:
    """Settle `event` if it is a request."""
    if not isinstance(event, PermissionRequestEvent | QuestionEvent | PlanEvent):
        return
    screen.end_line()
    with _terminal() as terminal:
        if terminal is None:
            event.deny("Nobody is at a terminal to answer.")
            screen.warn(_unanswerable(event))
        else:
            settle(event, terminal)


def settle(event: PermissionRequestEvent | QuestionEvent | PlanEvent, person: Person) -> None:
    if isinstance(event, PermissionRequestEvent):
        _permit(event, person)
    elif isinstance(event, QuestionEvent):
        _answer(event, person)
    else:
        _review(event, person)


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


def fields(values: Mapping[str, object], prefix: str = "") -> Iterator[str]:
    """Each value of a tool's input under its name. Nested ones are opened up, since a patch may be among them."""
    for key, value in values.items():
        name = f"{prefix}{key}"
        if isinstance(value, list) and any(isinstance(item, dict) for item in value):
            value = {str(number): item for number, item in enumerate(value, 1)}
        if isinstance(value, dict) and value and name.count(".") < _DEEPEST:
            yield from fields(value, f"{name}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield f"{name}:\n{text}" if "\n" in text else f"{name}: {text}"


def _permit(event: PermissionRequestEvent, person: Person) -> None:
    person.heading(f"The agent asks to use {event.name}")
    for field in fields(event.input):
        person.quote(field)
    reply = person.read("Allow? [y]es, [a]lways this one, [N]o: ").lower()
    if reply in ("y", "yes", "a", "always"):
        event.approve(remember=reply.startswith("a"))
    else:
        event.deny(_DECLINED)


def _review(event: PlanEvent, person: Person) -> None:
    person.heading("The agent proposes a plan")
    person.quote(event.text)
    if person.read("Go ahead, asking before edits? [y]es, [N]o: ").lower() in ("y", "yes"):
        event.approve()
    else:
        event.deny(_DECLINED)


def _answer(event: QuestionEvent, person: Person) -> None:
    answers: dict[str, str | list[str]] = {}
    for question in event.questions:
        person.heading("The agent asks")
        person.quote(question.text)
        for number, option in enumerate(question.options, 1):
            person.quote(f"{number}. {option}")
        if not (choice := _choose(question, person)):
            event.deny(_DECLINED)
            return
        answers[question.text] = choice
    event.answer(answers)


def _choose(question: Question, person: Person) -> str | list[str]:
    """Return the options picked by number, or else the reply as it was typed."""
    options = {str(number): option for number, option in enumerate(question.options, 1)}
    while True:
        reply = person.read(f"{'Numbers' if question.multiple else 'A number'}, or your own answer: ")
        picks = reply.replace(",", " ").split()
        if not picks or not all(pick in options for pick in picks):
            return reply
        if question.multiple:
            return [options[pick] for pick in picks]
        if len(picks) == 1:
            return options[picks[0]]
