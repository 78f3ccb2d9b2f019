"""One tool call, put together from its frames. They may come in any order, and each gives only some of the fields."""

from __future__ import annotations

from activecli._providers.acp import frames
from activecli.adapter import Json, Line

_HAVE_PLACES = "read", "edit"


class AcpCall:
    """What is known of a tool call. `fields` has ACP's own names, such as `title`, `kind` and `rawInput`."""

    def __init__(self, call_id: str, name: str) -> None:
        self.id = call_id
        self.name = name
        self.fields: Json = {}
        self.subject = ""
        """Its command or its paths, once it has been announced."""
        self.agent_id: str | None = None
        self.diff: str | None = None
        self.printed = ""
        """The content of the last frame about a command that runs."""
        self.backlog: list[tuple[str, Line]] = []
        """Such content, from the frames that came while its event waited."""
        self.opened = False
        """Whether its `tool_call` frame has come."""
        self.running = False
        """Whether a frame has said `in_progress`."""
        self.started = False
        """Whether its input is whole. Unless it is an edit that is held, it has then been announced."""
        self.ending: Json | None = None
        """The frames that say how it ended, merged, until its result has been put out."""
        self.shown: Json = {}
        """The output in the last update before those, if one had any."""
        self.line: Line | None = None
        """Its last frame, while its events wait for further ones."""
        self.announced = self.ended = self.approved = self.python = self.has_printed = False

    @property
    def described(self) -> bool:
        """Whether no frame is missing that says what the call does."""
        return self.opened and self.is_described_by(self.fields)

    @property
    def whole(self) -> bool:
        """Whether no frame is missing for its next event."""
        return (self.announced or self.described) and (not self.ending or frames.has_output(self.ending))

    def is_described_by(self, fields: Json) -> bool:
        """Whether these say what the call does. The kind `other` is the default, and so may be a placeholder."""
        known = self.python or fields.get("kind") not in (None, "other")
        placed = frames.kind(fields) not in _HAVE_PLACES or fields.get("locations") or frames.diffs(fields) or self.diff
        return bool(known and (fields.get("rawInput") or frames.diffs(fields) or self.diff) and placed)

    def take(self, update: Json) -> None:
        """Add a frame. A `tool_call` is older than any update, so one that comes late only fills gaps."""
        opening, status = update.get("sessionUpdate") == "tool_call", update.get("status")
        late, self.opened = opening and not self.opened, self.opened or opening
        given = {name: value for name, value in update.items() if value is not None}
        self.running |= status == "in_progress"
        if status in ("completed", "failed"):
            self.ending = {**(self.ending or {}), **given}
            given.pop("content", None)  # It is the output, and says nothing of the input.
        elif not opening and frames.has_output(given):
            self.shown = {name: given[name] for name in ("content", "rawOutput") if name in given}
        for name, value in given.items():
            known = self.fields.get(name)
            if not known or (name, known) == ("kind", "other") or (not late and (value or name == "content")):
                self.fields[name] = value

    def outcome(self) -> Json:
        """The frame that ends it, with the output of an earlier one if it has none itself."""
        ending = self.ending or {}
        return ending if frames.has_output(ending) else {**ending, **self.shown}


Call = AcpCall
