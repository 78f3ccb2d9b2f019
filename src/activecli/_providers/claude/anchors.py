"""The layer of the adapter that knows where the stored session ends.

A frame of the main agent's has the uuid of its record in the transcript, and that is written before the result comes.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from activecli._providers.claude.context import ContextLayer
from activecli.adapter import Json, Line, Setup, as_object, as_objects, as_text


class AnchorLayer(ContextLayer):
    def __init__(self, setup: Setup, environ: Mapping[str, str], options: Mapping[str, Any], *, fresh: bool) -> None:
        super().__init__(setup, environ, options, fresh=fresh)
        self._anchor: str | None = None
        self._results_in_a_row = 0

    def on_assistant(self, frame: Json, line: Line) -> bool:
        known = super().on_assistant(frame, line)
        self._note_record(frame)
        return known

    def on_user(self, frame: Json, line: Line) -> bool:
        known = super().on_user(frame, line)
        self._note_record(frame)
        return known

    def withdraw(self, uuids: object) -> None:
        if isinstance(uuids, list) and self._anchor in uuids:
            self._anchor = None
        super().withdraw(uuids)

    def take_anchor(self) -> str | None:
        """The uuid of the last record since the last call, if a fork at it would know all before it."""
        # The results of parallel calls are stored side by side, so a cut at one of them could lose the others.
        anchor = self._anchor if self._results_in_a_row < 2 else None
        self._anchor, self._results_in_a_row = None, 0
        return None if self.options.get("no_session_persistence") else anchor

    def _note_record(self, frame: Json) -> None:
        if not frame.get("parent_tool_use_id") and frame.get("uuid") not in self._kept:
            blocks = as_objects(as_object(frame.get("message")).get("content"))
            is_result = any(block.get("type") == "tool_result" for block in blocks)
            self._anchor = as_text(frame.get("uuid")) or None
            self._results_in_a_row = self._results_in_a_row + 1 if is_result else 0
