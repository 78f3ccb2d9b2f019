"""What is known of the library's present turn."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from activecli._providers.codex.answer import FinalAnswer
from activecli.adapter import Json, TurnEnded
from activecli.errors import TurnFailedError


@dataclass
class Turn:
    end: TurnEnded = field(default_factory=TurnEnded)
    answer: FinalAnswer = field(default_factory=FinalAnswer)
    typed: bool = False
    only_compacts: bool = False
    starting: bool = False
    """From the prompt until Codex says that its turn has started."""
    calls: int = 0
    """The main agent's model calls, without those for a summary."""
    retries: int = 0
    windows: list[Json] = field(default_factory=list)
    """Those of the account's quota, as last reported."""
    delivered: bool = False
    """Whether the prompt has got past the user's hooks."""
    halt: TurnFailedError | None = None
    """Why the turn has no answer, unless the model is heard from again."""
    cut_short: bool = False
    """Whether an interrupt has ended a part of the turn, which the status of the main agent's own turn may not show."""
    plan: str | None = None
    plan_request: str | None = None
    steering: list[tuple[str, Callable[[bool], object]]] = field(default_factory=list)
    """Messages that wait for Codex's turn to start."""
    steered: bool = False
    unheard: bool = False
    """Whether a steer is in the history, and the model has not been called since."""
    questions: set[str] = field(default_factory=set)
    """The requests for questions that the model asked without waiting, until each is answered and passed on."""
    replies: list[str] = field(default_factory=list)
    """Answers to those that came too late for Codex's turn, and so start another."""

    def has_follow_ups(self) -> bool:
        """Whether something waits that could start another of Codex's turns."""
        return self.plan is not None or bool(self.plan_request or self.questions or self.replies or self.unheard)
