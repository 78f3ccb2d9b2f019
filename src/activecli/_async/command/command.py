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
    """One conversation, made by `open()` or `load()`. No process exists before the first `send()`."""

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
        """Start a turn, and return once its prompt is written.

        If it fails before that, a `send()` with no arguments tries the same message again. No other message gets its
        `attachments`. `output` is the type, or the JSON Schema, of `Result.output`. With `expand`, the CLI acts on
        `@path` and a leading `/` in this message.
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
        """`send()`, then `result()`. If the wait is cancelled, the turn is interrupted first."""
        async with await self.send(message, output=output, **options) as turn:
            result: Result[Any] = await turn.result()
            return result

    async def compact(self, instructions: str | None = None, *, timeout: float | None = None) -> Result[None]:
        """Have the CLI replace its history with a summary. The result has the usage and the cost, and no text."""
        make_spec = partial(self._spec_to_compact, instructions, timeout)
        state = self._latest = await self._engine.send(make_spec, lambda spec: None)
        async with self._handle(state) as turn:
            result: Result[None] = await turn.result()
            return result

    async def fork(
        self, *, after: Result[Any] | None = None, provider: ProviderLike | None = None, **options: Unpack[OpenOptions]
    ) -> Self:
        """A new command that knows the conversation up to `after`, by default all of it. It inherits the options."""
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
        """Forget the turns that follow `after`, by default the last. `files` undoes and returns their changes."""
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
        """One patch for `git apply`, of all that changed in the worktree, or else in the turns not rewound."""
        return await run_blocking(partial(self._state.workspace.diff, self._state.transcript.turns[:]))

    async def apply(self) -> tuple[FileChange, ...]:
        """Bring the worktree's changes over to the folder of which it is a copy, and return them."""
        self._state.workspace.own_copy("apply()")
        with branching.exclusively(self._state, "apply()"):
            return await run_blocking(self._state.workspace.apply)

    async def discard(self) -> None:
        """Close the command, and delete its worktree with all that is in it."""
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
        """The models that the CLI offers. It is started if need be, and no model is called."""
        return await self._list("models", lambda adapter, then: adapter.list_models(then))

    async def slash_commands(self) -> list[SlashCommand]:
        """The commands and skills that the CLI offers. It is started if need be, and no model is called."""
        return await self._list("slash_commands", lambda adapter, then: adapter.list_slash_commands(then))

    async def mcp_status(self, *, wait: float = 10.0) -> list[McpServer]:
        """The CLI's MCP servers. It is started if need be, and servers get up to `wait` seconds to connect."""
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
        """Spawn ahead of need, and return when the CLI is ready."""
        await self._engine.start(self._spec())

    async def interrupt(self) -> None:
        """End the turn and any background work, and return once they have stopped. Safe at any moment."""
        await self._engine.interrupt(self._state.inbox.turn, background=True)

    async def stop(self) -> None:
        """End the process and all that it started. The next `send()` resumes the conversation."""
        await self._engine.stop()

    async def aclose(self) -> None:
        """`stop()` for good. It may be called again, and from any task or thread."""
        await self._engine.stop(final=True)
        for machine in list(self._state.machines.values()):
            await run_blocking(lambda give_up, machine=machine: machine.close())  # type: ignore[misc]
        if self._state.workspace.copies and not self._engine.handlers.inside:
            await run_blocking(lambda give_up: self._state.workspace.release())

    async def wait_idle(self, timeout: float | None = None) -> bool:
        """Wait until no turn and no background work is left. False if `timeout` seconds pass first."""
        return await self._engine.wait_idle(_checks.seconds("timeout", timeout, zero=True))

    def events(self, after: int | None = None) -> AsyncSubscription:
        """Observe every event from now on, or with `after`, from the one that followed that `seq`."""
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
