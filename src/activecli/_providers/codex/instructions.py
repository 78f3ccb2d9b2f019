"""A fork's instructions. Its history holds those of its source, and Codex neither removes them nor adds new ones."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from activecli._providers.codex import frames
from activecli._providers.codex.rollouts import Rollouts, payload
from activecli._wire import as_texts
from activecli.adapter import Json, Setup, as_object, as_objects, as_text

_WITHDRAWN = "Your earlier instructions that begin as follows no longer apply:"
_QUOTED = 200


def for_fork(setup: Setup, home: str, path: str, own: str) -> list[str]:
    """The developer's messages that bring a fork up to date. `own` are the instructions of the user's configuration."""
    standing = _standing(Rollouts(setup, home).records(path))
    wanted = "\n\n".join(filter(None, (own, setup.instructions)))
    if standing and set(standing) <= {wanted, setup.instructions, own} and {wanted, setup.instructions} & {*standing}:
        return []
    withdrawn = [f"{_WITHDRAWN}\n{text[:_QUOTED]}" for text in standing if text not in (wanted, own)]
    return [*withdrawn, wanted] if wanted else withdrawn


def _standing(records: Iterable[Json]) -> list[str]:
    standing: dict[str, None] = {}
    for record in records:
        items = [payload(record, "response_item", "message")]
        if compacted := payload(record, "compacted"):
            standing, items = {}, as_objects(compacted.get("replacement_history"))
        for text in (text for item in items if item.get("role") == "developer" for text in _given(item)):
            if text.startswith(_WITHDRAWN):
                standing = {one: None for one in standing if text != f"{_WITHDRAWN}\n{one[:_QUOTED]}"}
            elif not frames.count_told(text):
                standing[text] = None
    return list(standing)


def _given(message: Json) -> Iterator[str]:
    """The parts of a message that are not Codex's own."""
    kinds = as_texts(as_object(message.get("internal_chat_message_metadata_passthrough")).get("content_item_kinds"))
    for kind, part in zip(kinds, as_objects(message.get("content")), strict=False):
        if kind in ("generic.developer_instructions", "unknown"):  # The second is that of an injected message.
            yield as_text(part.get("text"))
