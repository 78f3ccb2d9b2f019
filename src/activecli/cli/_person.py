"""Puts the agent's requests to the person at the terminal. Anything but a clear yes is a denial."""

import json
from collections.abc import Callable, Container, Iterator, Mapping
from typing import TypeAlias

from activecli.cli._activity import describe
from activecli.cli._form import Person as Person
from activecli.cli._form import fill_in
from activecli.cli._screen import Screen
from activecli.cli._terminal import open_terminal
from activecli.events import Event, FormEvent, PermissionRequestEvent, PlanEvent, Question, QuestionEvent

Request: TypeAlias = PermissionRequestEvent | QuestionEvent | PlanEvent | FormEvent

_DECLINED = "The user declined."
_DEEPEST = 4
# What the CLIs call the parts of an edit that its diff shows.
_IN_DIFF = {
    *("content", "diff", "patchText", "move_path"),
    *("old_string", "new_string", "oldString", "newString", "oldText", "newText"),
}


def put_to_person(event: Event, screen: Screen) -> None:
    """Settle `event` if it is a request."""
    if not isinstance(event, Request):
        return
    screen.end_line()
    with open_terminal() as terminal:
        if terminal is None:
            event.deny("Nobody is at a terminal to answer.")
            screen.warn(_unanswerable(event))
        else:
            settle(event, terminal, show_diff=terminal.diff)


def settle(event: Request, person: Person, *, show_diff: Callable[[str], None] | None = None) -> None:
    try:
        if isinstance(event, PermissionRequestEvent):
            _permit(event, person, show_diff or person.quote)
        elif isinstance(event, QuestionEvent):
            _answer(event, person)
        elif isinstance(event, PlanEvent):
            _review(event, person)
        elif not fill_in(event, person):
            event.deny(_DECLINED)
    except EOFError:
        event.deny(_DECLINED)


def _unanswerable(event: Request) -> str:
    if isinstance(event, PermissionRequestEvent):
        return f"no terminal to ask at, so denied: {describe(event)} (--permissions sets what runs unasked)"
    if isinstance(event, PlanEvent):
        return f"no terminal to ask at, so this plan was denied:\n{event.text}"
    if isinstance(event, FormEvent):
        return f"no terminal to ask at, so declined a form from the MCP server {event.server!r}: {event.message}"
    return "no terminal to ask at, so denied a question: " + " ".join(question.text for question in event.questions)


def beside_diff(event: PermissionRequestEvent) -> Iterator[str]:
    """The fields of a request's input, less the texts that its diff shows."""
    return fields(event.input, omit=_IN_DIFF if event.diff else ())


def fields(values: Mapping[str, object], prefix: str = "", omit: Container[str] = ()) -> Iterator[str]:
    """Each value of a tool's input under its name. Nested ones are opened up, since a patch may be among them."""
    for key, value in values.items():
        if key in omit and isinstance(value, str | None):
            continue
        name = f"{prefix}{key}"
        if isinstance(value, list) and any(isinstance(item, dict) for item in value):
            value = {str(number): item for number, item in enumerate(value, 1)}
        if isinstance(value, dict) and value and name.count(".") < _DEEPEST:
            yield from fields(value, f"{name}.", omit)
        else:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield f"{name}:\n{text}" if "\n" in text else f"{name}: {text}"


def _permit(event: PermissionRequestEvent, person: Person, show_diff: Callable[[str], None]) -> None:
    person.heading(f"{'The agent' if event.agent_id is None else 'A subagent'} asks to use {event.name}")
    for field in beside_diff(event):
        person.quote(field)
    if event.diff:
        show_diff(event.diff)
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
