"""What Codex tells of its context, its quota and its to-do list, as events."""

from __future__ import annotations

from contextlib import suppress
from datetime import UTC, datetime

from activecli.adapter import Json, Line, as_float, as_int, as_object, as_objects, as_text
from activecli.events import ContextEvent, QuotaEvent, QuotaWindow, Todo, TodoEvent, TodoStatus

_STATUSES: dict[str, TodoStatus] = {"inProgress": "in-progress", "completed": "done"}
_OWN_LIMIT = "codex"
_NUMBERS = dict(enumerate(("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"), 1))


def context(tokens: Json, line: Line) -> ContextEvent:
    total, window = as_object(tokens.get("total")), as_int(tokens.get("modelContextWindow"))
    # When the API refuses a request as too long, the total is set to the window, and `last` is the difference.
    overflowed = window and total.get("totalTokens") == window and not total.get("inputTokens")
    used = window if overflowed else as_int(as_object(tokens.get("last")).get("totalTokens"))
    return ContextEvent(used=used, window=window, _line=line)


def todos(params: Json, agent_id: str | None, line: Line) -> TodoEvent:
    items = (
        Todo(text=as_text(step.get("step")), status=_STATUSES.get(as_text(step.get("status")), "pending"))
        for step in as_objects(params.get("plan"))
    )
    return TodoEvent(items=tuple(items), agent_id=agent_id, _line=line)


class Quota:
    """Codex tells of one limit at a time, with a null for each thing that the latest response left out."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], Json] = {}

    def update(self, limits: Json, line: Line) -> QuotaEvent | None:
        limit = as_text(limits.get("limitId")) or _OWN_LIMIT
        windows: dict[str, QuotaWindow] = {}
        for slot in "primary", "secondary":
            if told := {key: value for key, value in as_object(limits.get(slot)).items() if value is not None}:
                earlier = self._known.get((limit, slot), {})
                if told.get("windowDurationMins") not in (None, earlier.get("windowDurationMins")):
                    earlier = {}  # Another window has taken this place.
                known = self._known[limit, slot] = earlier | told
                span = _span(as_int(known.get("windowDurationMins"))) or slot
                name = f"{span}_{slot}" if span in windows else span
                windows[name] = _window(name if limit == _OWN_LIMIT else f"{name}_{limit}", known)
        return QuotaEvent(windows=tuple(windows.values()), _line=line) if windows else None


def _window(name: str, known: Json) -> QuotaWindow:
    percent, seconds, resets_at = as_float(known.get("usedPercent")), as_int(known.get("resetsAt")), None
    with suppress(OverflowError, ValueError, OSError):
        resets_at = datetime.fromtimestamp(seconds, UTC) if seconds else None
    return QuotaWindow(name=name, used=None if percent is None else percent / 100, resets_at=resets_at)


def _span(minutes: int | None) -> str | None:
    """Such as `five_hour` or `30_day`. A length that is a minute short of whole hours counts as those."""
    if not minutes or minutes < 0:
        return None
    minutes += minutes % 60 == 59
    size, unit = next(one for one in ((1440, "day"), (60, "hour"), (1, "minute")) if minutes % one[0] == 0)
    return f"{_NUMBERS.get(minutes // size, minutes // size)}_{unit}"
