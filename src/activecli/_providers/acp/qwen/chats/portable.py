"""A session as a value that can travel: its messages and its title.

Both directions leave out the same, since a value that is restored may come from anyone. Among that are a goal, which
the CLI would go on with unasked, and the copies of files that its own rewind would write.
"""

from __future__ import annotations

from activecli._providers.acp.qwen.chats.log import Log, is_message
from activecli.adapter import Json, as_object, as_text

_FIELDS: dict[str, type] = {
    **dict.fromkeys(("uuid", "timestamp", "type", "subtype", "provenance", "version", "model"), str),
    **dict.fromkeys(("message", "usageMetadata", "toolCallResult", "systemPayload"), dict),
}


def export(stored: Log) -> Json:
    return {"records": list(map(_harmless, stored.records)), "title": stored.title}


def checked(exported: object) -> list[Json]:
    """The records of what `export` gave. Raises `ValueError` for anything else."""
    given = as_object(exported).get("records")
    if not isinstance(given, list) or not given:
        raise ValueError("it has no list of Qwen Code's records")
    records = [_harmless(as_object(each)) for each in given]
    if not all(map(_is_sound, records)):
        raise ValueError("one of its records is not in Qwen Code's form")
    ids = [record["uuid"] for record in records]
    starts = [key for key, before in zip(ids, ["", *ids], strict=False) if key != before]
    if len(set(starts)) < len(starts):
        raise ValueError("one of its records has no id of its own")
    return records


def _harmless(record: Json) -> Json:
    return {key: value for key, value in record.items() if isinstance(value, _FIELDS.get(key, ()))}


def _is_sound(record: Json) -> bool:
    if not (as_text(record.get("uuid")) and is_message(record)):
        return False
    if record.get("type") == "system":
        history = as_object(record.get("systemPayload")).get("compressedHistory", [])
        return isinstance(history, list) and all(map(_has_parts, history))
    return record.get("type") in ("user", "assistant", "tool_result") and _has_parts(
        record.get("message", {"parts": []})
    )


def _has_parts(message: object) -> bool:
    parts = as_object(message).get("parts")
    return isinstance(parts, list) and all(
        isinstance(part, dict) and isinstance(part.get("text", ""), str) for part in parts
    )
