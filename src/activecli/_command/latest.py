"""The latest of what each provider has told about its context, quota and to-do list. Only the router writes it."""

from __future__ import annotations

from msgspec.structs import replace

from activecli.events import ContextEvent, Event, QuotaEvent, QuotaWindow, Todo, TodoEvent

REPORTS = ContextEvent, QuotaEvent, TodoEvent


class Latest:
    """One provider's values. Each is `None` until the CLI has told it, and is replaced whole."""

    def __init__(self) -> None:
        self.context: ContextEvent | None = None
        self.quota: tuple[QuotaWindow, ...] | None = None
        self.todos: tuple[Todo, ...] | None = None
        self._provider: object = None

    def note_provider(self, provider: object) -> None:
        """A process starts. With other settings, it may be on another account."""
        if provider != self._provider:
            self._provider, self.quota = provider, None

    def note(self, event: Event) -> bool:
        """Take a report, and complete it from the earlier ones. False if it tells nothing new."""
        if isinstance(event, QuotaEvent):  # A CLI may tell of one window at a time.
            windows = {window.name: window for window in (*(self.quota or ()), *map(_within_range, event.windows))}
            before, event.windows = self.quota or (), tuple(windows.values())
            self.quota = event.windows or None
            return event.windows != before
        if event.agent_id is not None:
            return isinstance(event, TodoEvent)
        if isinstance(event, ContextEvent):
            if self.context is None or (self.context.used, self.context.window) != (event.used, event.window):
                self.context = event
            return self.context is event
        if isinstance(event, TodoEvent):
            todos, self.todos = self.todos, event.items
            return todos != event.items
        return True

    def forget_session(self) -> None:
        """The provider has begun another session. The quota belongs to the account, and stays."""
        self.context = self.todos = None


def _within_range(window: QuotaWindow) -> QuotaWindow:
    """An account can run over its limit."""
    return window if window.used is None else replace(window, used=min(max(window.used, 0.0), 1.0))
