"""The sessions that a CLI has stored, in the same form for every provider."""

from __future__ import annotations

from datetime import datetime

import msgspec

from activecli.results import ToolCall


class SessionInfo(msgspec.Struct, frozen=True, kw_only=True):
    """A stored session. `id` is what `resume=` takes."""

    id: str
    provider: str
    title: str | None = None
    preview: str = ""
    """The beginning of its first message."""
    modified: datetime
    """An aware time."""


class StoredTurn(msgspec.Struct, frozen=True, kw_only=True):
    """One turn of a stored session."""

    message: str
    text: str = ""
    """The agent's final answer."""
    tool_calls: list[ToolCall] = []
    _anchors: tuple[str, ...] = ()
    """Each `TurnEnded.anchor` that falls between this prompt and the next, in order. The last one marks its end."""
    _told: bool = False
    """Whether the session was only told of this turn, along with a later prompt."""

    def __repr__(self) -> str:
        return f"<StoredTurn {self.message[:60]!r}: {self.text[:60]!r}>"
