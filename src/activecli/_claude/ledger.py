"""What sessions show of the engine's record of a conversation. They keep no figures of their own."""

from __future__ import annotations

from typing import Any, Literal

import msgspec

from activecli import _checks
from activecli._command.conversation import Transcript
from activecli.adapter import as_int, as_object
from activecli.results import Result


class Ledger:
    _transcript: Transcript

    @property
    def history(self) -> list[Result[Any]]:
        """The turns that completed or were interrupted."""
        return [entry.result for entry in self._transcript.history()]

    @property
    def last_result(self) -> Result[Any] | None:
        return next(reversed(self.history), None)

    @property
    def total_cost_usd(self) -> float | None:
        """What the turns cost, failed ones too. `None` once a turn was unpriced."""
        return self._transcript.total_cost_usd

    @property
    def turns_without_usage(self) -> int:
        """How many results in `history` count no tokens."""
        return sum(result.usage.total_tokens is None for result in self.history)


class ExitStatus(msgspec.Struct, frozen=True):
    """How a session's latest process stands. One that was told to end has `completed`, whatever its `exit_code`."""

    state: Literal["not-started", "running", "completed", "failed"]
    exit_code: int | None = None
    error: BaseException | None = None


def model_calls(result: Result[Any]) -> int:
    return as_int(as_object(result.raw).get("num_turns")) or 0


def compact_prompt(instructions: str | None) -> str:
    text = "" if instructions is None else _checks.instance("instructions", instructions, str)
    return f"/compact {text.strip()}".strip()
