"""Asks for an MCP server's form, a field at a time. Nothing is sent until the person has seen all the values."""

import json
import math
from collections.abc import Iterator
from typing import Any, Protocol

from activecli import _forms
from activecli._wire import Json, as_object, as_objects, as_text
from activecli.events import FormEvent

_DECLINE, _SKIP = "/decline", "/skip"
_YES, _NO = ("y", "yes", "true"), ("n", "no", "false")
_KINDS = {"string": "text", "integer": "a whole number", "number": "a number", "boolean": "y or n"}
_FORMATS = {
    "email": "an email address",
    "uri": "a URL",
    "date": "a date, as 2030-01-31",
    "date-time": "a time, as 2030-01-31T09:00:00Z",
}
_LIMITS = {
    "minimum": "at least {}",
    "maximum": "at most {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "minItems": "at least {}",
    "maxItems": "at most {}",
}


class Person(Protocol):
    """Where a request is shown and its answer typed: a terminal, or a notebook's cell.

    A prompt is always the program's own text. `read` may raise `EOFError`, which declines.
    """

    def heading(self, text: str) -> None: ...

    def quote(self, text: str) -> None: ...

    def read(self, prompt: str) -> str: ...


def fill_in(event: FormEvent, person: Person) -> bool:
    """False if the person declines, which leaves the form to be denied."""
    person.heading(f"The MCP server {event.server!r} asks you to fill in a form")
    person.quote(event.message)
    fields = [_Field(name, event.schema) for name in as_object(event.schema.get("properties"))]
    try:
        _forms.checked({}, _fields_alone(event.schema))
    except ValueError as error:
        person.heading(f"It is declined: {error}")
        return False
    if fields and person.read("Fill it in? [y]es, [N]o: ").lower() not in ("y", "yes"):
        return False
    while True:
        values: Json = {}
        for number, field in enumerate(fields, 1):
            person.heading(f"Field {number} of {len(fields)} ({_DECLINE} declines the form)")
            if not field.ask(person, values):
                return False
        person.heading(f"To be sent to {event.server!r}{'' if values else ': your consent, and no values'}")
        for name, value in values.items():
            person.quote(f"{name}: {_shown(value)}")
        reply = person.read(f"Send? [y]es, {'[e]dit, ' if fields else ''}[N]o: ").lower()
        if reply in ("y", "yes"):
            try:
                if not event.submit(values):
                    person.heading("The form had been withdrawn, so nothing was sent")
                return True
            except ValueError as error:  # a rule that spans fields
                person.heading(f"Not sent: {error}")
        elif reply not in ("e", "edit"):
            return False
        for field in fields:
            field.default = values.get(field.name)


class _Field:
    def __init__(self, name: str, schema: Json) -> None:
        self.name = name
        self._form = _fields_alone(schema)
        self._rules = rules = as_object(schema["properties"][name])
        self._required = isinstance(schema.get("required"), list) and name in schema["required"]
        kinds = rules.get("type")
        self._kind = as_text(next((k for k in kinds if k != "null"), "") if isinstance(kinds, list) else kinds)
        self._options = _options(as_object(rules.get("items")) if self._kind == "array" else rules)
        self.default = rules.get("default")

    def ask(self, person: Person, values: Json) -> bool:
        """Ask until the reply fits, and add it to `values`. False if the person declines the form."""
        for line in self._description():
            person.quote(line)
        while (reply := person.read("Value: ")) != _DECLINE:
            try:
                value = None if reply == _SKIP else self._parse(reply) if reply else self.default
                if value is None and self._required:
                    raise ValueError("this field is required")
                values |= _forms.checked({self.name: value}, self._form)
            except ValueError as error:
                person.heading(f"Try again: {error}")
            else:
                return True
        return False

    def _description(self) -> Iterator[str]:
        title = as_text(self._rules.get("title"))
        yield f"{title} ({self.name})" if title and title.lower() != self.name.lower() else self.name
        if about := as_text(self._rules.get("description")):
            yield about
        for number, (_, label) in enumerate(self._options, 1):
            yield f"{number}. {label}"
        limits = [form.format(self._rules[rule]) for rule, form in _LIMITS.items() if rule in self._rules]
        needed = "required" if self._required else "optional"
        if self.default is not None:
            needed = f"Enter gives {_shown(self.default)}{'' if self._required else f'; {_SKIP} leaves it out'}"
        yield f"({', '.join([self._expected(), *limits])}; {needed})"

    def _expected(self) -> str:
        if self._options:
            return "numbers from the list" if self._kind == "array" else "a number from the list"
        return _FORMATS.get(as_text(self._rules.get("format"))) or _KINDS.get(self._kind or "string", "JSON")

    def _parse(self, reply: str) -> Any:
        try:
            if self._options and self._kind == "array":
                picks = reply.replace(",", " ").split() if reply[0].isdigit() else reply.split(",")
                return [self._pick(pick) for pick in dict.fromkeys(map(str.strip, picks))]
            if self._options:
                return self._pick(reply)
            if self._kind == "boolean":
                return (dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False))[reply.lower()]
            if self._kind == "integer" or (self._kind == "number" and reply.lstrip("+-").isdigit()):
                return int(reply)
            if self._kind == "number":
                return _finite(reply)
            if self._kind in ("", "string"):
                return reply
            return json.loads(reply, parse_float=_finite, parse_constant=_finite)
        except (ValueError, KeyError, RecursionError):
            raise ValueError(f"it takes {self._expected()}") from None

    def _pick(self, reply: str) -> Any:
        by_name = {name: value for value, label in self._options for name in (label, str(value))}
        return (by_name | {str(number): value for number, (value, _) in enumerate(self._options, 1)})[reply]


def _options(rules: Json) -> list[tuple[Any, str]]:
    """Each value that may be chosen, and its label. MCP has three ways to list them."""
    if isinstance(values := rules.get("enum"), list):
        names = rules.get("enumNames")
        titled = zip(values, names if isinstance(names, list) and len(names) == len(values) else values, strict=True)
        return [(value, str(name)) for value, name in titled]
    listed = as_objects(rules.get("oneOf") or rules.get("anyOf"))
    if not all("const" in option for option in listed):
        return []
    return [(option["const"], str(option.get("title", option["const"]))) for option in listed]


def _fields_alone(schema: Json) -> Json:
    """The schema without the rules that span fields, so that one field can be checked at a time."""
    return {key: schema[key] for key in ("$schema", "$defs", "definitions", "properties") if key in schema}


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _shown(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
