"""A session as a value that can travel: its messages and its title.

Both directions leave out the same, since a value that is restored may come from anyone. Among that are the further
folders to which the CLI would give access, and the copies of files that its own rewind would write.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from activecli._providers.acp.gemini.chats.log import CONTINUES, COPY_OF, EARLIER, Log, is_for_the_model, parts
from activecli._wire import Json, as_object, as_text

_CONTENT = str, list, dict
_MESSAGE: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("id", "timestamp", "type", "model", COPY_OF), str),
    **dict.fromkeys(("content", "displayContent"), _CONTENT),
    **dict.fromkeys(("thoughts", "toolCalls"), list),
    "tokens": dict,
    CONTINUES: bool,
}
# A command's `resultDisplay` is a grid of its terminal, in which a secret is cut up and would escape the masking.
_CALL: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("id", "name", "status", "timestamp", "displayName", "description", "resultDisplay"), str),
    "args": dict,
    "result": _CONTENT,
}


class Portable(NamedTuple):
    messages: dict[str, Json]
    live: list[str]
    title: str

    def standing(self, stored: Log) -> Literal["has all", "is older", "differs"]:
        """How a session that is there already stands to this one."""
        if next(reversed(self.messages)) in stored.messages:
            return "has all"
        rewound = any(key in stored.seen for key in self.messages.keys() - stored.messages.keys())
        return "is older" if stored.messages.keys() <= self.messages.keys() and not rewound else "differs"

    def record(self, stored: Log | None = None) -> Json:
        """One line, which the CLI takes whole or not at all. What is `stored` stays as it is: it has no masks."""
        own, live = stored.messages if stored else {}, set(self.live)
        messages = {key: own.get(key, message) for key, message in self.messages.items()}
        title = (as_text(stored.about.get("summary")) if stored else "") or self.title
        return {
            "$set": {"messages": [messages[key] for key in self.live], **({"summary": title} if title else {})},
            EARLIER: [key if key in live else message for key, message in messages.items()],
        }


def whole(log: Log) -> Portable:
    return Portable(log.messages, list(log.live), as_text(log.about.get("summary")))


def export(log: Log) -> Json:
    messages, live, title = whole(log)
    return {"messages": list(map(_harmless, messages.values())), "live": live, "title": title}


def checked(exported: object) -> Portable:
    given, live = as_object(exported).get("messages"), as_object(exported).get("live")
    if not isinstance(given, list) or not isinstance(live, list):
        raise ValueError("it has no list of Gemini CLI's messages")
    messages = {as_text(as_object(each).get("id")): _harmless(as_object(each)) for each in given}
    if "" in messages or len(messages) < len(given):
        raise ValueError("one of its messages has no id of its own")
    if not all(isinstance(key, str) and key in messages for key in live):
        raise ValueError("it names a message that it does not have")
    if not all(map(_is_sound, messages.values())):
        raise ValueError("one of its messages is not in Gemini CLI's form")
    if not any(is_for_the_model(messages[key]) for key in live):
        raise ValueError("it has no message")
    return Portable(messages, list(dict.fromkeys(live)), as_text(as_object(exported).get("title")))


def _harmless(message: Json) -> Json:
    kept = _only(_MESSAGE, message)
    if "toolCalls" in kept:
        kept["toolCalls"] = [_only(_CALL, as_object(call)) for call in kept["toolCalls"]]
    return kept


def _only(fields: dict[str, type | tuple[type, ...]], given: Json) -> Json:
    return {key: value for key, value in given.items() if isinstance(value, fields.get(key, ()))}


def _is_sound(message: Json) -> bool:
    return (
        "type" in message
        and "content" in message
        and all(part and isinstance(part.get("text", ""), str) for part in parts(message["content"]))
        and all(isinstance(thought, dict) for thought in message.get("thoughts", ()))
        and all("id" in call and "name" in call for call in message.get("toolCalls", ()))
    )
