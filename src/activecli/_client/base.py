"""A client's settings, and all about a one-shot run that needs no waiting."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

from activecli import _checks
from activecli._command import placed, preview, trust
from activecli._command.notices import NoticeLog
from activecli._command.options import checked_place, unsupported
from activecli._display import fit_into_ipython
from activecli._host import discovery, versions
from activecli._host.faults import version_mismatch
from activecli._host.machine import LOCAL, Machine
from activecli._providers import resolve
from activecli._secrets import redact
from activecli.adapter import Launch, Setup
from activecli.errors import (
    CommandFailedError,
    UnsupportedError,
    VersionMismatchError,
)
from activecli.provider import Provider, ProviderLike
from activecli.retry import RetryPolicy
from activecli.status import Version, VersionStatus
from activecli.subcommand import CommandOutput, Query, Subcommand
from activecli.toolkit import Login, Toolkit, plain, toolkit_of

if TYPE_CHECKING:
    from activecli.places import Place

_T = TypeVar("_T")

_SETTINGS = "provider", "working_dir", "timeout", "retry", "output_limit", "global_args", "trust_project", "place"
_QUOTED = 1000


class ClientBase:
    def __init__(
        self,
        provider: ProviderLike,
        *,
        working_dir: str | os.PathLike[str] | None = None,
        timeout: float | None = None,
        retry: RetryPolicy | None = None,
        output_limit: int | None = None,
        global_args: Sequence[str] = (),
        trust_project: bool | None = None,
        place: Place | None = None,
    ) -> None:
        """Record the settings. Nothing runs yet.

        Args:
            provider: The CLI. Its program and environment are used, but not its `args` or its options for turns.
            working_dir: The folder in which the CLI runs. The default is the current one.
            timeout: The most seconds for each attempt.
            retry: How to repeat a failed command that changes nothing.
            output_limit: The most bytes that a run may write to stdout, and to stderr.
            global_args: Arguments to put before those of each command.
            trust_project: Whether the project's hooks, servers and plugins run. By default they do if the CLI trusts
                the folder.
            place: A sandbox, a container or another machine in which to run the CLI.
        """
        self._provider = resolve(provider)
        self._place = None if place is None else checked_place("place", place)
        self._working_dir = placed.working_dir(place, working_dir)
        self._timeout = _checks.seconds("timeout", timeout)
        self._retry = None if retry is None else _checks.instance("retry", retry, RetryPolicy)
        self._output_limit = None if output_limit is None else _checks.count("output_limit", output_limit)
        self._global_args = _checks.arguments("global_args", global_args)
        self._trust_project = None if trust_project is None else _checks.boolean("trust_project", trust_project)
        if trust_project is not None and not self._provider.capabilities.trust_project:
            raise unsupported(self._provider, "trust_project")
        self._notice_log = NoticeLog()
        fit_into_ipython()
        self._known: set[str] = set()
        """The subcommands that the CLI has shown that it has."""

    @property
    def provider(self) -> Provider:
        """The CLI that this client runs."""
        return self._provider

    @property
    def working_dir(self) -> str:
        """The absolute path of the folder in which the CLI runs."""
        return self._working_dir

    @property
    def timeout(self) -> float | None:
        """The most seconds for each attempt."""
        return self._timeout

    @property
    def retry(self) -> RetryPolicy | None:
        """How a failed command that changes nothing is repeated."""
        return self._retry

    @property
    def output_limit(self) -> int | None:
        """The most bytes that a buffered run may write to stdout, and to stderr."""
        return self._output_limit

    @property
    def global_args(self) -> tuple[str, ...]:
        """The arguments that go before those of each command."""
        return self._global_args

    @property
    def trust_project(self) -> bool | None:
        """Whether the project's own hooks, servers and plugins may run. `None` follows what the user told the CLI."""
        return self._trust_project

    @property
    def place(self) -> Place | None:
        """Where the CLI runs, and keeps its sessions and its login. `None` is beside this program."""
        return self._place

    def replace(self, **changes: Any) -> Self:
        """Return a copy with other settings. It takes the arguments of the constructor."""
        return type(self)(**{name: getattr(self, name) for name in _SETTINGS} | changes)

    def with_working_dir(self, working_dir: str | os.PathLike[str]) -> Self:
        """Return a copy that runs the CLI in another folder."""
        return self.replace(working_dir=working_dir)

    def to_argv(self, command: Subcommand[Any]) -> list[str]:
        """Return the whole command line of a subcommand or a query, without running it.

        Raises:
            CliNotFoundError: The CLI is not installed.
        """
        self._check(command)
        machine, provider = self._machine(), self._provider
        try:
            environ = machine.environment(provider)
            program = discovery.locate(provider, environ) if self._place is None else discovery.launcher(provider)
            if isinstance(command, Query):
                return [*program, *command._preview(self).to_argv()]
            return [*program, *preview.shown(self._launch(command, machine, environ))]
        finally:
            machine.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._provider.name} in {self._working_dir}>"

    @property
    def _toolkit(self) -> Toolkit:
        return toolkit_of(self._provider)

    def _machine(self, give_up: Callable[[], bool] = bool) -> Machine:
        """The machine for one call, which closes it. So calls share nothing, and a client needs no closing."""
        if self._place is None:
            return LOCAL
        from activecli._places.sites import machine_for

        return machine_for(self._place, self._provider, self._working_dir, (), give_up)

    def _launch(
        self,
        command: Subcommand[Any],
        machine: Machine,
        environ: Mapping[str, str],
        with_version: Callable[[Provider, Setup, Mapping[str, str]], Setup] = versions.with_version,
    ) -> Launch:
        """How to start a subcommand. This blocks, as the toolkit may read the CLI's settings. The default
        `with_version` only reads files, so a preview runs nothing.
        """
        toolkit, provider = self._toolkit, self._provider
        env = {name: value for name, value in toolkit.env if name not in provider.env}
        launch = Launch([*self._global_args, *command.to_argv()], {**env, **command.to_env()})
        setup = Setup(
            machine=machine, working_dir=machine.expanded(self._working_dir), trust_project=self._trust_project
        )
        with machine.reliably():
            if provider.versioned_packages and launch.args != ["--version"]:
                setup = with_version(provider, setup, environ)
            return toolkit.launch(provider, launch, setup, environ)

    def _log_notices(self, launch: Launch) -> None:
        for notice in trust.launch_notices(launch, self._provider.name, self._working_dir, self._trust_project):
            self._notice_log.write(notice)

    def _check(self, command: Subcommand[Any]) -> None:
        if not isinstance(command, Subcommand):
            raise _checks.wrong_type("command", "a Subcommand, such as RawCommand('doctor')", command)
        names = self._provider.name, *(vars(kind).get("name") for kind in type(self._provider).__mro__)
        if command.cli is not None and command.cli not in names:
            raise unsupported(self._provider, f"{type(command).__name__}, which is for {command.cli}")

    def _check_place(self, command: Subcommand[Any]) -> None:
        if self._place is None:
            return
        if isinstance(command, Login):
            problem = command._not_in_a_place
        elif command.needs_terminal():
            problem = "it needs a terminal"
        else:
            problem = "what it starts has to outlive it" if command._hands_over else ""
        if problem:
            message = f"`{self._label(command)}` cannot run in a place: {problem}."
            raise UnsupportedError(message, provider=self._provider.name)

    def _check_keyboard(self, command: Subcommand[Any]) -> None:
        self._check_place(command)
        if command.needs_keyboard() and not os.isatty(0):
            message = f"`{self._label(command)}` needs a terminal, and this program's stdin is not one."
            raise UnsupportedError(f"{message} Run it from a terminal.", provider=self._provider.name)

    def _offered(self, what: str, command: _T | None, advice: str = "") -> _T:
        if command is None:
            name = self._provider.name
            raise UnsupportedError(f"{name} has no command for {what}. {advice}".strip(), provider=name)
        return command

    def _label(self, command: Subcommand[Any]) -> str:
        return f"{self._provider.name} {command.describe()}"

    def _unknown(self, word: str) -> UnsupportedError:
        name, (first, *rest) = self._provider.name, word.split() or [word]
        if rest:  # They may be a prompt, so they are not shown.
            first, advice = f"{first} ...", "Give each word as an argument of its own"
        else:
            advice = "Check the spelling and the CLI's version"
            advice += ", and that no global argument takes it for a value" if self._global_args else ""
        return UnsupportedError(
            f"This {name} has no subcommand {first!r}, and would send it to the model as a prompt. {advice}.",
            provider=name,
        )

    def _read(self, command: Subcommand[_T], output: CommandOutput, hidden: Sequence[str]) -> _T:
        """The result of a run that ended by itself."""
        cause = None
        if command.accepts(output):
            try:
                return command.parse(output)
            except ValueError as error:
                cause = error
        stdout, stderr = (redact(plain(text), hidden) for text in (output.stdout, output.stderr))
        code, label = output.exit_code, self._label(command)
        details = {"exit_code": code, "stderr": stderr}
        masked = CommandOutput(stdout, stderr, code)
        if cause is None and command.calls_api and (refusal := self._toolkit.classify(masked)):
            raise refusal._fill(**details)
        if cause is not None and code == 0:
            reason = redact(str(cause), hidden)
            message = f"The output of `{label}` cannot be read: {reason}. Check the CLI's version, or use RawCommand."
        else:
            message = f"`{label}` " + (f"was ended by signal {-code}." if code < 0 else f"failed with status {code}.")
        if stdout.strip() and not stderr.strip():
            message += f"\n  stdout: {stdout.strip()[-_QUOTED:]}"
        raise CommandFailedError(
            message, command=label, stdout=stdout, working_dir=self._working_dir, **details
        ) from cause

    def _tested(self, found: Version | None = None) -> tuple[Version, Version]:
        if (tested := self._toolkit.tested if found is None else self._toolkit.tested_for(found)) is None:
            name = self._provider.name
            raise UnsupportedError(f"No tested versions are declared for {name}. Pass a minimum.", provider=name)
        return tested

    def _mismatch(self, found: Version, minimum: Version, maximum: Version | None = None) -> VersionMismatchError:
        return version_mismatch(self._provider, str(found), str(minimum), None if maximum is None else str(maximum))


def standing(found: Version, oldest: Version, newest: Version) -> VersionStatus:
    return "older-than-minimum" if found < oldest else "newer-untested" if found > newest else "tested"
