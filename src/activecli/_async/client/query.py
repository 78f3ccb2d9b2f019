"""A query is a conversation of one turn, on the engine, whose process ends with that turn."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeAlias

from activecli import _checks
from activecli._async.client.client import AsyncClient
from activecli._async.command.command import AsyncCommand
from activecli._async.command.turn import AsyncTurn
from activecli._claude.query import QueryCommand, divided, located, typed_answer
from activecli._command.conversation import Conversation
from activecli._command.core import Core
from activecli._command.options import Options
from activecli._runtime import AsyncRuntime
from activecli.budget import BudgetTracker
from activecli.cancel import CancelToken
from activecli.errors import RunCancelledError
from activecli.permissions import Permissions, _check_gate
from activecli.results import Result


class AsyncDangerousClient:
    """Runs a client's queries with no permission checks, whatever mode they name. Sessions take it as their client.

    It needs `ACTIVECLI_ALLOW_DANGEROUS=1`, when it is made and again for each process.
    """

    def __init__(self, client: AsyncClient) -> None:
        self.client = _checks.instance("client", client, AsyncClient)
        _check_gate(type(self).__name__)

    async def execute(self, query: QueryCommand, *, cancel: CancelToken | None = None) -> Result[Any]:
        return await execute(self, query, cancel)

    async def stream(self, query: QueryCommand, *, cancel: CancelToken | None = None) -> AsyncTurn[Any]:
        return await stream(self, query, cancel)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.client!r})"


AnyClient: TypeAlias = AsyncClient | AsyncDangerousClient


def plain(client: AnyClient) -> AsyncClient:
    if isinstance(client, AsyncDangerousClient):
        return client.client
    return _checks.instance("client", client, AsyncClient)


def open_command(
    client: AnyClient, options: Mapping[str, Any], conversation: Conversation | None = None, **more: Any
) -> AsyncCommand:
    """A command with the client's settings and a query's checked options. `more` are the engine's own."""
    provider, turn = divided(plain(client), options)
    if isinstance(client, AsyncDangerousClient):
        turn["permissions"] = Permissions.BYPASS
    checked = Options(turn | more)
    checked.output = typed_answer(options)
    conversation = conversation or Conversation(working_dir=checked.working_dir, provider=provider.name)
    return AsyncCommand(provider, checked, conversation).set_model(checked.model)


async def locate(client: AnyClient, options: Mapping[str, Any]) -> Mapping[str, Any]:
    """`located()`, away from the event loop."""
    if "from_pr" not in options:
        return options
    return await AsyncRuntime.current().offload(partial(located, plain(client), options))


class AsyncQueryRun:
    """One query's process and turn, with `options` in place of its own. A session gives the `conversation`."""

    def __init__(
        self,
        client: AnyClient,
        query: QueryCommand,
        options: Mapping[str, Any],
        cancel: CancelToken | None,
        *,
        streamed: bool,
        conversation: Conversation | None = None,
        budget: BudgetTracker | None = None,
    ) -> None:
        self._query = query
        self._token = CancelToken() if cancel is None else _checks.instance("cancel", cancel, CancelToken)
        wanted = {"include_partial_messages": streamed, **options}
        self._command = open_command(client, wanted, conversation, budget=budget)
        self._listening = ExitStack()
        self.core = self._command._core
        self.core.options.one_shot = True
        self.core.options.max_turn_bytes = None if streamed else plain(client).output_limit

    async def send(self) -> AsyncTurn[Any]:
        query = self._query
        self._listening.enter_context(self._token._calling(partial(_cancel, weakref.ref(self.core))))
        # A stream outlives this call, so the token lets go of it when its caller does.
        weakref.finalize(self._command._engine, self._listening.close).atexit = False
        try:
            return await self._command.send(query.prompt, attachments=query.attachments, expand=query.expand)
        except BaseException:
            self._listening.close()
            raise

    async def result(self, turn: AsyncTurn[Any]) -> Result[Any]:
        with self._listening:
            async with turn:
                return await turn.result()


def _cancel(reference: weakref.ref[Core]) -> None:
    if (core := reference()) is not None:
        core.cancel(RunCancelledError("The query was cancelled."))


async def _run(client: AnyClient, query: QueryCommand, cancel: CancelToken | None, *, streamed: bool) -> AsyncQueryRun:
    options = await locate(client, _checks.instance("query", query, QueryCommand).options)
    return AsyncQueryRun(client, query, options, cancel, streamed=streamed)


async def execute(client: AnyClient, query: QueryCommand, cancel: CancelToken | None) -> Result[Any]:
    run = await _run(client, query, cancel, streamed=False)
    return await run.result(await run.send())


async def stream(client: AnyClient, query: QueryCommand, cancel: CancelToken | None) -> AsyncTurn[Any]:
    run = await _run(client, query, cancel, streamed=True)
    return await run.send()
