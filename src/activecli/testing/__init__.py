"""Test code that drives an agent CLI, with no account and no network: a `Script` plays the model on loopback."""

from typing import TYPE_CHECKING

from activecli.testing._steps import (
    Request,
    Step,
    answer,
    block_prompt,
    break_stream,
    call,
    commentary,
    cut_off,
    empty,
    fail,
    fill_context,
    hang,
    malformed_call,
    rate_limit,
    refuse,
    run,
    say,
    think,
    tool,
    usage_limit,
    write,
)

__all__ = [
    "Request",
    "Script",
    "Step",
    "answer",
    "block_prompt",
    "break_stream",
    "call",
    "commentary",
    "cut_off",
    "empty",
    "fail",
    "fill_context",
    "hang",
    "malformed_call",
    "rate_limit",
    "refuse",
    "run",
    "say",
    "think",
    "tool",
    "usage_limit",
    "write",
]

if TYPE_CHECKING:
    from activecli.testing._script import Script
else:
    # pytest imports this package in every run, for the plugin. Only a run that uses a script pays for the server.
    def __getattr__(name):
        if name != "Script":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from activecli.testing._script import Script

        return Script
