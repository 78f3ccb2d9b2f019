"""A conversation with an agent."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

from activecli import _checks
from activecli._async.blocking import run_blocking
from activecli._async.command.engine import AsyncEngine
from activecli._async.command.subscription import AsyncSubscription
from activecli._async.command.turn import AsyncTurn
from activecli._command import branching
from activecli._command.base import CommandBase
from activecli._command.conversation import Transcript
from activecli._command.inbox import Action, AdapterCall
from activecli._command.options import OpenOptions, Options, Policy, SendOptions, unsupported
from activecli._command.turn import TurnState
from activecli._providers import resolve
from activecli.attachments import AttachmentLike
from activecli.errors import ActiveCliError, CliExitedError, TurnInFlightError
from activecli.provider import Provider, ProviderLike
from activecli.results import FileChange, Model, Result, SlashCommand, T
from activecli.status import McpServer

if TYPE_CHECKING:
    from typing_extensions import TypeForm

_LOOK_AGAIN = 0.1


class AsyncCommand(CommandBase):
    """One conversation with an agent. Make it with `open()` or `load()`, and close it or use it in a `with` block."""

    def __init__(
        self, provider: Provider, options: Options, conversation: Transcript | None = None, policy: Policy | None = None
    ) -> None:
        super().__init__(provider, options, conversation, policy)
        self._engine = AsyncEngine(self._state)
        self._latest: TurnState | None = None

    @property
    def turn(self) -> AsyncTurn[Any] | None:
        """The running turn, or else the latest."""
        return None if self._latest is None else self._handle(self._latest)

    @overload
    async def send(
        self, message: str | None = None, *, output: TypeForm[T], **options: Unpack[SendOptions]
    ) -> AsyncTurn[T]: ...

    @overload
    async def send(
        self, message: str | None = None, *, output: Mapping[str, Any] | None = None, **options: Unpack[SendOptions]
    ) -> AsyncTurn[Any]: ...

    async def send(
        self,
        message: str | None = None,
        *,
        output: Any = None,
        attachments: Iterable[AttachmentLike] | None = None,
        timeout: float | None = None,
        expand: bool = False,
    ) -> AsyncTurn[Any]:
        """Start a turn, and return it once the CLI has the message.

        If the call fails before that, `send()` with no arguments tries the same message and attachments again.

        Args:
            message: What to tell the agent. The default is the command's `message`.
            output: A type or a JSON Schema. The answer is checked against it, and becomes `Result.output`.
            attachments: Files, folders or `Attachment`s to send with this message.
            timeout: The most seconds that this turn may take, in place of the command's `timeout`.
            expand: Whether the CLI acts on `@path` and a leading `/` in the message. By default they stay text.

        Raises:
            TurnInFlightError: Another turn is still running.
            UnsupportedError: The provider cannot honour an option.
            CliNotFoundError: The CLI is not installed.
            AttachmentError: An attachment is missing or too large.
            BudgetExceededError: The budget is spent.
            ClosedError: The command is closed.
        """
        make_spec = partial(self._spec_to_send, message, attachments, timeout, expand, output)
        state = self._latest = await self._engine.send(make_spec, partial(self._clear_used, self._draft))
        return self._handle(state)

    @overload
    async def ask(
        self, message: str | None = None, *, output: TypeForm[T], **options: Unpack[SendOptions]
    ) -> Result[T]: ...

    @overload
    async def ask(
        self, message: str | None = None, *, output: Mapping[str, Any] | None = None, **options: Unpack[SendOptions]
    ) -> Result[Any]: ...

    async def ask(
        self, message: str | None = None, *, output: Any = None, **options: Unpack[SendOptions]
    ) -> Result[Any]:
        """Send a message and wait for the result. If the wait is cancelled, the turn is interrupted.

        Args:
            message: What to tell the agent. The default is the command's `message`.
            output: A type or a JSON Schema. The answer is checked against it, and becomes `Result.output`.
            **options: As for `send()`.

        Raises:
            ActiveCliError: Whatever `send()` or the turn's `result()` raises.
        """
        async with await self.send(message, output=output, **options) as turn:
            result: Result[Any] = await turn.result()
            return result

    async def compact(self, instructions: str | None = None, *, timeout: float | None = None) -> Result[None]:
        """Have the CLI replace its history with a summary. The result has the usage and the cost, and no text.

        Args:
            instructions: What the summary should keep.
            timeout: The most seconds that it may take.

        Raises:
            UnsupportedError: The CLI cannot be asked to compact, or takes no instructions.
            TurnFailedError: The compaction failed, or there was nothing to compact.
        """
        make_spec = partial(self._spec_to_compact, instructions, timeout)
        state = self._latest = await self._engine.send(make_spec, lambda spec: None)
        async with self._handle(state) as turn:
            result: Result[None] = await turn.result()
            return result

    async def fork(
        self, *, after: Result[Any] | None = None, provider: ProviderLike | None = None, **options: Unpack[OpenOptions]
    ) -> Self:
        """Return a new command that knows the conversation so far. Neither command sees the other's later turns.

        Args:
            after: A result in `history`. The fork knows only the turns up to that one.
            provider: Another CLI on which to continue.
            **options: As for `open()`. They replace the options that the fork inherits.

        Raises:
            ValueError: `after` is not in `history`.
            UnsupportedError: The command resumed a session whose earlier turns cannot be read.
            WorktreeError: `worktree=True` was given, and the copy could not be made.
        """
        chosen = self.provider if provider is None else resolve(provider)
        checked = branching.fork_options(self._state, options)
        await self._read_history()
        transcript = branching.forked(self._state, chosen, after, checked)
        if chosen.name == self.provider.name and options.get("model") is None:
            transcript.note_model(chosen, self.model)
        made: list[Self] = []

        def make(give_up: Callable[[], bool]) -> None:
            made.append(self._placed(chosen, checked, transcript, parent=self._state, give_up=give_up))

        try:
            await run_blocking(make)
        except BaseException:
            for command in made:
                await command.aclose()
            raise
        made[0]._all_servers += (one for one in self._all_servers if one is not checked.mcp_servers)
        made[0]._state.started.update(self._state.started)
        made[0]._state.providers.update({**self._state.providers, chosen.name: chosen})
        return made[0] if options.get("model") is None else made[0].set_model(checked.model)

    async def rewind(self, *, files: bool, after: Result[Any] | None = None) -> tuple[FileChange, ...]:
        """Make the agent forget the last turn, or every turn after a given one.

        Args:
            files: Whether also to undo what those turns did to the files. That needs `checkpoints=True`.
            after: A result in `history`, whose turn becomes the last.

        Returns:
            The changes that were undone.

        Raises:
            ConflictError: An undo would lose other work. No file was changed, and no turn forgotten.
            CheckpointError: The changes of one of the turns are not known.
            TurnInFlightError: A turn is running.
        """
        state, engine = self._state, self._engine
        _checks.boolean("files", files)
        engine.handlers.refuse_inside("rewind()")
        state.inbox.check_open()
        await self._read_history()
        with branching.exclusively(state, "rewind()"):
            if state.has_background_work:
                branching.count_to_keep(state, after, files=files)  # A rewind that is refused ends nothing.
                await engine.stop()
            if (count := branching.count_to_keep(state, after, files=files)) == len(state.transcript.turns):
                return ()
            try:
                changes = await run_blocking(partial(branching.rewind, state, count, files))
            finally:
                if len(state.transcript.turns) == count:
                    self._rewound()
            await engine.stop()
            for latest in state.status.latest.values():
                latest.forget_session()
            if state.transcript.session(self.provider).rewind_to is not None:
                with suppress(ActiveCliError):  # The rewind stands. The next send() tries again, and raises.
                    await self.start()
        return changes

    async def diff(self) -> str:
        """Return one patch for `git apply`, of all changes in the worktree, or else of all turns that were not rewound.

        It needs `worktree=True` or `checkpoints=True`.

        Raises:
            CheckpointError: The changes of one of the turns are not known.
        """
        return await run_blocking(partial(self._state.workspace.diff, self._state.transcript.turns[:]))

    async def apply(self) -> tuple[FileChange, ...]:
        """Copy the worktree's changes to the folder that it was made from, and return them. It needs `worktree=True`.

        Raises:
            ConflictError: One of those files was changed in that folder too. No file was changed.
        """
        self._state.workspace.own_copy("apply()")
        with branching.exclusively(self._state, "apply()"):
            return await run_blocking(self._state.workspace.apply)

    async def discard(self) -> None:
        """Close the command, and delete its worktree with any changes that were not applied."""
        copy = self._state.workspace.own_copy("discard()")
        self._engine.handlers.refuse_inside("discard()")
        await self._engine.stop(final=True)
        await run_blocking(lambda give_up: copy.discard())
        await self.aclose()

    def _take_over(self, spare: AsyncCommand) -> None:
        """Go on with the process of a command that was started ahead. Neither has had a turn."""
        spare._state.take_on(self._state)
        self._state, self._engine = spare._state, spare._engine

    def _rewound(self) -> None:
        """For a subclass: turns have been forgotten, even if `rewind()` is then cancelled."""

    async def _read_history(self) -> None:
        if self._state.transcript.unread is not None:
            await self.start()

    def _export(self, providers: Mapping[str, Provider]) -> dict[str, Any]:
        from activecli._stored.portable import export

        with self._state.looking():
            return export(self._state, providers)

    async def models(self) -> list[Model]:
        """Return the models that the CLI offers. This starts the CLI if necessary, and calls no model.

        Raises:
            UnsupportedError: The CLI cannot list them.
        """
        return await self._list("models", lambda adapter, then: adapter.list_models(then))

    async def slash_commands(self) -> list[SlashCommand]:
        """Return the commands and skills that the CLI offers. This starts the CLI if necessary, and calls no model.

        Raises:
            UnsupportedError: The CLI cannot list them.
        """
        return await self._list("slash_commands", lambda adapter, then: adapter.list_slash_commands(then))

    async def mcp_status(self, *, wait: float = 10.0) -> list[McpServer]:
        """Return the state of the CLI's MCP servers. This starts the CLI if necessary.

        Args:
            wait: The most seconds to wait for servers that are still connecting.

        Raises:
            UnsupportedError: The CLI cannot report it.
        """
        patience, engine = _checks.number("wait", wait, zero=True), self._engine
        ask = partial(self._list, "mcp_status", lambda adapter, then: adapter.list_mcp_servers(then))
        servers = self._shown_servers(await ask())
        deadline = monotonic() + patience
        while any(server.status == "pending" for server in servers) and monotonic() < deadline:
            await engine.watch(lambda: engine.state.stopping, min(deadline, monotonic() + _LOOK_AGAIN))
            servers = self._shown_servers(await ask())
        return servers

    async def _list(self, capability: str, action: Action) -> list[Any]:
        """Ask the CLI for a list, which it can give during a turn too."""
        provider, running, what = self.provider, self._state.inbox.turn, f"{capability}()"
        if not getattr(provider.capabilities, capability):
            raise unsupported(provider, what)
        if running is None:
            await self.start()
        elif running.spec.provider != provider or not running.written:
            raise TurnInFlightError("A turn is starting, or running on another provider. Wait for its result().")
        answer = await self._engine.call_adapter(AdapterCall(action, None), what, provider.startup_timeout)
        if isinstance(answer, list):
            return answer
        if isinstance(answer, ActiveCliError):
            raise answer
        raise CliExitedError(f"{provider.name} ended before it had answered {what}.", provider=provider.name)

    async def start(self) -> None:
        """Start the CLI before the first message, and return when it is ready.

        Raises:
            CliNotFoundError: The CLI is not installed.
            UnsupportedError: The provider cannot honour an option.
            DeadlineError: The CLI was not ready within the provider's `startup_timeout`.
        """
        await self._engine.start(self._spec())

    async def interrupt(self) -> None:
        """End the turn and any background work, and return once they have stopped. You can call this at any time."""
        await self._engine.interrupt(self._state.inbox.turn, background=True)

    async def stop(self) -> None:
        """End the CLI and everything that it started. The next `send()` resumes the conversation in a new process."""
        await self._engine.stop()

    async def aclose(self) -> None:
        """End the CLI and all that it started, for good. You can call this again, and from any task or thread."""
        await self._engine.stop(final=True)
        for machine in list(self._state.machines.values()):
            await run_blocking(lambda give_up, machine=machine: machine.close())  # type: ignore[misc]
        if self._state.workspace.copies and not self._engine.handlers.inside:
            await run_blocking(lambda give_up: self._state.workspace.release())

    async def wait_idle(self, timeout: float | None = None) -> bool:
        """Wait until no turn and no background work is left.

        Args:
            timeout: The most seconds to wait.

        Returns:
            False if the time passed first.
        """
        return await self._engine.wait_idle(_checks.seconds("timeout", timeout, zero=True))

    def events(self, after: int | None = None) -> AsyncSubscription:
        """Observe the command's events, including those between turns. The turn's own reader still gets them all.

        Args:
            after: The `seq` of the last event that you saw. The events since then come first. By default, you get only
                new events.
        """
        if after is not None and _checks.instance("after", after, int) < 0:
            raise ValueError(f"after must be the seq of an event, or 0, not {after}")
        return AsyncSubscription(self._engine, after)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _handle(self, state: TurnState) -> AsyncTurn[Any]:
        """The command does not hold a turn's handle, so that the queue can tell when nobody is left to read it."""
        return state.queue.reader(partial(AsyncTurn, self._engine, state))
