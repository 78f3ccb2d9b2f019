"""Which of the main agent's messages are the final answer, by the phase that each is marked with."""

from __future__ import annotations

from dataclasses import dataclass

_FINAL, _PARTIAL, _COMMENTARY = "final_answer", "partial_answer", "commentary"
_UNMARKED = ""  # Other companies' models give no phase.


@dataclass
class _Message:
    phase: str
    call: int
    text: str | None = None
    """`None` until the message is whole."""
    block_id: str | None = None


class FinalAnswer:
    """A `partial_answer` lasts for the turn. A `final_answer` lasts until a later model call gives another, or the
    model is given more input. A message with no phase counts only if nothing followed it.
    """

    def __init__(self) -> None:
        self._messages: dict[str, _Message] = {}
        self._call = 0  # How many model calls have ended.

    def begin(self, item_id: str, phase: str) -> None:
        self._messages[item_id] = _Message(phase, self._call)

    def finish(self, item_id: str, phase: str, text: str, block_id: str | None = None) -> None:
        message = self._messages.setdefault(item_id, _Message(phase, self._call))
        message.phase, message.text, message.block_id = phase or message.phase, text, block_id

    def forget(self, item_id: str) -> None:
        self._messages.pop(item_id, None)

    def note_tool_call(self) -> None:
        self._drop(_UNMARKED)

    def note_input(self) -> None:
        """The user or a hook has said more, so that what was final no longer is."""
        self._drop(_UNMARKED, _FINAL)
        self._drop_unfinished()

    def end_call(self) -> None:
        self._drop(_UNMARKED, _COMMENTARY, before=self._call)
        self._call += 1

    def retry(self) -> None:
        """The model call broke off and is made again. Codex keeps the messages that were whole."""
        self._drop_unfinished()
        self.end_call()

    def withdraw(self) -> list[str]:
        """Drop all that the present model call has said, and return the ids of its finished blocks."""
        said = [item_id for item_id, message in self._messages.items() if message.call == self._call]
        return list(filter(None, (self._messages.pop(item_id).block_id for item_id in said)))

    def is_unfinished(self) -> bool:
        """Whether the latest message was begun and never ended."""
        return any(message.text is None for message in list(self._messages.values())[-1:])

    def text(self, *, typed: bool) -> str:
        """A typed answer is one message, as a schema is kept by each message by itself."""
        said = [one for one in self._messages.values() if one.text and one.phase in (_FINAL, _PARTIAL, _UNMARKED)]
        last = max((one.call for one in said if one.phase != _PARTIAL), default=None)
        parts = [one.text or "" for one in said if one.phase == _PARTIAL or one.call == last]
        return "\n\n".join(parts[-1:] if typed else parts)

    def _drop(self, *phases: str, before: int | None = None) -> None:
        for item_id, message in list(self._messages.items()):
            if message.phase in phases and (before is None or message.call < before):
                del self._messages[item_id]

    def _drop_unfinished(self) -> None:
        self._messages = {item_id: one for item_id, one in self._messages.items() if one.text is not None}
