"""Exit codes. Scripts depend on the numbers, so they never change."""

from enum import IntEnum

from activecli import errors


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    NOT_LOGGED_IN = 3
    RATE_LIMITED = 4
    WRONG_SHAPE = 5
    NOT_RESUMED = 6
    # The rest follow timeout(1) and the shell.
    TIMED_OUT = 124
    NOT_FOUND = 127
    INTERRUPTED = 130
    CLOSED_PIPE = 141


class UsageError(Exception):
    """The arguments or the piped input cannot be used."""


_BY_ERROR: dict[type[Exception], Exit] = {
    UsageError: Exit.USAGE,
    errors.WorkingDirError: Exit.USAGE,
    errors.AttachmentError: Exit.USAGE,
    errors.UnsupportedError: Exit.USAGE,
    errors.DangerousNotAllowedError: Exit.USAGE,
    errors.AuthError: Exit.NOT_LOGGED_IN,
    errors.RateLimitError: Exit.RATE_LIMITED,
    errors.StructuredOutputError: Exit.WRONG_SHAPE,
    errors.ResumeError: Exit.NOT_RESUMED,
    errors.DeadlineError: Exit.TIMED_OUT,
    errors.CliNotFoundError: Exit.NOT_FOUND,
}


def exit_for(error: Exception) -> Exit:
    return next((code for kind, code in _BY_ERROR.items() if isinstance(error, kind)), Exit.FAILED)
