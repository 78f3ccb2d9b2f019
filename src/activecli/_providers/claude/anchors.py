"""The layer of the adapter that knows where the stored session ends, and takes it back to an earlier end.

A frame of the main agent's has the uuid of its record in the transcript, and that is written before the result comes.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from activecli._providers.claude import frames
from activecli._providers.claude.config import config_folder
from activecli._providers.claude.context import ContextLayer
from activecli.adapter import Alarm, Invoke, Json, Line, Setup, as_object, as_objects, as_text

_LOOK_AGAIN = 0.06
_MOST_LOOKS = 100


class AnchorLayer(ContextLayer):
    def __init__(self, setup: Setup, environ: Mapping[str, str], options: Mapping[str, Any], *, fresh: bool) -> None:
        super().__init__(setup, environ, options, fresh=fresh)
        self._anchor: str | None = None
        self._results_in_a_row = 0
        self._config = config_folder(setup, environ)

    def start(self) -> None:
        super().start()
        if (target := self.findings.first_to_drop) and not self.broken:  # The session was opened with it as the last.
            self._unanswered += 1
            marks = {"target_message_uuid": target, "last_seen_user_message_uuid": target}
            self.request("rewind_conversation", partial(self._on_rewound, target), **marks)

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

    def note_anchor(self, uuid: str | None) -> None:
        self._anchor, self._results_in_a_row = uuid, 0

    def take_anchor(self) -> str | None:
        """The uuid of the last record since the last call, if a fork at it would know all before it."""
        # The results of parallel calls are stored side by side, so a cut at one of them could lose the others.
        anchor = self._anchor if self._results_in_a_row < 2 else None
        self.note_anchor(None)
        return None if self.options.get("no_session_persistence") else anchor

    def _on_rewound(self, target: str, response: Json) -> None:
        told = as_object(response.get("response"))
        if told.get("rewound") is True:  # A refusal too comes as a success.
            self._await_cut(target, _MOST_LOOKS)
        else:
            why = told.get("reason") or told.get("error") or response.get("error")
            self.give_up(frames.resume_error(self.session_id, f"it refused to go back: {why}"))

    def _await_cut(self, target: str, looks: int) -> None:
        """The CLI answers about 0.1 s before it writes the rewind down, and a kill in between would undo it."""

        def look() -> bool:
            from activecli._providers.claude.home.rewinding import has_dropped

            return has_dropped(self.setup, self._config, target)

        def on_looked(dropped: object, error: BaseException | None) -> None:
            if self.broken:
                return
            if dropped:
                self._end_handshake()
            elif error is None and looks:
                self._await_cut(target, looks - 1)
            else:
                self.give_up(frames.resume_error(self.session_id, "it went back, but did not store that"))

        self.output.append(Alarm(_LOOK_AGAIN, lambda: self.output.append(Invoke(self.new_id(), look, on_looked, True))))

    def _note_record(self, frame: Json) -> None:
        if not frame.get("parent_tool_use_id") and frame.get("uuid") not in self._kept:
            blocks = as_objects(as_object(frame.get("message")).get("content"))
            is_result = any(block.get("type") == "tool_result" for block in blocks)
            self._anchor = as_text(frame.get("uuid")) or None
            self._results_in_a_row = self._results_in_a_row + 1 if is_result else 0
