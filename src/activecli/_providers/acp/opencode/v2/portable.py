"""A session of OpenCode 2 as a value that travels, and as the request that imports it.

Only the conversation travels, without the session's own rules, or the revisions that its undo hands to git.
"""

from __future__ import annotations

import os
import time

from activecli._providers.acp.opencode.sessions import portable
from activecli._providers.acp.opencode.v2.frames import anchor_of
from activecli.adapter import Json, as_int, as_object, as_objects, as_text

VERSION = 2
"""Version 1 is a session of OpenCode 1."""
_KEPT = {
    "user": ("text", "files", "skills"),
    "assistant": ("agent", "model", "content", "finish", "rawFinish", "native", "cost", "tokens", "error"),
    "synthetic": ("text", "description"),
    "skill": ("skill", "name", "text"),
    "compaction": ("status", "reason", "model", "native", "summary", "error"),
    "idle": ("outcome",),
}


def standing(exported: Json) -> list[Json]:
    """The messages of one of OpenCode's exports, less those that the user has undone."""
    messages = as_objects(exported.get("messages"))
    undone = as_object(as_object(exported.get("info")).get("revert")).get("messageID")
    return messages[: next((at for at, each in enumerate(messages) if each.get("id") == undone), None)]


def cut(messages: list[Json], anchor: str) -> list[Json] | None:
    ends = [at for at, message in enumerate(messages, 1) if anchor_of(message) == anchor]
    return messages[: ends[-1]] if ends else None


def cleaned(messages: list[Json]) -> list[Json]:
    kept = []
    for message in messages:
        if keys := _KEPT.get(as_text(message.get("type"))):
            kept.append({key: message[key] for key in ("type", "time", *keys) if key in message})
            if error := as_object(message.get("error") if "error" in keys else None):
                kept[-1]["error"] = {key: as_text(error.get(key)) for key in ("type", "message")}
    return kept


def messages_of(value: object) -> list[Json]:
    """Raises `ValueError` if the value is no export."""
    listed = as_object(value).get("messages")
    if as_object(value).get("version") != VERSION or not isinstance(listed, list):
        raise ValueError("it is no session of OpenCode 2's, or is from a later version of the library")
    if not all(as_text(each.get("type")) in _KEPT and created(each) > 0 for each in map(as_object, listed)):
        raise ValueError("a message has no type, or no time")
    return cleaned(listed)


def created(message: Json) -> int:
    return as_int(as_object(message.get("time")).get("created")) or 0


def begins_with(messages: list[Json], start: list[Json]) -> bool:
    """Whether `start` has nothing that `messages` lack. Texts may be masked, so they are not compared."""
    return [(each["type"], created(each)) for each in messages[: len(start)]] == [
        (each["type"], created(each)) for each in start
    ]


def new_session_id() -> str:
    return portable.new_session_id(time.time_ns() // 1_000_000)


def for_import(session_id: str, title: str, messages: list[Json], folder: str) -> Json:
    """The messages get new ids, so no other session is touched."""
    now, kept, place = time.time_ns() // 1_000_000, cleaned(messages), {"directory": folder}
    first = now * 0x1000 - len(kept)  # An id begins with 48 bits of the time in these units.
    info = {
        "id": session_id,
        "projectID": "global",  # OpenCode puts that of the folder in its place.
        "cost": 0,
        "tokens": {"input": 0, "output": 0, "reasoning": 0, "cache": {"read": 0, "write": 0}},
        "time": {"created": now, "updated": now},
        "location": place,
        **({"title": title} if title else {}),
    }
    named = [
        {**message, "id": f"msg_{tick % (1 << 48):012x}{os.urandom(7).hex()}"}
        for tick, message in enumerate(kept, first)
    ]
    return {"info": info, "messages": named, "location": place}
