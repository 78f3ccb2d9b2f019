"""A conversation with an agent."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

from activecli import _checks
from activecli._async.engine import AsyncEngine
from activecli._async.subscription import AsyncSubscription
from activecli._async.turn import AsyncTurn
from activecli._state.conversation import Conversation
from activecli._state.options import Options
from activecli._state.settings import CommandBase
from activecli._state.turn import Order
from activecli.attachments import AttachmentLike
from activecli.provider import Provider
from activecli.results import Result


class AsyncCommand(CommandBase):
    """One conversation, made by `open()` or `load()`. No process exists before the first `send()`."""

    def __init__(self, provider: Provider, options: Options, conversation: Conversation) -> None:
        super().__init__(provider, options, conversation)
        self._engine = AsyncEngine(self._core)
        self._turn: AsyncTurn[Any] | None = None

    @property
    def turn(self) -> AsyncTurn[Any] | None:
        """The running turn, or else the latest."""
        return self._turn

    async def send(
        self,
        message: str | None = None,
        *,
        attachments: Iterable[AttachmentLike] | None = None,
        timeout: float | None = None,
        expand: bool = False,
    ) -> AsyncTurn[Any]:
        """Start a turn, and return once its prompt is written. A send that fails before that keeps the message.

        With `expand`, the CLI acts on `@path` and a leading `/` in this message.
        """
        state = await self._engine.send(lambda: self._order_to_send(message, attachments, timeout, expand))
        if state.written:
            self._sent(state.order)
        turn = self._turn = AsyncTurn(self._engine, state)
        return turn

    async def ask(
        self,
        message: str | None = None,
        *,
        attachments: Iterable[AttachmentLike] | None = None,
        timeout: float | None = None,
        expand: bool = False,
    ) -> Result[Any]:
        """`send()`, then `result()`. If the wait is cancelled, the turn is interrupted first."""
        async with await self.send(message, attachments=attachments, timeout=timeout, expand=expand) as turn:
            return await turn.result()

    async def start(self) -> None:
        """Spawn ahead of need, and return when the CLI is ready."""
        await self._engine.start(self._order())

    async def interrupt(self) -> None:
        """End the turn and any background work, and return once they have stopped. Safe at any moment."""
        await self._engine.interrupt(self._core.turn, background=True)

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

    def _restart_due(self, order: Order) -> bool:
        driver = self._engine.driver
        link = None if driver is None else driver.link
        if link is None:
            return False
        return link.provider != order.provider or link.adapter.needs_restart(
            self._core.in_session(order.setup, link.session)
        )
