"""What stands below a live turn: the to-do list, and a line with the context, the quota and the cost."""

from __future__ import annotations

from activecli import events
from activecli._command.latest import Latest
from activecli.cli._status import facts
from activecli.integrations.notebook import _html

_MOST_TODOS = 50
_TODO_STYLES = {
    "pending": ("☐", ""),
    "in-progress": ("→", "font-weight:bold"),
    "done": ("☑", "opacity:0.65"),
}


class Status:
    """An event comes only when a value changes, so it starts from what earlier turns were told."""

    def __init__(self, earlier: Latest) -> None:
        self._context, self._quota = earlier.context, earlier.quota or ()
        todos = earlier.todos or ()
        self._todos = todos if any(todo.status != "done" for todo in todos) else ()
        self._cost: float | None = None

    def take(self, event: events.Event) -> bool:
        """Whether the event was one for it."""
        match event:
            case events.ContextEvent(agent_id=None):
                self._context = event
            case events.QuotaEvent():
                self._quota = event.windows
            case events.TodoEvent(agent_id=None):
                self._todos = event.items
            case events.UsageEvent():
                self._cost = event.cost_usd
            case _:
                return False
        return True

    def change_provider(self) -> None:
        """All but the cost was the last provider's."""
        self._context, self._quota, self._todos = None, (), ()

    def todos_html(self) -> str:
        if not self._todos:
            return ""
        done = sum(todo.status == "done" for todo in self._todos)
        rows = "".join(map(_todo_html, self._todos[:_MOST_TODOS]))
        more = _html.small(f"… {len(self._todos) - _MOST_TODOS} more") if len(self._todos) > _MOST_TODOS else ""
        return _html.folded(f"<b>To do</b> {done} of {len(self._todos)} done", rows + more, opened=True)

    def facts(self, *, cost: bool) -> list[str]:
        """What the CLI has not told is left out."""
        spent = [f"${self._cost:.4f} this turn"] if cost and self._cost is not None else []
        return facts(self._context, self._quota, None) + spent


def _todo_html(todo: events.Todo) -> str:
    mark, style = _TODO_STYLES[todo.status]
    box = f'<span style="display:inline-block;width:1.4em">{mark}</span>'
    return f'<div style="margin-left:1.1em;{style}">{box}{_html.text(todo.text, 200)}</div>'
