"""Replays a session's file, which is a log of messages and of changes to them, in one pass.

The CLI removes a message both to take it back and to compact it. Only the second kind stays in `Log.messages`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path

from activecli import _wire
from activecli._wire import Json, as_object, as_objects, as_text, as_texts
from activecli.adapter import Files

COPY_OF = "copyOf"
"""Marks what a compaction has added. For the copy of a prompt, it holds the id of the original."""
CONTINUES = "continues"
"""`observer.cjs` marks with this a message that the CLI has sent in the user's name, in the middle of a turn."""
EARLIER = "earlier"
"""Beside a list of messages that is restored: the whole conversation, with ids for the messages in that list."""

_CONTEXT_ID = "d04923d38bb0f6017037e74183378ef4"  # The CLI describes the folder in this message, anew at each start.
_NOT_SENT = "/", "?", "<session_context>", "<hook_context>"


def parts(content: object) -> list[Json]:
    listed = content if isinstance(content, list) else [content]
    return [{"text": part} if isinstance(part, str) else as_object(part) for part in listed]


def text_of(content: object) -> str:
    texts = (as_text(part.get("text")) for part in parts(content) if not part.get("thought"))
    return "".join(text for at, text in enumerate(texts) if not (at and text.startswith("<hook_context>")))


def is_prompt(message: Json) -> bool:
    if message.get("type") != "user" or COPY_OF in message or message.get(CONTINUES):
        return False
    return not any("functionResponse" in part for part in parts(message.get("content")))


def is_for_the_model(message: Json) -> bool:
    """False for what the CLI's own screen has recorded of its commands and notices, and for an empty reply."""
    if message.get("type") == "user":
        return not text_of(message.get("content")).lstrip().startswith(_NOT_SENT)
    return message.get("type") == "gemini" and any(map(message.get, ("content", "toolCalls", "thoughts")))


class Log:
    def __init__(self, machine: Files, path: Path) -> None:
        self.path = path
        self.about: Json = {}
        """The header, with each later change."""
        self.messages: dict[str, Json] = {}
        """The conversation by id, in order."""
        self.live: dict[str, None] = {}
        """The ids of the messages that the CLI would load, in its order."""
        self.seen: set[str] = set()
        """Each id that the file has had."""
        for record in _records(machine, path):
            self._apply(record)

    @property
    def id(self) -> str:
        """It is empty for a subagent's session, and for a file that the CLI could not load."""
        usable = self.about.get("projectHash") and self.about.get("kind") != "subagent"
        return as_text(self.about.get("sessionId")) if usable else ""

    def _apply(self, record: Json) -> None:
        if isinstance(first := record.get("$rewindTo"), str):
            dropped = list(takewhile(first.__ne__, reversed(self.live)))
            self._remove([*dropped, first])
        elif patch := as_object(record.get("$patch")):
            for update in patch, *as_objects(patch.get("updates")):
                self._update(update)
            self._remove(as_texts(patch.get("removeIds")))
            for key in filter(self.live.__contains__, as_texts(patch.get("orderIds"))):
                self.live[key] = self.live.pop(key)
        elif isinstance(record.get("id"), str):
            self._add([record])
        elif change := as_object(record.get("$set")):
            if isinstance(messages := change.pop("messages", None), list):
                self._replace(as_objects(messages), record.get(EARLIER))
            self.about |= change
        elif "sessionId" in record:
            self._add(as_objects(record.pop("messages", None)))
            self.about |= record

    def _add(self, messages: Iterable[Json]) -> None:
        for message in messages:
            if (key := as_text(message.get("id"))) and key != _CONTEXT_ID:
                self.messages[key], self.live[key] = message, None
                self.seen.add(key)

    def _replace(self, live: list[Json], earlier: object) -> None:
        self.messages, self.live = {}, {}
        if isinstance(earlier, list):
            self._add({"id": each} if isinstance(each, str) else as_object(each) for each in earlier)
            self.live = {}
        self._add(live)

    def _update(self, update: Json) -> None:
        message = self.messages.get(as_text(update.get("id")), {})
        if "content" in update:
            message["content"] = update["content"]
        results = {as_text(call.get("id")): call.get("result") for call in as_objects(update.get("toolCalls"))}
        for call in as_objects(message.get("toolCalls")):
            call["result"] = results.get(as_text(call.get("id")), call.get("result"))

    def _remove(self, keys: list[str]) -> None:
        removed = {key for key in keys if key in self.live}
        after = list(takewhile(lambda key: key not in removed, reversed(self.live)))
        for key in removed:
            del self.live[key]
        sent = [key for key in removed if is_for_the_model(self.messages[key])]
        if not sent:
            return
        if not after:
            self._take_back(removed)
        elif len(after) == len(self.live) and not any("model" in self.messages[key] for key in after):
            self._mark_copies(after)  # A reply that is no copy names its model.

    def _take_back(self, removed: set[str]) -> None:
        waiting = removed | ({as_text(self.messages[key].get(COPY_OF)) for key in removed} & self.messages.keys())
        kept = []
        while self.messages and (waiting or not self.live):
            key, message = self.messages.popitem()
            waiting.discard(key)
            if key in self.live:
                kept.append((key, message))
        self.messages.update(reversed(kept))

    def _mark_copies(self, latest_first: list[str]) -> None:
        """A compaction adds a summary, and the latest messages again under new ids."""
        copies = [self.messages[key] for key in latest_first]
        prompts = list(filter(is_prompt, copies))
        for copy in copies:
            copy.setdefault(COPY_OF, "")
        originals = filter(is_prompt, reversed(self.messages.values()))
        for copy, original in zip(prompts, originals, strict=False):
            if text_of(copy.get("content")) == text_of(original.get("content")):
                copy[COPY_OF] = original["id"]


def _records(machine: Files, path: Path) -> Iterator[Json]:
    """Like the CLI, this passes over a line that is torn. Old releases wrote one document."""
    with machine.open(path) as file:
        for line in [file.read()] if path.suffix == ".json" else file:
            yield as_object(_wire.loads(line))
