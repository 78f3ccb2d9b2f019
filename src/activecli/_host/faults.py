"""Makes a process's errors fit to act on: they say which CLI it was and what it printed, and hold no secret."""

from __future__ import annotations

from contextlib import suppress
from typing import TypeVar

from activecli._host.child import Child
from activecli._secrets import redact
from activecli._wire import Line
from activecli.adapter import Adapter
from activecli.errors import ActiveCliError, CliExitedError, DeadlineError, VersionMismatchError
from activecli.provider import Provider
from activecli.status import Version

_E = TypeVar("_E", bound=ActiveCliError)

_NOISE_KEPT = 2000


class Faults:
    def __init__(self, child: Child, adapter: Adapter) -> None:
        self.started = False
        """Whether the CLI has been ready for a prompt."""
        self.broken: BaseException | None = None
        """The first reason why the process, though it may still run, is of no further use."""
        self._child = child
        self._adapter = adapter
        self._noise = ""

    def note_broken(self, error: BaseException) -> None:
        self.broken = self.broken or error

    def note_raised(self, error: Exception) -> None:
        """The adapter has raised. It may have left a request or a turn half done, so nothing more is asked of it."""
        if not isinstance(error, ActiveCliError):
            cause, name = error, self._child.provider.name
            error = ActiveCliError(
                f"The library failed to handle what {name} sent, with {type(cause).__name__}, and has ended the CLI. "
                "The next send() resumes the conversation. If this recurs, update activecli."
            )
            error.__cause__ = cause
        self.note_broken(error)

    def overhear(self, line: Line | None) -> None:
        """Keep what the CLI printed before it was ready, such as a question for a person."""
        if line and not self.started:
            self._noise = f"{self._noise}{line[:_NOISE_KEPT].decode(errors='replace').rstrip()}\n"[-_NOISE_KEPT:]

    def masked(self, text: str) -> str:
        return redact(text, self._child.hidden)

    def add_context(self, error: _E) -> _E:
        """Mask the secrets in an error, and name the CLI in it."""
        child = self._child
        error.args = tuple(self.masked(str(part)) for part in error.args)
        return error._fill(provider=child.provider.name, binary=child.program, cli_version=self._adapter.version)

    def explain_loss(self, session_id: str | None) -> BaseException:
        """The error for a process that failed, or ended without being told to. Call it once that has been reaped."""
        error = self.broken or self._child.failure or self._exit_error()
        if isinstance(error, ActiveCliError):
            self.add_context(error)._fill(session_id=session_id, stderr=self._child.stderr)
        return error

    def _exit_error(self) -> ActiveCliError:
        child = self._child
        code, name = child.exit_code or 0, child.provider.name
        error = self._adapter.explain_exit(code, child.stderr)
        if error is None:
            how = f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
            if self.started:
                message = f"{name} {how} in the middle of a turn. The next send() resumes the conversation."
            else:
                message = f"{name} {how} while it was starting. Check that it runs in a terminal.{self._printed()}"
            error = CliExitedError(message)
        return error._fill(exit_code=code)

    def too_old(self) -> VersionMismatchError | None:
        """The error, if the CLI has named a version below the provider's oldest."""
        provider, named = self._child.provider, self._adapter.version
        if named is None or (oldest := provider.requirements(named)[0]) is None:
            return None
        with suppress(ValueError):  # A build from source may have a name in place of a number.
            if Version.parse(named) < Version.parse(oldest):
                return self.add_context(version_mismatch(provider, named, oldest, unsafe=True))
        return None

    def slow_start(self) -> DeadlineError:
        provider = self._child.provider
        message = (
            f"{provider.name} did not start within {provider.startup_timeout:g} s. Check that it runs in a terminal "
            f"without asking anything, or raise the provider's startup_timeout.{self._printed()}"
        )
        error = DeadlineError(message, seconds=provider.startup_timeout, option="startup_timeout")
        return self.add_context(error)._fill(stderr=self._child.stderr)

    def _printed(self) -> str:
        noise = self._noise.strip()
        return f"\n  stdout: {noise}" if noise else ""


def version_mismatch(
    provider: Provider, found: str, minimum: str, maximum: str | None = None, *, unsafe: bool = False
) -> VersionMismatchError:
    """The error for a version outside a range. `unsafe` says that it is below the provider's `oldest`."""
    wanted = f"{minimum} or later is needed" if maximum is None else f"the library is for {minimum} to {maximum}"
    why = "which is too old to keep the library's limits on an agent." if unsafe else "and"
    how = f" with `{hint}`" if (hint := provider.requirements(found)[1]) else ""
    advice = f"Update it{how}." if Version.parse(found) < Version.parse(minimum) else "Update activecli."
    message = f"{provider.name} is version {found}, {why} {wanted}. {advice}"
    return VersionMismatchError(message, provider=provider.name, found=found, minimum=minimum, maximum=maximum)
