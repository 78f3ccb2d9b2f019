"""The layer of the adapter that reports how full the context is.

The tokens are those of the main agent's latest model call. The window is the CLI's own, at which it compacts: the one
in a result is the model's, and can be larger. It is asked for once for each model. Between a compaction and the next
call, only the CLI's estimate is known. Until a process has made a call, the CLI gives the model's window for its own.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from activecli._providers.claude.todos import TodoLayer
from activecli.adapter import Json, Line, Setup, as_int, as_object
from activecli.events import ContextEvent

_COUNTS = "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"


class ContextLayer(TodoLayer):
    def __init__(self, setup: Setup, environ: Mapping[str, str], options: Mapping[str, Any], *, fresh: bool) -> None:
        super().__init__(setup, environ, options, fresh=fresh)
        self._counts: dict[str, int] = {}  # Of the reply that is streaming.
        self._used: int | None = None
        self._window: int | None = None
        self._window_of: tuple[str | None] | None = None  # The model for which it was asked. Only a call settles it.
        self._has_called = False
        self._measuring: object = None  # The latest request that has had no answer.
        self._is_emptied = False  # Whether the history was replaced, and its new size is not known.

    def on_stream_event(self, frame: Json, line: Line) -> bool:
        known = super().on_stream_event(frame, line)
        event = as_object(frame.get("event"))
        if frame.get("parent_tool_use_id"):
            return known
        if event.get("type") == "message_start":
            self._counts = {}
            self._take_counts(as_object(event.get("message")))
        elif event.get("type") == "message_delta":
            self._take_counts(event)
            self._end_call()
        return known

    def on_assistant(self, frame: Json, line: Line) -> bool:
        known = super().on_assistant(frame, line)
        message = as_object(frame.get("message"))
        is_repeat = frame.get("uuid") in self._kept
        if not (frame.get("parent_tool_use_id") or is_repeat) and (self._streaming is None or frame.get("aborted")):
            self._counts = {}
            self._take_counts(message)
            self._end_call()
        return known

    def note_emptied(self) -> None:
        """The history has been summarised or cleared."""
        self._is_emptied, self._used = True, None

    def note_summary(self) -> None:
        self._measure()

    def settle_context(self, result: Json) -> None:
        """The turn is about to end."""
        if result.get("local_command"):  # It may have set the window.
            self._window_of = None
        if self._is_emptied:
            self._measure()

    def _take_counts(self, holder: Json) -> None:
        usage = as_object(holder.get("usage"))
        self._counts |= {name: count for name in _COUNTS if (count := as_int(usage.get(name)))}
        if self._counts and self._window_of != (self.model,):
            self._window, self._window_of, self._has_called = None, (self.model,), True
            self._measure()

    def _end_call(self) -> None:
        if self._counts:
            self._used, self._is_emptied = sum(self._counts.values()), False
            self._report()

    def _measure(self) -> None:
        self._measuring = object()
        self.errands.add(self._measuring)
        # Without `detail`, the CLI has the API count each part.
        self.request("get_context_usage", partial(self._on_measured, self._measuring), detail="summary")

    def _on_measured(self, asked: object, response: Json) -> None:
        told = as_object(response.get("response"))
        self.errands.discard(asked)
        if asked is self._measuring:
            self._measuring = None
            if self._has_called:
                self._window = as_int(told.get("maxTokens")) or self._window
            if self._is_emptied and not told.get("apiUsage"):  # With that, the CLI still counts the old history.
                self._used = as_int(told.get("totalTokens"))
            self._report()
        self.go_on()

    def _report(self) -> None:
        if self._used is not None and (self._measuring is None or self._window is not None):
            self.output.append(ContextEvent(used=self._used, window=self._window))
