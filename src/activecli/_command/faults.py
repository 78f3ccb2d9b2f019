"""Makes a process's errors fit to act on: they say which CLI it was and what it printed, and hold no secret."""

from __future__ import annotations

from contextlib import suppress
from typing import TypeVar

from activecli._host.child import Child
from activecli._secrets import redact
from activecli._wire import Line
from activecli.adapter import Adapter
from activecli.errors import ActiveCliError, CliExitedError, DeadlineError, VersionMismatchError
from activecli.status import Version

_E = TypeVar("_E", bound=ActiveCliError)

_NOISE_KEPT = 2000


class Faults:
    def __init__(self, child: Child, adapter: Adapter) -> None:
        self._child = child
        self._adapter = adapter
        self._noise = ""

    def overhear(self, line: Line) -> None:
        """Keep what the CLI printed before it was ready, such as a question for a person."""
        self._noise = f"{self._noise}{line[:_NOISE_KEPT].decode(errors='replace').rstrip()}\n"[-_NOISE_KEPT:]

    def signed(self, error: _E) -> _E:
        child = self._child
        error.args = tuple(redact(str(part), child.hidden) for part in error.args)
        return error._fill(provider=child.provider.name, binary=child.program, cli_version=self._adapter.version)

    def exit(self, *, started: bool) -> ActiveCliError:
        """For a process that ended untold. Only once it has been reaped."""
        child = self._child
        code, name = child.exit_code or 0, child.provider.name
        error = self._adapter.explain_exit(code, child.stderr)
        if error is None:
            how = f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
            if started:
                message = f"{name} {how} in the middle of a turn. The next send() resumes the conversation."
            else:
                message = f"{name} {how} while it was starting. Check that it runs in a terminal.{self._printed()}"
            error = CliExitedError(message)
        return error._fill(exit_code=code)

    def too_old(self) -> VersionMismatchError | None:
        """The error, if the CLI has named a version below the provider's oldest."""
        provider, named = self._child.provider, self._adapter.version
        if provider.oldest is None or named is None:
            return None
        with suppress(ValueError):  # A build from source may have a name in place of a number.
            if Version.parse(named) < Version.parse(provider.oldest):
                return self._upgrade_needed(named)
        return None

    def _upgrade_needed(self, named: str) -> VersionMismatchError:
        provider = self._child.provider
        how = f" with `{provider.install_hint}`" if provider.install_hint else ""
        message = (
            f"{provider.name} is version {named}, which is too old to keep the library's limits on an agent. "
            f"{provider.oldest} or later is needed. Update it{how}."
        )
        return self.signed(VersionMismatchError(message, found=named, minimum=provider.oldest))

    def slow_start(self) -> DeadlineError:
        provider = self._child.provider
        message = (
            f"{provider.name} did not start within {provider.startup_timeout:g} s. Check that it runs in a terminal "
            f"without asking anything, or raise the provider's startup_timeout.{self._printed()}"
        )
        error = DeadlineError(message, seconds=provider.startup_timeout, option="startup_timeout")
        return self.signed(error)._fill(stderr=self._child.stderr)

    def _printed(self) -> str:
        noise = self._noise.strip()
        return f"\n  stdout: {noise}" if noise else ""
