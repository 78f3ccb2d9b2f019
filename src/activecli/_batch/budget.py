"""The budget that a batch gives to the command of one job."""

from __future__ import annotations

from activecli._batch.map_state import MapState, Slot
from activecli.budget import BudgetTracker
from activecli.errors import BudgetExceededError
from activecli.provider import Provider
from activecli.results import Usage


class JobBudget(BudgetTracker):
    """Passes each charge on to the job and its batch, and is used up when the batch's budget is.

    A callback of the user's that raises stops the batch, and lets the job finish.
    """

    def __init__(self, map_state: MapState, slot: Slot) -> None:
        super().__init__()
        self._map, self._slot = map_state, slot
        self._batch_budget = map_state.batch.budget or BudgetTracker()

    def record(self, usd: float | None, tokens: int = 0) -> None:
        self._map.pay(self._slot, usd, tokens)

    def _admit(self, provider: Provider) -> None:
        """The batch admits a job itself, so that one that it refuses has no outcome."""

    def _check_countable(self, provider: Provider, has_prices: bool = True) -> None:
        self._batch_budget._check_countable(provider, has_prices)

    def _breach(self) -> str | None:
        return self._batch_budget._breach()

    def _refusal(self) -> BudgetExceededError | None:
        return self._batch_budget._refusal()

    def _price(self, model: str | None, usage: Usage, cost_usd: float | None) -> float | None:
        try:
            return self._batch_budget._price(model, usage, cost_usd)
        except Exception as error:
            self._map.halt(error)
            return None
