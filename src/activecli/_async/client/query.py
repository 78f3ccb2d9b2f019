"""A query is a conversation of one turn, on the engine, whose process ends with that turn."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

from activecli import _checks
from activecli._async.command.command import AsyncCommand
from activecli._async.command.turn import AsyncTurn
from activecli._claude.query import QueryCommand, divided, located, typed_answer
from activecli._client.base import ClientBase
from activecli._command.conversation import Transcript
from activecli._command.inbox import Inbox
from activecli._command.options import Options, Policy
from activecli._runtime import AsyncRuntime
from activecli.cancel import CancelToken
from activecli.errors import RunCancelledError
from activecli.permissions import Permissions
from activecli.results import Result


def open_command(
    client: ClientBase,
    options: Mapping[str, Any],
    policy: Mapping[str, Any],
    transcript: Transcript | None = None,
    *,
    bypass: bool,
    **more: Any,
) -> AsyncCommand:
    """A command with the client's settings and a query's checked options. `more` are options of `open()`."""
    provider, turn = divided(client, options)
    checked = Options.checked(turn | more | ({"permissions": Permissions.BYPASS} if bypass else {}))
    rules = Policy(output=typed_answer(options), reads_history=False, **policy)
    command = AsyncCommand(provider, checked, transcript, rules)
    return command.set_model(checked.model)


async def locate(client: ClientBase, options: Mapping[str, Any]) -> Mapping[str, Any]:
    """`located()`, away from the event loop."""
    if "from_pr" not in options:
        return options
    return await AsyncRuntime.current().offload(partial(located, client, options))


class AsyncQueryRun:
    """One query's process and turn, with `options` in place of its own. `more` goes to `open_command`."""

    def __init__(
        self,
        client: ClientBase,
        query: QueryCommand,
        options: Mapping[str, Any],
        cancel: CancelToken | None,
        *,
        streamed: bool,
        **more: Any,
    ) -> None:
        self._query = query
        self._token = CancelToken() if cancel is None else _checks.instance("cancel", cancel, CancelToken)
        policy = {"one_shot": True, "max_turn_bytes": None if streamed else client.output_limit}
        self._command = open_command(client, {"include_partial_messages": streamed, **options}, policy, **more)
        self._listening = ExitStack()
        self.inbox = self._command._state.inbox

    async def send(self) -> AsyncTurn[Any]:
        query = self._query
        self._listening.enter_context(self._token._calling(partial(_cancel, weakref.ref(self.inbox))))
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


def _cancel(reference: weakref.ref[Inbox]) -> None:
    if (inbox := reference()) is not None:
        inbox.cancel(RunCancelledError("The query was cancelled."))


async def _run(client: ClientBase, query: QueryCommand, cancel: CancelToken | None, **how: bool) -> AsyncQueryRun:
    options = await locate(client, _checks.instance("query", query, QueryCommand).options)
    return AsyncQueryRun(client, query, options, cancel, **how)


async def execute(
    client: ClientBase, query: QueryCommand, cancel: CancelToken | None, *, bypass: bool = False
) -> Result[Any]:
    run = await _run(client, query, cancel, streamed=False, bypass=bypass)
    return await run.result(await run.send())


async def stream(
    client: ClientBase, query: QueryCommand, cancel: CancelToken | None, *, bypass: bool = False
) -> AsyncTurn[Any]:
    run = await _run(client, query, cancel, streamed=True, bypass=bypass)
    return await run.send()
