"""Charges a budget with what one process spends, after each model call."""

from __future__ import annotations

from collections.abc import Callable

from activecli.adapter import Spent, TurnEnded
from activecli.budget import BudgetTracker
from activecli.results import Usage


class Meter:
    """An adapter reports running totals, which begin again after each turn. The budget gets their increase."""

    def __init__(self, budget: Callable[[], BudgetTracker | None]) -> None:
        self._budget = budget  # A conversation can be given one while its process runs.
        self._latest: Spent | None = None
        self._usd, self._tokens = 0.0, 0  # What has been charged of the running totals.

    def note(self, spent: Spent, model: str | None) -> None:
        """Charge for a model call, and give it the budget's price. Raises what the budget's callbacks raise."""
        self._latest = spent
        spent.cost_usd = self._charge(spent.model or model, spent.usage, spent.cost_usd)

    def close(self, ended: TurnEnded, model: str | None) -> None:
        """Charge the rest of a turn. An end that comes without figures is given those of its last model call."""
        latest, self._latest = self._latest, None
        if latest is not None and ended.usage.total_tokens is None and ended.cost_usd is None:
            ended.usage, ended.cost_usd = latest.usage, latest.cost_usd
        usd = None
        try:
            usd = ended.cost_usd = self._charge(ended.model or model, ended.usage, ended.cost_usd)
        finally:  # A surplus stays as credit, since a CLI may report a turn's calls again with the next turn.
            self._usd = 0.0 if usd is None else max(self._usd - usd, 0.0)
            self._tokens = max(self._tokens - (ended.usage.total_tokens or 0), 0)

    def _charge(self, model: str | None, usage: Usage, cost_usd: float | None) -> float | None:
        """Bring the budget up to these totals, and return their price."""
        if (budget := self._budget()) is None:
            return cost_usd
        usd = None
        try:
            usd = budget._price(model, usage, cost_usd)
        finally:
            more_usd, more_tokens = max(0.0, (usd or 0.0) - self._usd), max(0, (usage.total_tokens or 0) - self._tokens)
            self._usd, self._tokens = self._usd + more_usd, self._tokens + more_tokens
            budget.record(None if usd is None else more_usd, more_tokens)
        return usd
