"""The status line: the context, the quota and the cost. What a CLI does not tell is left out."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta

from activecli.cli._text import CYAN, Page, Row, literal
from activecli.events import ContextEvent, QuotaWindow

_SPANS = {"five_hour": "5h", "seven_day": "7d"}
_BETWEEN = " | "


def facts(context: ContextEvent | None, quota: Iterable[QuotaWindow] | None, cost: float | None) -> list[str]:
    now = datetime.now(UTC)
    found = [_context(context), *(_window(window, now) for window in quota or ()), cost and f"cost ${cost:.4f}"]
    return [literal(fact) for fact in found if fact]


def rows(told: list[str], page: Page) -> Iterator[Row]:
    """As many facts in each row as fit."""
    lines: list[str] = []
    for fact in told:
        if lines and len(lines[-1] + _BETWEEN + fact) <= page.width:
            lines[-1] += _BETWEEN + fact
        else:
            lines.append(fact)
    for line in lines:
        yield from page.wrap(line, CYAN, rest="  ")


def _context(context: ContextEvent | None) -> str | None:
    if context is None or context.used is None:
        return None
    if not context.window:
        return f"context {context.used:,} tokens"
    return f"context {_percent(context.used / context.window)} of {_short(context.window)}"


def _window(window: QuotaWindow, now: datetime) -> str | None:
    parts = [] if window.used is None else [f"{_percent(window.used)} used"]
    if window.resets_at is not None:
        if window.resets_at <= now:  # The figure is of a span that is over.
            return None
        wait = window.resets_at - now
        form = "%H:%M" if wait < timedelta(hours=20) else "%a %H:%M" if wait < timedelta(days=6) else "%b %d %H:%M"
        parts.append(f"resets {window.resets_at.astimezone().strftime(form)}")
    return f"{_SPANS.get(window.name, window.name.replace('_', ' '))} quota {', '.join(parts)}" if parts else None


def _percent(fraction: float) -> str:
    """Never rounded to nothing or to all."""
    return "<1%" if 0 < fraction < 0.01 else "99%" if 0.99 < fraction < 1 else f"{fraction:.0%}"


def _short(tokens: int) -> str:
    return f"{tokens / 1e6:.3g}M" if tokens >= 999_500 else f"{tokens / 1e3:.3g}k" if tokens >= 1000 else str(tokens)
