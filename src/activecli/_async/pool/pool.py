"""New conversations that do not wait for their CLI to start."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from time import monotonic
from typing import Any, Self, Unpack

from activecli import _checks
from activecli._async.command.command import AsyncCommand
from activecli._async.pool.spares import AsyncSpares
from activecli._command import reuse
from activecli._command.options import CommandOptions, OpenOptions, Options, Policy
from activecli._providers import resolve
from activecli._runtime import AsyncRuntime
from activecli.errors import ClosedError
from activecli.provider import ProviderLike


class AsyncPool:
    """Keeps processes of one CLI started, and gives each to one new conversation.

    A process that has died, or whose settings or login have changed since it started, is replaced. Closing or dropping
    the pool ends the processes that it still has. The commands that it has opened stay open.
    """

    def __init__(
        self, provider: ProviderLike, *, warm: int = 2, output: Any = None, **options: Unpack[CommandOptions]
    ) -> None:
        """Begin to start processes in the background.

        Args:
            provider: The CLI, as for `open()` of a command.
            warm: How many processes to keep started.
            output: The type of each answer for which `send()` or `ask()` is given none. Some CLIs take it only as they
                start.
            **options: The options of every command that the pool opens.

        Raises:
            UnsupportedError: The provider cannot honour an option.
            ValueError: `resume` or `worktree` was given. Neither can be prepared ahead, so pass them to `open()`.
        """
        self.provider = resolve(provider)
        """The CLI of every command."""
        self.warm = _checks.count("warm", warm)
        """How many processes it keeps started."""
        self._given, self._policy = reuse.reusable(options), Policy(output=output, starts_ahead=True)
        checked = Options.checked(self._given)
        if checked.worktree:
            raise ValueError("a worktree is copied when its command is opened: pass worktree=True to the pool's open()")
        AsyncCommand(self.provider, checked, policy=self._policy)._try_out()
        self._spares = AsyncSpares(self.provider, checked, self._policy, self.warm)
        self._spares.fill()

    @property
    def ready(self) -> int:
        """How many processes have finished starting, and wait for a conversation."""
        return self._spares.ready

    def open(self, **options: Unpack[OpenOptions]) -> AsyncCommand:
        """Open a new conversation, which is yours to close. This never waits: with no process left, it starts cold.

        Args:
            **options: These replace the pool's, for this command. Handlers, `budget`, the timeouts, `retry`,
                `fallback`, `carry_context` and `checkpoints` keep the warm process. Any other change starts cold.

        Raises:
            ClosedError: The pool is closed.
            ValueError: `place` differs from the pool's.
        """
        self._check_open()
        checked = Options.checked(self._merged(options))
        policy = Policy(output=self._policy.output, notice_log=self._policy.notice_log)
        command = AsyncCommand._placed(self.provider, checked, None, policy=policy)
        self._spares.fill()
        self._spares.serve(command)
        return command

    async def wait_ready(self, timeout: float | None = None) -> bool:
        """Wait until all `warm` processes have started.

        Args:
            timeout: The most seconds to wait.

        Returns:
            False if the time passed first.

        Raises:
            ActiveCliError: The latest start failed, with this error. The pool goes on trying.
            ClosedError: The pool is closed.
        """
        seconds, spares = _checks.seconds("timeout", timeout, zero=True), self._spares
        spares.fill()
        await AsyncRuntime.current().wait(
            spares.changed,
            lambda: spares.closed or (spares.error and not spares.ready) or spares.ready == self.warm,
            None if seconds is None else monotonic() + seconds,
        )
        self._check_open()
        if (error := spares.error) is not None and not spares.ready:
            raise copy(error)
        return spares.ready == self.warm

    async def aclose(self) -> None:
        """End the processes that no command has taken, and return when they are gone. It may be called again."""
        await self._spares.aclose()

    async def __aenter__(self) -> Self:
        self._check_open()
        self._spares.fill()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __del__(self) -> None:
        if spares := vars(self).get("_spares"):
            spares.abandon()

    def __repr__(self) -> str:
        state = "closed" if self._spares.closed else f"{self.ready} of {self.warm} ready"
        return f"<{type(self).__name__} {self.provider.name} {state}>"

    def _merged(self, options: Mapping[str, Any]) -> dict[str, Any]:
        own = {name: value for name, value in options.items() if value is not None}
        return reuse.merged(self._given, own, "each command of this pool")

    def _check_open(self) -> None:
        if self._spares.closed:
            raise ClosedError("The pool is closed. Make another.")
