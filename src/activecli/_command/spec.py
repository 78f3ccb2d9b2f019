"""What a turn, or one attempt at it, asks of a CLI."""

from __future__ import annotations

from typing import TYPE_CHECKING

import msgspec

from activecli.adapter import Setup
from activecli.attachments import Attachment
from activecli.provider import Provider

if TYPE_CHECKING:
    from activecli._typed.output import Output


class TurnSpec(msgspec.Struct, frozen=True, kw_only=True):
    """A command's settings and message as they were at `send()`. The session is added to `setup` at the prompt."""

    provider: Provider
    setup: Setup
    message: str = ""
    attachments: tuple[str | Attachment, ...] = ()
    expand: bool = False
    compact: bool = False
    """Whether the turn only summarises the history, with `message` as the instructions. It joins no conversation."""
    handover: str | None = None
    """For a fallback's attempt: what has been done so far, which may be nothing."""
    output: Output | None = None
    timeout: float | None = None
    idle_timeout: float | None = None

    @property
    def is_command(self) -> bool:
        """Whether the CLI may carry out the message by itself, and so store nothing and tell its model nothing."""
        return self.compact or (self.expand and self.message.replace("\ufeff", "").lstrip().startswith(("/", "$")))
