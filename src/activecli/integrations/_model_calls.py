"""What each model call used, as span attributes. The CLIs report running totals, so a call is the rise between two."""

from __future__ import annotations

from activecli.results import Usage

Figures = dict[str, int | float]

TOKENS = "gen_ai.usage."
COST = "activecli.cost_usd"


def figures(usage: Usage, cost_usd: float | None) -> Figures:
    """What the CLI did not report is left out."""
    inputs = [n for n in (usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens) if n is not None]
    values = {
        f"{TOKENS}input_tokens": sum(inputs) if inputs else None,  # the conventions count cached ones in
        f"{TOKENS}cache_read.input_tokens": usage.cache_read_tokens,
        f"{TOKENS}cache_creation.input_tokens": usage.cache_write_tokens,
        f"{TOKENS}output_tokens": usage.output_tokens,
        f"{TOKENS}reasoning.output_tokens": usage.reasoning_tokens,
        COST: cost_usd,
    }
    return {name: value for name, value in values.items() if value is not None}


class ModelCalls:
    """The calls of one turn."""

    def __init__(self) -> None:
        self._counted: Figures = {}
        self._priced = True  # whether every call so far came with a cost

    def next(self, usage: Usage, cost_usd: float | None) -> Figures | None:
        """The call that brought the turn to these totals, or `None` if no count of tokens has risen."""
        rise = {name: max(total - self._counted.get(name, 0), 0) for name, total in figures(usage, cost_usd).items()}
        if not any(amount for name, amount in rise.items() if name != COST):
            return None
        self._counted |= {name: self._counted.get(name, 0) + amount for name, amount in rise.items()}
        if not self._priced:  # The rise would include the cost of earlier calls.
            rise.pop(COST, None)
        self._priced = cost_usd is not None
        return rise
