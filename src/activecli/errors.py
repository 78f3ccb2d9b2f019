"""Every error that the library raises, other than `ValueError` and `TypeError` for a wrong argument.

The message is the only positional argument and all else is an attribute, so that each error pickles as it is.
"""

from __future__ import annotations

import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

if TYPE_CHECKING:
    from datetime import datetime

    from activecli.results import Result

AuthFailure: TypeAlias = Literal["not-logged-in", "invalid", "expired", "cloud-provider", "mismatch"]

_STDERR_SHOWN = 2000
_SHORT_WAIT = 60.0
"""Seconds. A limit that lasts longer is not `retryable`, and a CLI is not left to wait for its end."""


class ActiveCliError(Exception):
    """The base of all errors. An attribute that is not known is `None`."""

    provider: str | None = None
    binary: str | None = None
    """The path of the CLI that was run."""
    cli_version: str | None = None
    """Its version, if it had said."""
    session_id: str | None = None
    exit_code: int | None = None
    stderr: str | None = None
    """The end of what the CLI wrote to stderr, with secrets masked."""
    result: Result[Any] | None = None
    """What the turn had produced when it failed."""

    def __init__(self, message: str = "", **details: object) -> None:
        super().__init__(message)
        self._fill(**details)

    def _fill(self, **details: object) -> Self:
        """Add what a later layer knows, and keep what is already there."""
        for name, value in details.items():
            if not hasattr(type(self), name):
                raise TypeError(f"{type(self).__name__} has no detail {name!r}")
            if vars(self).get(name) is None:
                setattr(self, name, value)
        return self

    def __str__(self) -> str:
        message = super().__str__()
        tail = (self.stderr or "").strip()[-_STDERR_SHOWN:]
        if tail and tail not in message:
            message += f"\n  stderr: {tail}"
        if self.binary:
            message += f"\n  cli: {self.binary}" + (f", version {self.cli_version}" if self.cli_version else "")
        return message


class CliNotFoundError(ActiveCliError):
    """The CLI is not installed where it was looked for, or cannot be run."""


class WorkingDirError(ActiveCliError, ValueError):
    """The working directory cannot be used."""


class AttachmentError(ActiveCliError, ValueError):
    """An attachment is missing, too large, or not what its type says."""


class CliExitedError(ActiveCliError):
    """The CLI ended while it was starting or in the middle of a turn."""


class PlaceError(ActiveCliError):
    """The sandbox, the other machine or the container cannot be reached, or the link to it was lost."""


class CommandFailedError(ActiveCliError):
    """A one-shot subcommand failed."""

    command: str | None = None
    stdout: str | None = None
    working_dir: str | None = None


class TurnFailedError(ActiveCliError):
    """The CLI reported that the turn failed."""

    status: int | None = None
    """The HTTP status that the model's API gave the CLI."""
    retryable: bool = False
    """Whether the same message may succeed later, as after a server error."""


class AuthError(TurnFailedError):
    """The CLI is logged out, or its credentials were refused."""

    kind: AuthFailure | None = None
    """`mismatch` says that the CLI would use another credential than the one that was asked for."""


class RateLimitError(TurnFailedError):
    """The model's API refused the request because of a rate or usage limit."""

    retryable = True
    resets_at: datetime | None = None
    """When the limit ends, if the CLI tells. The error is `retryable` only if that is within a minute."""

    def _resetting(self, at: float | None, after: float | None = None) -> Self:
        """Set `resets_at` from a Unix time, or else from a number of seconds."""
        from datetime import UTC, datetime

        if at is None and after is not None:
            at = time.time() + after
        with suppress(OverflowError, OSError, ValueError):  # no date that a calendar has
            if at is not None:
                self.resets_at = datetime.fromtimestamp(at, UTC)
                self.retryable = at - time.time() <= _SHORT_WAIT
        return self

    def __str__(self) -> str:
        message = super().__str__()
        return message if self.resets_at is None else f"{message}\n  resets: {self.resets_at:%Y-%m-%d %H:%M:%S} UTC"


class MaxTurnsError(TurnFailedError):
    """The agent needed more model calls than `max_turns` allows."""

    max_turns: int | None = None


class DeadlineError(ActiveCliError):
    """A time limit passed. It is not a `TimeoutError`, which callers catch around their own waits."""

    seconds: float | None = None
    option: str | None = None
    """The option that set the limit, such as `timeout`, `idle_timeout` or `startup_timeout`."""


class RunCancelledError(ActiveCliError):
    """A run was ended through its `CancelToken`."""


class OutputLimitError(ActiveCliError):
    """The CLI wrote more than a limit allows."""

    stream: str | None = None
    limit_bytes: int | None = None
    option: str | None = None
    """The option that set the limit, such as `max_line_bytes`."""


class BudgetExceededError(ActiveCliError):
    """A spending limit has been reached."""

    total_usd: float | None = None
    max_usd: float | None = None
    option: str | None = None
    """The option that set the limit: a tracker's `max_usd` or `max_tokens`, or the CLI's own `max_budget_usd`."""


class StructuredOutputError(ActiveCliError):
    """The agent's answer does not fit the type that was asked for."""

    text: str | None = None
    path: str | None = None


class ResumeError(ActiveCliError):
    """The CLI could not continue the conversation."""


class SessionBusyError(ResumeError):
    """Another command, in this program or another, has the session open."""

    cli_pid: int | None = None
    owner_pid: int | None = None
    """The program that started that CLI."""


class ConflictError(ActiveCliError):
    """Files could not be put back or brought over without losing other changes, so none was touched."""

    paths: tuple[str, ...] | None = None
    """The files in question, relative to the working directory."""


class CheckpointError(ActiveCliError):
    """A checkpoint could not be taken, or is no longer there."""


class WorktreeError(ActiveCliError):
    """A git worktree could not be made, or its changes could not be collected."""


class TurnInFlightError(ActiveCliError):
    """A message was sent while a turn was still running."""


class ClosedError(ActiveCliError):
    """The command has been closed."""


class UnsupportedError(ActiveCliError):
    """The provider cannot honour something that was asked of it."""


class _NotEnabledError(UnsupportedError, ValueError):
    """A call needs an option that the command was not opened with."""


class DangerousNotAllowedError(ActiveCliError):
    """Bypassing permissions was asked for without `ACTIVECLI_ALLOW_DANGEROUS=1`."""


class VersionMismatchError(ActiveCliError):
    """The CLI's version is not one that was asked for."""

    found: str | None = None
    minimum: str | None = None
    maximum: str | None = None


class _RefusedError(ActiveCliError, OSError):
    """The operating system refused something that the library needs, such as a descriptor, a process or a thread."""

    # As plain attributes these are pickled, and leave the message as it is.
    errno: int | None = None
    strerror: str | None = None
    filename: Any = None
