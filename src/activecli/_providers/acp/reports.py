"""Reads what an agent reports besides its answer: its to-do list and its commands. Pure functions."""

from __future__ import annotations

from activecli.adapter import as_object, as_objects, as_text
from activecli.events import Todo, TodoStatus
from activecli.results import SlashCommand

_STATUSES: dict[str, TodoStatus] = {"in_progress": "in-progress", "completed": "done"}


def todos(entries: object, text_key: str = "content") -> tuple[Todo, ...]:
    """Without the items that were cancelled. One with any other status, such as `blocked`, is pending."""
    return tuple(
        Todo(text=as_text(entry.get(text_key)), status=_STATUSES.get(as_text(entry.get("status")), "pending"))
        for entry in as_objects(entries)
        if entry.get("status") != "cancelled"
    )


def commands(listed: object) -> list[SlashCommand]:
    return [
        SlashCommand(
            name=name,
            description=as_text(each.get("description")),
            argument_hint=as_text(as_object(each.get("input")).get("hint")),
        )
        for each in as_objects(listed)
        if (name := as_text(each.get("name")).removeprefix("/"))
    ]
