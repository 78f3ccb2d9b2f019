"""A conversation with an agent."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

from activecli import _checks
from activecli._async.command.engine import AsyncEngine
from activecli._async.command.subscription import AsyncSubscription
from activecli._async.command.turn import AsyncTurn
from activecli._command.base import CommandBase
from activecli._command.conversation import Transcript
from activecli._command.inbox import AdapterCall
from activecli._command.options import Options, Policy, SendOptions, unsupported
from activecli._command.turn import TurnState
from activecli.attachments import AttachmentLike
from activecli.errors import ActiveCliError, CliExitedError, TurnInFlightError
from activecli.provider import Provider
from activecli.results import Model, Result, T

if TYPE_CHECKING:
    from typing_extensions import TypeForm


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

    async def models(self) -> list[Model]:
        """The models that the CLI offers. It is started if need be, and no model is called."""
        provider, running = self.provider, self._state.inbox.turn
        if not provider.capabilities.models:
            raise unsupported(provider, "models()")
        if running is None:
            await self.start()
        elif running.spec.provider != provider or not running.written:
            raise TurnInFlightError("A turn is starting, or running on another provider. Wait for its result().")
        ask = AdapterCall(lambda adapter, finish: adapter.list_models(finish), None)
        answer = await self._engine.call_adapter(ask, "models()", provider.startup_timeout)
        if isinstance(answer, list):
            return answer
        if isinstance(answer, ActiveCliError):
            raise answer
        raise CliExitedError(f"{provider.name} ended before it had listed its models.", provider=provider.name)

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
