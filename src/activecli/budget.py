"""One spending limit, shared by any number of commands and threads."""

from __future__ import annotations

import logging
import math
import threading
from collections.abc import Callable

from activecli import _checks
from activecli.errors import BudgetExceededError, UnsupportedError
from activecli.provider import Provider
from activecli.results import Usage

_log = logging.getLogger("activecli")


class BudgetTracker:
    """Adds up what model calls cost. Once a limit is reached, no turn starts, and running turns are stopped.

    The three functions are called by the code that reads the CLI's output, so they must not block.

    Args:
        max_usd: The limit in dollars.
        warn_at_usd: The total at which to warn.
        max_tokens: The limit in tokens.
        price: For a CLI that reports no cost. `price(model, usage)` returns the dollars for a turn so far.
        on_warning: Called once, with the total in dollars, when it reaches `warn_at_usd`.
        on_exceeded: Called once, with the total in dollars, when a limit is reached.
    """

    def __init__(
        self,
        max_usd: float | None = None,
        warn_at_usd: float | None = None,
        max_tokens: int | None = None,
        price: Callable[[str | None, Usage], float | None] | None = None,
        *,
        on_warning: Callable[[float], object] | None = None,
        on_exceeded: Callable[[float], object] | None = None,
    ) -> None:
        self.max_usd = None if max_usd is None else _checks.number("max_usd", max_usd, zero=True)
        self.warn_at_usd = None if warn_at_usd is None else _checks.number("warn_at_usd", warn_at_usd, zero=True)
        self.max_tokens = None if max_tokens is None else _checks.count("max_tokens", max_tokens)
        self.price = _checks.plain_callback("price", price)
        self._on_warning = _checks.plain_callback("on_warning", on_warning)
        self._on_exceeded = _checks.plain_callback("on_exceeded", on_exceeded)
        self._lock = threading.Lock()
        self._journals: dict[str | None, tuple[float, int]] = {}  # how much of each one's spend has been counted
        self.reset()

    @property
    def total_usd(self) -> float:
        """The dollars spent so far."""
        return self._usd

    @property
    def total_tokens(self) -> int:
        """The tokens used so far."""
        return self._tokens

    @property
    def remaining_usd(self) -> float | None:
        """What is left, never below zero; `None` if there is no limit."""
        return None if self.max_usd is None else max(self.max_usd - self._usd, 0.0)

    def reset(self) -> None:
        """Zero the totals, and let each callback fire again."""
        with self._lock:
            self._usd, self._tokens = 0.0, 0
            self._warned = self._exceeded = False

    def record(self, usd: float | None, tokens: int = 0) -> None:
        """Add to the totals. Amounts that are negative or not finite are ignored."""
        with self._lock:
            if usd is not None and math.isfinite(usd) and usd > 0:
                # Rounded, so that ten turns of $0.10 reach a limit of $1.
                self._usd = round(self._usd + usd, 12)
            if math.isfinite(tokens) and tokens > 0:
                self._tokens += tokens
            total = self._usd
            warn = not self._warned and self.warn_at_usd is not None and total >= self.warn_at_usd
            exceed = not self._exceeded and self._breach() is not None
            self._warned |= warn
            self._exceeded |= exceed
        try:
            if warn:
                _log.warning("the budget has reached $%.4f", total)
                if self._on_warning:
                    self._on_warning(total)
        finally:  # This is its only chance.
            if exceed and self._on_exceeded:
                self._on_exceeded(total)

    def check(self) -> None:
        """Raise `BudgetExceededError` if a limit has been reached."""
        if error := self._refusal():
            raise error

    def _refusal(self) -> BudgetExceededError | None:
        if option := self._breach():
            spent = f"${self._usd:.4f} spent" if option == "max_usd" else f"{self._tokens:,} tokens used"
            return BudgetExceededError(
                f"The budget is used up: {spent}, and {option} is {getattr(self, option):,}. Raise it or call reset().",
                total_usd=self._usd,
                max_usd=self.max_usd,
                option=option,
            )
        return None

    def _breach(self) -> str | None:
        """The name of a limit that has been reached."""
        if self.max_usd is not None and self._usd >= self.max_usd:
            return "max_usd"
        if self.max_tokens is not None and self._tokens >= self.max_tokens:
            return "max_tokens"
        return None

    def _admit(self, provider: Provider) -> None:
        """Raise unless a turn may start on this provider and can be counted."""
        self._check_countable(provider)
        self.check()

    def _check_countable(self, provider: Provider, has_prices: bool = True) -> None:
        reports_cost = provider.capabilities.cost and has_prices
        in_dollars = self.max_usd is not None or self.warn_at_usd is not None
        if in_dollars and self.price is None and not reports_cost:
            raise UnsupportedError(
                f"{provider.name} reports no cost for this model, so a budget in dollars cannot hold. "
                "Give BudgetTracker a price(model, usage) function, or use max_tokens.",
                provider=provider.name,
            )
        in_tokens = self.max_tokens is not None or (in_dollars and not reports_cost)
        if in_tokens and not provider.capabilities.usage:
            raise UnsupportedError(
                f"{provider.name} reports no usage, so a budget cannot hold.", provider=provider.name
            )

    def _price(self, model: str | None, usage: Usage, cost_usd: float | None) -> float | None:
        if cost_usd is None and self.price is not None and usage.total_tokens is not None:
            return self.price(model, usage)
        return cost_usd

    def _record_for(self, journal: str | None, usd: float, tokens: int) -> None:
        with self._lock:
            known_usd, known_tokens = self._journals.get(journal, (0.0, 0))
            self._journals[journal] = known_usd + usd, known_tokens + tokens
        self.record(usd, tokens)

    def _catch_up(self, journal: str, usd: float, tokens: int) -> None:
        """Count a journal's totals, less what this tracker has seen of them, as when a notebook's cell is run again."""
        known_usd, known_tokens = self._journals.get(journal, (0.0, 0))
        self._record_for(journal, max(usd - known_usd, 0.0), max(tokens - known_tokens, 0))

    def __repr__(self) -> str:
        limit = "" if self.max_usd is None else f" of ${self.max_usd:g}"
        return f"<BudgetTracker ${self._usd:.4f}{limit}, {self._tokens:,} tokens>"
