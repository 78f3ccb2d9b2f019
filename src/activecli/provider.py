"""A provider names a CLI and says how to launch it. It is a plain value, and runs nothing."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias, TypedDict

from activecli import _checks
from activecli._contract import Capabilities as Capabilities
from activecli._footprint import Footprint
from activecli._secrets import masked_arguments

if TYPE_CHECKING:
    from activecli.adapter import Adapter, Launch, Prompt, SessionStore, Setup, StoreAccess

Binary: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class LaunchOptions(TypedDict, total=False):
    """The keyword arguments that every provider takes."""

    env: Mapping[str, str | os.PathLike[str] | None]
    """Variables to add to the CLI's environment. A value of `None` removes one."""
    clear_env: bool
    """Whether the CLI inherits none of this program's variables."""
    args: Sequence[str]
    """More arguments for the CLI. They are not checked."""
    kill_grace: float
    """The seconds that the CLI has to exit after `termination_signal`. The default is 3."""
    termination_signal: int
    """The signal that asks the CLI to exit. The default is SIGTERM."""
    process_group: bool
    """With `False`, the CLI stays in your process group, and only the CLI itself is ended."""
    keep_daemons: bool
    """Whether daemons that the agent started keep running after the CLI has ended."""
    startup_timeout: float
    """The most seconds that the CLI may take to be ready. The default is 60."""
    max_line_bytes: int
    """A longer line of output fails the turn. The default is 256 MiB."""
    on_spawn: Callable[[int, int | None], object] | None
    """A function that is called with the pid and the process group of each new process."""


# The default and the check of each of `LaunchOptions`.
_LAUNCH: dict[str, tuple[Any, _checks.Check]] = {
    "env": ({}, _checks.environment),
    "clear_env": (False, _checks.boolean),
    "args": ((), _checks.arguments),
    "kill_grace": (3.0, lambda name, value: _checks.number(name, value, zero=True)),
    "termination_signal": (signal.SIGTERM, lambda name, value: signal.Signals(_checks.instance(name, value, int))),
    "process_group": (True, _checks.boolean),
    "keep_daemons": (False, _checks.boolean),
    "startup_timeout": (60.0, _checks.number),
    "max_line_bytes": (256 << 20, _checks.count),
    "on_spawn": (None, _checks.plain_callback),
}
_DEFAULTS = {name: default for name, (default, _) in _LAUNCH.items()}
_OF_A_COMMAND = "working_dir", "model", "permissions", "instructions", "resume", "mcp_servers", "max_turns", "timeout"


class Provider(_checks.Frozen):
    """A CLI and its launch settings: frozen, hashable and picklable.

    To add a CLI, subclass this and `activecli.adapter.Adapter`.

    Args:
        binary: The program, or a launcher with its arguments. By default it is searched for.
        **options: The launch settings, which are described below, and the CLI's own options.

    Raises:
        TypeError: An option is unknown or has the wrong type.
        ValueError: An option's value is out of range, or `binary` is empty.
    """

    name: str
    """Keys this provider's session and model in a conversation."""
    executable: ClassVar[str]
    """The program to look for when no `binary` is given."""
    install_hint: ClassVar[str] = ""
    """The command that installs it."""
    oldest: ClassVar[str | None] = None
    """The oldest version of the CLI that keeps the library's promises. An older one is refused before the prompt."""
    versioned_packages: ClassVar[tuple[str, ...]] = ()
    """The npm packages of a CLI whose launch depends on its version. `Setup.cli_version` is then read from the
    installed package, or asked of the program with `--version`.
    """
    attachment_limit: ClassVar[int | None] = None
    """The most bytes of attachments that fit in one request to its model."""
    capabilities: ClassVar[Capabilities] = Capabilities()
    footprint: ClassVar[Footprint] = Footprint()
    """Its folders, variables, hosts and login, for a place."""
    _option_checks: ClassVar[Mapping[str, _checks.Check]] = {}
    """The check of each of the CLI's own options, which `check_option` applies."""
    _install_folders: ClassVar[tuple[str, ...]] = ()
    """Folders under the user's home, beyond the usual ones, in which its installer may have put it."""
    _not_inherited: tuple[str, ...] = ()
    """Variables of this process that it does not get, unless `env` names them. Options may add to them."""

    binary: str | tuple[str, ...] | None
    """The program, or a launcher with its arguments. `None` searches `PATH`."""
    env: Mapping[str, str | None]
    """Added to the inherited environment. `None` removes a variable."""
    clear_env: bool
    """Inherit nothing."""
    args: tuple[str, ...]
    """Passed last, and not checked."""
    kill_grace: float
    """Seconds from `termination_signal` to SIGKILL."""
    termination_signal: signal.Signals
    process_group: bool
    """Give the CLI a session of its own, and end its whole tree. If false, only the CLI itself is ended."""
    keep_daemons: bool
    """Leave running what a finished command left behind, such as `nohup server &`."""
    startup_timeout: float
    """Seconds that the CLI has to get ready, and to answer a change of settings."""
    max_line_bytes: int
    on_spawn: Callable[[int, int | None], object] | None
    """Called with the pid and the process group of each new process. It must not block."""
    options: Mapping[str, Any]
    """The options that belong to this CLI alone."""

    def __init__(self, binary: Binary | None = None, **options: Any) -> None:
        fields = vars(self)
        if binary is None or isinstance(binary, str | os.PathLike):
            fields["binary"] = None if binary is None else _checks.argument("binary", binary)
        else:
            fields["binary"] = _checks.arguments("binary", binary)
        if fields["binary"] is not None and not (fields["binary"] and fields["binary"][0]):
            raise ValueError("binary must not be empty")
        for name, (default, check) in _LAUNCH.items():
            value = options.pop(name, None)
            fields[name] = check(name, default if value is None else value)
        own = {name: self.check_option(name, value) for name, value in options.items()}
        fields["options"] = _checks.freeze({name: value for name, value in own.items() if value is not None})

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some settings changed.

        Args:
            **changes: Any arguments of the constructor. `None` restores a default.
        """
        fields = {name: getattr(self, name) for name in ("binary", *_DEFAULTS)}
        return type(self)(**{**fields, **self.options, **changes})

    def _announce(self, pid: int, pgid: int | None) -> None:
        """Call `on_spawn`. It runs in one of the library's jobs, which its `sys.exit()` must fail and not end."""
        try:
            if self.on_spawn is not None:
                self.on_spawn(pid, pgid)
        except BaseException as error:
            if isinstance(error, Exception | KeyboardInterrupt):
                raise
            raise RuntimeError(f"on_spawn raised {type(error).__name__}") from error

    # What a subclass defines. None of it may start a process.

    def requirements(self, version: str) -> tuple[str | None, str]:
        """`oldest` and `install_hint` for an installed version. Override it if they differ between major versions."""
        return self.oldest, self.install_hint

    def check_option(self, name: str, value: Any) -> Any:
        """Check one of the CLI's own options, and return what `options` should hold."""
        if name in self._option_checks:
            return None if value is None else self._option_checks[name](name, value)
        hint = ": give it to Command.open()" if name in _OF_A_COMMAND else ""
        raise TypeError(f"{type(self).__name__}() got an unexpected keyword argument {name!r}{hint}")

    def check_setup(self, setup: Setup) -> None:
        """Raise `UnsupportedError` for what cannot be honoured and `capabilities` cannot express."""

    def check_prompt(self, setup: Setup, prompt: Prompt) -> None:
        """Raise `UnsupportedError` for a message that the CLI would not act on as it is meant."""

    def native_schema(self, schema: dict[str, Any]) -> dict[str, Any] | None:
        """The schema of an answer as the CLI takes it, for `Setup.output_schema`. With `None`, the prompt asks."""
        return None

    def new_session_id(self) -> str | None:
        """The id for a new session, if the host and not the CLI chooses it."""
        return None

    def launch(self, setup: Setup, environ: Mapping[str, str]) -> Launch:
        """Return the arguments and further variables for a new process.

        Args:
            setup: What the command wants of the process, such as its folder and mode.
            environ: The environment that the process would otherwise get.
        """
        raise NotImplementedError

    def payload(self, setup: Setup, prompt: Prompt) -> dict[str, Any]:
        """The frame that carries a prompt, less its ids."""
        raise NotImplementedError

    def adapter(self, setup: Setup, environ: Mapping[str, str]) -> Adapter:
        """Return a new adapter, for one process.

        Args:
            setup: What the process is started for.
            environ: The process's environment.
        """
        raise NotImplementedError

    def session_store(self, access: StoreAccess) -> SessionStore:
        """For the capability `sessions`."""
        raise NotImplementedError

    def __repr__(self) -> str:
        fields = {name: getattr(self, name) for name in ("binary", *_DEFAULTS)}
        fields |= {name: tuple(masked_arguments(value)) for name, value in fields.items() if isinstance(value, tuple)}
        shown = {name: value for name, value in fields.items() if value != _DEFAULTS.get(name)} | dict(self.options)
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in shown.items())})"


ProviderLike: TypeAlias = Provider | type[Provider] | str
