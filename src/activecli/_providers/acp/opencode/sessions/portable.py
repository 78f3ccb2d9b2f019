"""A session as a value that travels, and as the file that `opencode import` takes.

Only the conversation travels. OpenCode imports whatever it is given: a session's own allow rules, parts for another
session's messages, a task that it runs at the next prompt, and paths and revisions that its undo hands to git.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import count

from activecli._providers.acp.opencode.sessions.database import Message, Session
from activecli.adapter import Json, as_int, as_object, as_objects, as_text

_VERSION = 1
_NO_AGENT = "activecli-restored"  # With an agent that does not exist, a session opens with the user's default one.
_INFO = {
    "user": ("role", "time", "model"),
    "assistant": ("role", "time", "parentID", "modelID", "providerID", "path", "cost", "tokens", "finish", "summary"),
}
_PARTS = {
    "text": ("text", "synthetic", "ignored", "time", "metadata"),
    "reasoning": ("text", "time", "metadata"),
    "tool": ("tool", "callID", "state", "metadata"),
    "file": ("mime", "filename", "url"),
    "compaction": ("auto", "overflow", "tail_start_id"),
    "step-start": (),
    "step-finish": ("reason", "cost", "tokens"),
}
_PER_MILLISECOND = 0x1000  # An id begins with 48 bits of the time in these units, by which OpenCode sorts.


def exported(session: Session) -> Json:
    return {
        "version": _VERSION,
        "title": session.title,
        "messages": [_cleaned(each)._asdict() for each in session.messages],
    }


def messages_of(value: object) -> list[Message]:
    """Raises `ValueError` if the value is no export."""
    listed = as_object(value).get("messages")
    if as_object(value).get("version") != _VERSION or not isinstance(listed, list):
        raise ValueError("it is no session of OpenCode's, or is from a later version of the library")
    messages: dict[str, Message] = {}
    for each in map(as_object, listed):
        message = Message(as_text(each.get("id")), as_object(each.get("info")), as_objects(each.get("parts")))
        if not message.id or message.id in messages or as_text(message.info.get("role")) not in _INFO:
            raise ValueError("a message has no role, or no id of its own")
        if created(message) <= 0:
            raise ValueError("a message has no time")
        messages[message.id] = _cleaned(message)
    return list(messages.values())


def created(message: Message) -> int:
    return as_int(as_object(message.info.get("time")).get("created")) or 0


def begins_with(messages: Sequence[Message], start: Sequence[Message]) -> bool:
    """Whether `start` has nothing that `messages` lack. Ids differ from store to store, and texts may be masked."""

    def outline(message: Message) -> object:
        kinds = [kind for part in message.parts if (kind := as_text(part.get("type"))) in _PARTS and kind != "file"]
        return message.info.get("role"), created(message), kinds

    return list(map(outline, messages[: len(start)])) == list(map(outline, start))


def new_session_id(now: int) -> str:
    return _id("ses", ~(now * _PER_MILLISECOND))


def for_import(session_id: str, title: str, messages: Sequence[Message], had: Sequence[Message], now: int) -> Json:
    """The session, with the messages after those that it `had`. They get new ids, so no other session is touched."""
    ticks = count(now * _PER_MILLISECOND - sum(1 + len(message.parts) for message in messages))
    ids = {message.id: old.id for message, old in zip(messages, had, strict=False)}
    added = []
    for message in messages[len(had) :]:
        own = ids[message.id] = _id("msg", next(ticks))
        info = {**message.info, "id": own, "sessionID": session_id, "agent": _NO_AGENT}
        if info["role"] == "assistant":
            info |= {"mode": _NO_AGENT, "parentID": ids.get(as_text(info.get("parentID")), own)}
        parts = [
            {**part, "id": _id("prt", next(ticks)), "sessionID": session_id, "messageID": own} for part in message.parts
        ]
        for part in parts:
            if tail := ids.get(as_text(part.pop("tail_start_id", None))):
                part["tail_start_id"] = tail
        added.append({"info": info, "parts": parts})
    about = {
        "id": session_id,
        "slug": "restored",
        "title": title,
        "version": "0",
        "time": {"created": now, "updated": now},
    }
    return {"info": about, "messages": added}


def _id(prefix: str, ticks: int) -> str:
    return f"{prefix}_{ticks % (1 << 48):012x}{os.urandom(7).hex()}"


def _cleaned(message: Message) -> Message:
    info = _only(message.info, _INFO.get(as_text(message.info.get("role")), ()))
    if error := as_object(message.info.get("error")):  # The API's response has headers, which can hold a cookie.
        name = "MessageAbortedError" if error.get("name") == "MessageAbortedError" else "UnknownError"
        info["error"] = {"name": name, "data": {"message": as_text(as_object(error.get("data")).get("message"))}}
    return Message(message.id, info, [part for each in message.parts if (part := _part(each))])


def _part(part: Json) -> Json | None:
    kind = as_text(part.get("type"))
    if kind not in _PARTS or (kind == "file" and not _is_inline(part)):
        return None
    kept = _only(part, ("type", *_PARTS[kind]))
    if "attachments" in (state := as_object(kept.get("state"))):
        kept["state"] = {**state, "attachments": list(filter(_is_inline, as_objects(state["attachments"])))}
    return kept


def _is_inline(file: Json) -> bool:
    """OpenCode would fetch any other address for the model."""
    return as_text(file.get("url")).startswith("data:")


def _only(fields: Json, names: Sequence[str]) -> Json:
    return {name: fields[name] for name in names if name in fields}
