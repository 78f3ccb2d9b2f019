"""Claude Code's hooks as Python callbacks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import msgspec

from activecli import _checks

Callback: TypeAlias = Callable[[dict[str, Any]], object]

# The CLI does not call back for SessionStart and SessionEnd.
EVENTS = (
    *("PreToolUse", "PostToolUse", "PostToolUseFailure", "PermissionRequest", "UserPromptSubmit", "Notification"),
    *("Stop", "SubagentStart", "SubagentStop", "PreCompact"),
)


class Hook(msgspec.Struct, frozen=True):
    """A Python callback for one of Claude Code's hook events."""

    callback: Callback
    """A plain or async function. It takes the CLI's hook input, and returns `None` or the hook output."""
    matcher: str | None = None
    """A pattern for the names of the tools that the hook applies to."""
    timeout: float | None = None
    """The most seconds that the callback may take."""

    def __post_init__(self) -> None:
        if not callable(self.callback):
            raise _checks.wrong_type("a hook", "callable", self.callback)
        if self.matcher is not None:
            _checks.instance("matcher", self.matcher, str)
        if self.timeout is not None:
            _checks.number("timeout", self.timeout)

    @staticmethod
    def deny(reason: str) -> dict[str, Any]:
        """What a `PreToolUse` hook returns to block the tool. The model is told the reason."""
        verdict = {"permissionDecision": "deny", "permissionDecisionReason": reason}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **verdict}}


Hooks: TypeAlias = Mapping[str, Hook | Callback | Iterable[Hook | Callback]]


def checked(name: str, value: object) -> dict[str, tuple[Hook, ...]]:
    if not isinstance(value, Mapping):
        raise _checks.wrong_type(name, "a mapping of events to callbacks", value)
    hooks = {}
    for event, given in value.items():
        if event not in EVENTS:
            raise ValueError(f"Claude Code calls back for no hook named {event!r}: use one of {', '.join(EVENTS)}")
        listed = given if isinstance(given, Iterable) else [given]
        hooks[event] = tuple(one if isinstance(one, Hook) else Hook(one) for one in listed)
    return hooks
