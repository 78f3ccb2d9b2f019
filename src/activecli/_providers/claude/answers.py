"""The first layer of the adapter: blocks of text and reasoning, and which of them are the final answer.

`assistant` frames are the truth. Deltas only run ahead of them, and are void if their message ends without one. The
answer is the text of the model's last reply, if that called no tool. A reply that resumes one which was cut off is a
part of that one.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from activecli import _wire
from activecli._providers.claude import endings
from activecli.adapter import Adapter, Json, Line, Setup, as_object, as_text
from activecli.events import BlockDiscardedEvent

TEXT, THINKING = "text", "thinking"
# The CLI marks what it tells the model between two replies only as synthetic, so its words have to say what it asks.
ASKS_TO_RESUME = (
    r"(?:Output token limit hit|Your response (?:above )?was cut off)[^.]*\. (?:Resume|Continue from where)"
)
_ASKS_FOR_TEXT = r"\[Your previous response|Output token limit hit while you were still reasoning"
_STOP_FEEDBACK = "Stop hook feedback"


class _Piece(NamedTuple):
    """The text of one `assistant` frame."""

    uuid: str
    text: str
    resumes: bool


class AnswerLayer(Adapter):
    """An agent streams one block at a time, so a block's key is its kind, and for a subagent also the agent."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.answered_by = ""
        """The model of the main agent's latest reply in this turn."""
        self.has_replied = False
        """Whether the main agent has said anything or called a tool in this turn."""
        self.resuming = False
        """Whether the next text goes on from the answer so far."""
        self._pieces: list[_Piece] = []
        self._reply = ""  # The id of the reply that the last of them is from.
        self._tool_reply = ""  # The id of the latest reply that called a tool.
        self._streaming: str | None = None  # The id of the reply whose stream is open.
        self._is_cut = False  # Whether the latest stream ended at a limit on tokens.
        # A whole text block stays open until its reply has ended, since a reply that is cut off is resumed in it.
        self._open_text = ""
        self._open_line: Line | None = None
        self._half = ""  # The first half of a surrogate pair that was cut between two deltas.
        self._shown: dict[str, tuple[str, str | None]] = {}  # The block and the agent of each frame of this turn.

    def answer_so_far(self) -> str:
        return "".join(("" if one.resumes or not at else "\n\n") + one.text for at, one in enumerate(self._pieces))

    def hang_up(self) -> None:
        self._keep_deltas()
        super().hang_up()

    def end_answer(self) -> str:
        """Close the main agent's blocks, and return the answer of the turn that has ended."""
        self._keep_deltas()
        self.finish_block(THINKING)
        self._close_text()
        self.finish_block(TEXT)
        answer = self.answer_so_far()
        self._pieces, self._shown, self._streaming = [], {}, None
        self.answered_by = self._reply = self._tool_reply = self._half = ""
        self.has_replied = self.resuming = self._is_cut = False
        return answer

    def add_delta(self, kind: str, text: str, line: Line, agent: str | None) -> None:
        if agent is None:
            text, self._half = self._half + text, ""
            if "\ud800" <= text[-1] <= "\udbff":
                text, self._half = text[:-1], text[-1]
        self.delta(_key(kind, agent), _wire.scrub(text), line, thinking=kind == THINKING, agent_id=agent)

    def note_boundary(self, event: Json, agent: str | None) -> None:
        """A reply or one of its blocks begins, or the reply ends. Deltas that no frame has confirmed are void."""
        self.discard_block(_key(THINKING, agent))
        if agent is not None:
            self.discard_block(_key(TEXT, agent))
            return
        self._half = ""
        self._drop_deltas()
        if event["type"] == "message_start":
            message = as_object(event.get("message"))
            self._streaming, self._is_cut = as_text(message.get("id")), False
            self.answered_by = as_text(message.get("model")) or self.answered_by
        elif event["type"] == "message_stop":
            self._streaming = None
        if not (self.resuming or self._is_cut):
            self._close_text()

    def note_stop_reason(self, reason: object) -> None:
        self._is_cut = reason in endings.CUTS
        if not (self.resuming or self._is_cut):
            self._close_text()

    def take_words(self, frame: Json, kind: str, text: str | None, line: Line, agent: str | None) -> None:
        """Take a whole block of text or reasoning. With `None`, it is what was streamed."""
        key, uuid = _key(kind, agent), as_text(frame.get("uuid"))
        held = self._open_text if key == TEXT else ""
        streamed = self.blocks[key].text() if key in self.blocks else ""
        whole = streamed if text is None else held + text
        if key == TEXT:
            self._half = ""
        if not whole.startswith(streamed):
            if key == TEXT:
                self._drop_deltas()
            else:
                self.discard_block(key)
            streamed = held
        self.delta(key, whole[len(streamed) :], None, thinking=kind == THINKING, agent_id=agent)
        if key not in self.blocks:
            return
        if uuid:
            self._shown[uuid] = self.blocks[key].id, agent
        if key != TEXT:
            self.finish_block(key, whole, line, thinking=kind == THINKING, agent_id=agent)
        elif whole != held:
            reply = as_text(as_object(frame.get("message")).get("id"))
            self._add_piece(reply, uuid, whole[len(held) :])
            self._open_text, self._open_line = whole, line
            if self._streaming is None or frame.get("aborted"):
                self._close_text()

    def note_call(self, frame: Json) -> None:
        """The main agent calls a tool, so what it has said so far is no answer."""
        self.start_again()
        self._tool_reply, self.has_replied = as_text(as_object(frame.get("message")).get("id")), True

    def note_nudge(self, words: str) -> None:
        """The CLI has told the model something by itself, and will call it again."""
        if re.match(ASKS_TO_RESUME, words):
            self.resuming = bool(self._pieces)
        elif words.startswith(_STOP_FEEDBACK):  # The CLI overrules a hook that objects too often, and the reply stands.
            self._close_text()
        elif not (self.resuming and re.match(_ASKS_FOR_TEXT, words)):
            self.start_again()

    def withdraw(self, uuids: object) -> None:
        """The CLI has dropped these frames from the conversation."""
        gone = {uuid for uuid in uuids if isinstance(uuid, str)} if isinstance(uuids, list) else set()
        blocks = dict(self._shown.pop(uuid) for uuid in list(self._shown) if uuid in gone)
        shared = {uuid for uuid, (block, _) in self._shown.items() if block in blocks}
        self._shown = {uuid: shown for uuid, shown in self._shown.items() if uuid not in shared}
        if TEXT in self.blocks and self.blocks[TEXT].id in blocks:
            del self.blocks[TEXT]
            self._open_text = ""
        self.output += (BlockDiscardedEvent(block_id=block, agent_id=agent) for block, agent in blocks.items())
        lost = [piece for piece in self._pieces if piece.uuid in gone]
        self._pieces = [piece for piece in self._pieces if piece.uuid not in gone]
        if lost:
            self.resuming = lost[0].resumes and bool(self._pieces)
        for piece in self._pieces:
            if piece.uuid in shared:  # Its block went with what was withdrawn, so it is shown again.
                self.delta(piece, piece.text, None)
                self._shown[piece.uuid] = self.blocks[piece].id, None
                self.finish_block(piece)

    def _add_piece(self, reply: str, uuid: str, text: str) -> None:
        self.has_replied = True
        if reply and reply == self._tool_reply:
            return
        if reply != self._reply and not self.resuming:
            self._pieces = []
        self._pieces.append(_Piece(uuid, text, self.resuming or bool(self._open_text)))
        self._reply, self.resuming = reply, False

    def _keep_deltas(self) -> None:
        """The turn ends within a block, so its deltas are all that there is of it."""
        if TEXT in self.blocks and (rest := self.blocks[TEXT].text()[len(self._open_text) :]):
            self._add_piece(self._streaming or "", "", rest)
            self._open_text += rest

    def _drop_deltas(self) -> None:
        """Void the deltas that no frame has confirmed. What was confirmed before them begins a new block."""
        block = self.blocks.get(TEXT)
        if block is None or block.text() == self._open_text:
            return
        self.discard_block(TEXT)
        if self._open_text:
            self.delta(TEXT, self._open_text, None)
            moved = self.blocks[TEXT].id
            self._shown |= {uuid: (moved, None) for uuid, (shown, _) in self._shown.items() if shown == block.id}

    def start_again(self) -> None:
        """What the main agent has said so far is no answer."""
        self._close_text()
        self._pieces, self.resuming = [], False

    def _close_text(self) -> None:
        if self._open_text:
            self._drop_deltas()
            self.finish_block(TEXT, self._open_text, self._open_line)
            self._open_text, self._open_line = "", None


def _key(kind: str, agent: str | None) -> object:
    return kind if agent is None else (kind, agent)
