"""The skills that a prompt can name."""

from __future__ import annotations

from activecli.adapter import Json, as_object, as_objects, as_text
from activecli.results import SlashCommand

_COMPACT = SlashCommand(name="compact", description="Summarise the conversation, to make room in the context.")


def listed(result: Json) -> list[Json]:
    """The skills in a reply to `skills/list`."""
    return [skill for entry in as_objects(result.get("data")) for skill in as_objects(entry.get("skills"))]


def commands(skills: list[Json], given: Json) -> list[SlashCommand]:
    """`given` is the option `config`, which the thread keeps to and the list knows nothing of."""
    settings = as_objects(as_object(given.get("skills")).get("config"))
    found: dict[str, SlashCommand] = {}
    for skill in skills:
        own = [one for one in settings if any(key in one and one[key] == skill.get(key) for key in ("name", "path"))]
        if [skill, *own][-1].get("enabled") is not False:
            name = as_text(skill.get("name"))
            found.setdefault(name, SlashCommand(name=name, description=as_text(skill.get("description")), prefix="$"))
    return [_COMPACT, *found.values()]
