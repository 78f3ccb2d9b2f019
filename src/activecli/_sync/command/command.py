# Generated from src/activecli/_async/command/command.py by build_sync.py. Do not edit.
"""A conversation with an agent."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

from activecli import _checks
from activecli._command.base import CommandBase
from activecli._command.conversation import Transcript
from activecli._command.inbox import AdapterCall
from activecli._command.options import Options, Policy, SendOptions, unsupported
from activecli._command.turn import TurnState
from activecli._sync.command.engine import Engine
from activecli._sync.command.subscription import Subscription
from activecli._sync.command.turn import Turn
from activecli.attachments import AttachmentLike
from activecli.errors import ActiveCliError, CliExitedError, TurnInFlightError
from activecli.provider import Provider
from activecli.results import Model, Result, T

if TYPE_CHECKING:
    from typing_extensions import TypeForm


class Command(CommandBase):
    """One conversation, made by `open()` or `load()`. No process exists before the first `send()`."""

    def __init__(
        self, provider: Provider, options: Options, conversation: Transcript | None = None, policy: Policy | None = None
    ) -> None:
        super().__init__(provider, options, conversation, policy)
        self._engine = Engine(self._state)
        self._latest: TurnState | None = None

    @property
    def turn(self) -> Turn[Any] | None:
        """The running turn, or else the latest."""
        return None if self._latest is None else self._handle(self._latest)

    @overload
    def send(
        self, message: str | None = None, *, output: TypeForm[T], **options: Unpack[SendOptions]
    ) -> Turn[T]: ...

    @overload
    def send(
        self, message: str | None = None, *, output: Mapping[str, Any] | None = None, **options: Unpack[SendOptions]
    ) -> Turn[Any]: ...

    def send(
        self,
        message: str | None = None,
        *,
        output: Any = None,
        attachments: Iterable[AttachmentLike] | None = None,
        timeout: float | None = None,
        expand: bool = False,
    ) -> Turn[Any]:
        """Start a turn, and return once its prompt is written.

        If it fails before that, a `send()` with no arguments tries the same message again. No other message gets its
        `attachments`. `output` is the type, or the JSON Schema, of `Result.output`. With `expand`, the CLI acts on
        `@path` and a leading `/` in this message.
        """
        make_spec = partial(self._spec_to_send, message, attachments, timeout, expand, output)
        state = self._latest = self._engine.send(make_spec, partial(self._clear_used, self._draft))
        return self._handle(state)

    @overload
    def ask(
        self, message: str | None = None, *, output: TypeForm[T], **options: Unpack[SendOptions]
    ) -> Result[T]: ...

    @overload
    def ask(
        self, message: str | None = None, *, output: Mapping[str, Any] | None = None, **options: Unpack[SendOptions]
    ) -> Result[Any]: ...

    def ask(
        self, message: str | None = None, *, output: Any = None, **options: Unpack[SendOptions]
    ) -> Result[Any]:
        """`send()`, then `result()`. If the wait is cancelled, the turn is interrupted first."""
        with self.send(message, output=output, **options) as turn:
            result: Result[Any] = turn.result()
            return result

    def models(self) -> list[Model]:
        """The models that the CLI offers. It is started if need be, and no model is called."""
        provider, running = self.provider, self._state.inbox.turn
        if not provider.capabilities.models:
            raise unsupported(provider, "models()")
        if running is None:
            self.start()
        elif running.spec.provider != provider or not running.written:
            raise TurnInFlightError("A turn is starting, or running on another provider. Wait for its result().")
        ask = AdapterCall(lambda adapter, finish: adapter.list_models(finish), None)
        answer = self._engine.call_adapter(ask, "models()", provider.startup_timeout)
        if isinstance(answer, list):
            return answer
        if isinstance(answer, ActiveCliError):
            raise answer
        raise CliExitedError(f"{provider.name} ended before it had listed its models.", provider=provider.name)

    def start(self) -> None:
        """Spawn ahead of need, and return when the CLI is ready."""
        self._engine.start(self._spec())

    def interrupt(self) -> None:
        """End the turn and any background work, and return once they have stopped. Safe at any moment."""
        self._engine.interrupt(self._state.inbox.turn, background=True)

    def stop(self) -> None:
        """End the process and all that it started. The next `send()` resumes the conversation."""
        self._engine.stop()

    def close(self) -> None:
        """`stop()` for good. It may be called again, and from any task or thread."""
        self._engine.stop(final=True)

    def wait_idle(self, timeout: float | None = None) -> bool:
        """Wait until no turn and no background work is left. False if `timeout` seconds pass first."""
        return self._engine.wait_idle(_checks.seconds("timeout", timeout, zero=True))

    def events(self, after: int | None = None) -> Subscription:
        """Observe every event from now on, or with `after`, from the one that followed that `seq`."""
        if after is not None and _checks.instance("after", after, int) < 0:
            raise ValueError(f"after must be the seq of an event, or 0, not {after}")
        return Subscription(self._engine, after)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _handle(self, state: TurnState) -> Turn[Any]:
        """The command does not hold a turn's handle, so that the queue can tell when nobody is left to read it."""
        return state.queue.reader(partial(Turn, self._engine, state))
