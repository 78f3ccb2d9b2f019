"""A thread's records as turns: first in the form in which Codex lists them, and then as the library's."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable

from msgspec.structs import replace

from activecli._providers import told
from activecli._providers.codex import frames, patches
from activecli._providers.codex.answer import FinalAnswer
from activecli._providers.codex.rollouts import payload, turn_begun
from activecli._wire import as_texts
from activecli.adapter import Json, Setup, as_object, as_objects, as_text
from activecli.results import ToolCall
from activecli.sessions import StoredTurn

_OUTPUT_KEPT = 4000


def listed(records: Iterable[Json]) -> list[Json]:
    """As `thread/turns/list` gives them. In between are those that the thread was told, which have no `id`."""
    turns: list[Json] = []
    items: dict[str, list[Json]] = {}
    said: list[str] = []
    for record in records:
        if begun := turn_begun(record):
            turns.append({"id": begun, "items": items.setdefault(begun, [])})
            said = []
        elif event := payload(record, "event_msg", "item_completed"):
            items.get(as_text(event.get("turn_id")), []).append(_item(as_object(event.get("item"))))
        elif message := payload(record, "response_item", "message"):
            if message.get("role") != "developer":
                said.append(_text(message))
            elif count := frames.count_told(_text(message)):
                pairs = zip(said[-2 * count :: 2], said[-2 * count + 1 :: 2], strict=False)
                turns += ({"message": asked, "answer": answer} for asked, answer in pairs)
    return turns


def stored_turns(turns: Iterable[Json], setup: Setup) -> list[StoredTurn]:
    """One turn of the library's can span several of Codex's. A compaction is also one of those."""
    stored: list[StoredTurn] = []
    unanswered = False  # Whether the turn before ended on a steer.
    for turn in turns:
        if "id" not in turn:
            stored.append(StoredTurn(message=turn["message"], text=turn["answer"], _told=True))
            continue
        items, anchors = as_objects(turn.get("items")), (as_text(turn["id"]),)
        asked = [_text(item) for item in items if item.get("type") == "userMessage"]
        text, calls = _answer(items), [call for item in items if (call := _call(item, setup))]
        if asked and not (stored and frames.is_follow_up(asked[0])):
            stored.append(StoredTurn(message=message_in(asked[0]), text=text, tool_calls=calls, _anchors=anchors))
        elif stored and not (last := stored[-1])._told:
            text = (text if asked or unanswered else "") or last.text
            stored[-1] = replace(last, text=text, tool_calls=last.tool_calls + calls, _anchors=last._anchors + anchors)
        elif stored:
            stored[-1] = replace(stored[-1], _anchors=stored[-1]._anchors + anchors)
        unanswered = len(asked) > 1 and items[-1].get("type") == "userMessage"
    return stored


def message_in(prompt: str) -> str:
    """What the user wrote."""
    return re.sub(r"(?<=[$@])\u2060", "", told.unfolded(prompt)[1])


def _text(message: Json) -> str:
    return "\n".join(filter(None, (as_text(part.get("text")) for part in as_objects(message.get("content")))))


def _answer(items: list[Json]) -> str:
    answer = FinalAnswer()
    for place, item in enumerate(items):
        if item.get("type") in ("userMessage", "hookPrompt"):
            answer.note_input()
        elif frames.call_fields(item):
            answer.note_tool_call()
            answer.end_call()
        elif item.get("type") == "agentMessage" and item.get("delivery") != "async" and not frames.is_withheld(item):
            answer.finish(str(place), as_text(item.get("phase")), as_text(item.get("text")))
    return answer.text(typed=False)


def _call(item: Json, setup: Setup) -> ToolCall | None:
    if (fields := frames.call_fields(item)) is None:
        return None
    if item.get("type") == "fileChange":
        fields["diff"] = patches.stored_diff(as_objects(item.get("changes")), setup)
    output, failed = frames.call_output(item)
    return ToolCall(id=as_text(item.get("id")), output=output[:_OUTPUT_KEPT], is_error=failed, **fields)


def _camel(name: str) -> str:
    return re.sub(r"^.|_(.)", lambda found: found[1].upper() if found[1] else found[0].lower(), name)


def _item(stored: Json) -> Json:
    """An item as it is on the wire."""
    item = {_camel(name): value for name, value in stored.items()}
    item["type"] = _camel(as_text(item.get("type")))
    if item["type"] == "extension":
        item["type"] = _EXTENSIONS.get(as_text(item.get("kind")))
    match item["type"]:
        case "agentMessage":
            item["text"] = "".join(as_text(part.get("text")) for part in as_objects(item.get("content")))
        case "commandExecution":
            item |= {"command": shlex.join(as_texts(item.get("command"))), "cwd": _path(item.get("cwd"))}
        case "imageView":
            item["path"] = _path(item.get("path"))
        case "collabAgentToolCall":
            item["tool"] = _camel(as_text(item.get("tool")))
        case "fileChange":
            changes = sorted(as_object(item.get("changes")).items())
            item["changes"] = [_change(path, as_object(change)) for path, change in changes]
    return item


def _change(path: str, change: Json) -> Json:
    if change.get("type") != "update":
        return {"path": path, "kind": {"type": change.get("type")}, "diff": as_text(change.get("content"))}
    target = change.get("move_path")
    diff = as_text(change.get("unified_diff")) + (f"\n\nMoved to: {target}" if target else "")
    return {"path": path, "kind": {"type": "update", "move_path": target}, "diff": diff}


def _path(address: object) -> str:
    from urllib.parse import unquote

    found = re.fullmatch(r"file://(?:/(?=\w:))?(.*)", as_text(address))
    return unquote(found[1]) if found else as_text(address)


_EXTENSIONS = {"web.search": "webSearch", "image_gen.generation": "imageGeneration", "clock.sleep": "sleep"}
