"""The spending of a job on a worker. Each provider that it went through is a *leg*, priced by its own model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from activecli._command.meter import Meter
from activecli.adapter import Spent
from activecli.budget import BudgetTracker
from activecli.results import Usage


class Totals(NamedTuple):
    """All that a turn had spent by some moment, and the model that it was on then."""

    model: str | None
    usage: Usage
    cost_usd: float | None


class LegMeter:
    """Charges a budget with what a worker reports."""

    def __init__(self, budget: BudgetTracker) -> None:
        self._budget = budget
        self._meters: list[Meter] = []

    def note(self, legs: Sequence[Totals]) -> float | None:
        """Take the totals at the end of each leg, or so far for the last. Return their cost, if all have a price."""
        self._meters += [Meter(lambda: self._budget) for _ in legs[len(self._meters) :]]
        before, costs = Totals(None, Usage(), None), []
        for meter, totals in zip(self._meters, legs, strict=False):
            cost = None if totals.cost_usd is None else totals.cost_usd - (before.cost_usd or 0.0)
            spent, before = Spent(usage=_since(before.usage, totals.usage), cost_usd=cost), totals
            meter.note(spent, totals.model)
            if spent.usage.total_tokens or spent.cost_usd is not None:
                costs.append(spent.cost_usd)
        return None if not costs or None in costs else sum(filter(None, costs), 0.0)


def _since(before: Usage, now: Usage) -> Usage:
    counts = {name: getattr(now, name) for name in now.__struct_fields__}
    return Usage(**{name: count and count - (getattr(before, name) or 0) for name, count in counts.items()})
